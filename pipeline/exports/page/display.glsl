#version 300 es
// Shows the mean of the passes in sRGB.
precision highp float;
uniform highp sampler2D earlier_mean;
uniform float exposure;
out vec4 pixel;

void main() {
    vec3 linear = clamp(exposure * texelFetch(earlier_mean, ivec2(gl_FragCoord.xy), 0).rgb, 0.0, 1.0);
    vec3 curved = 1.055 * pow(linear, vec3(1.0 / 2.4)) - 0.055;
    pixel = vec4(mix(curved, 12.92 * linear, lessThan(linear, vec3(0.0031308))), 1.0);
}
