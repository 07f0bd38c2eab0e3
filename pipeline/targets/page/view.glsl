// One ray for each pixel. The light is a lamp, and a dim sky that a few of the material's own samples gather.
uniform vec2 size;
uniform vec3 eye, lamp;
uniform float exposure, least_level;
uniform int shape, sky_samples;
out vec4 pixel;

const float PI = 3.14159265, TAN_HALF_FOV = 0.3, LAMP = 3.0, RING = 0.7, TUBE = 0.3;

// The ray's length, uv, the shading frame, and the surface's area for a unit of uv.
// An image's first row is at v = 0, so v runs downwards on each shape.
struct Hit { float t; vec2 uv; vec3 s, n; float area; };

vec3 sky(vec3 w) { return vec3(0.2 + 0.15 * w.y); }

// No direction meets a distant lamp, so a mirror sees it as a small disc.
vec3 surroundings(vec3 w) { return sky(w) + 12.0 * smoothstep(0.985, 0.99, dot(w, lamp)); }

vec3 around_y(vec3 p) { return normalize(vec3(p.z, 0.0, -p.x) + vec3(1e-9, 0.0, 0.0)); }

Hit trace(vec3 d) {
    Hit miss = Hit(-1.0, vec2(0.0), vec3(0.0), vec3(0.0), 1.0);
    if (shape == 1) {
        float t = -eye.y / d.y;
        vec3 p = eye + t * d;
        if (!(max(abs(p.x), abs(p.z)) < 1.0)) return miss;
        return Hit(t, 0.5 + 0.5 * p.xz, vec3(1, 0, 0), vec3(0, 1, 0), 4.0);
    }
    float b = dot(eye, d), reach = b * b - dot(eye, eye) + 1.0;
    if (reach < 0.0) return miss;
    float t = -b - sqrt(reach);
    vec3 p = eye + t * d;
    if (shape == 0) {
        vec2 uv = vec2(atan(p.x, p.z), -asin(clamp(p.y, -1.0, 1.0))) / PI + 0.5;
        return Hit(t, uv, around_y(p), p, PI * PI * length(p.xz));
    }
    for (int step = 0; step < 200 && t < -b + sqrt(reach); step++) {
        p = eye + t * d;
        vec2 across = vec2(length(p.xz) - RING, p.y);
        float gap = length(across) - TUBE;
        if (gap < 2e-5) {
            vec2 uv = vec2(atan(p.x, p.z), -0.5 * atan(across.y, across.x)) / PI + 0.5;
            vec3 n = normalize(vec3(p.x * across.x / length(p.xz), p.y, p.z * across.x / length(p.xz)));
            return Hit(t, uv, around_y(p), n, 2.0 * PI * PI * TUBE * length(p.xz));
        }
        t += gap;
    }
    return miss;
}

#define ADD_DELTA(lobe) drawn = lobe(wi MORE); light += drawn.weight * surroundings(frame * drawn.wo);

vec3 shade(Hit hit, vec3 d) {
    mat3 frame = mat3(hit.s, Y_UP * cross(hit.n, hit.s), hit.n);
    vec3 wi = -d * frame;
    vec2 uv = hit.uv;
    float width = hit.t * 2.0 * TAN_HALF_FOV / min(size.x, size.y);
    float level = max(0.5 * log2(width * width * TEXELS / (hit.area * max(abs(wi.z), 0.05))), least_level);

    vec3 light = LAMP * neural_eval(wi, lamp * frame MORE);
    neural_Sample drawn;
    for (int i = 0; i < sky_samples; i++) {
        vec2 square = fract(0.3 + float(i) * vec2(0.7549, 0.5698));
        drawn = neural_sample(wi, (float(i) + 0.5) / float(sky_samples), square MORE);
        light += drawn.weight * sky(frame * drawn.wo) / float(sky_samples);
    }
    DELTAS
    return light;
}

void main() {
    vec3 back = normalize(eye), right = around_y(back);
    vec2 film = (2.0 * gl_FragCoord.xy - size) / min(size.x, size.y) * TAN_HALF_FOV;
    vec3 d = normalize(film.x * right + film.y * cross(back, right) - back);
    Hit hit = trace(d);
    vec3 light = 0.25 * sky(d);
    if (hit.t > 0.0) light = shade(hit, d);
    pixel = vec4(pow(clamp(exposure * light, 0.0, 1.0), vec3(1.0 / 2.2)), 1.0);
}
