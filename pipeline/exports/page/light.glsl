// The light: an environment map, and in front of it a distant round lamp. lighting.js makes the tables.
uniform highp sampler2D environment;
uniform highp sampler2D cells; // a list in which each cell of the map appears as often as it should be drawn
uniform highp sampler2D cell_probabilities;
uniform float environment_scale;
uniform vec3 lamp;
uniform float lamp_irradiance;

const ivec2 CELLS = ivec2(256, 128);
const int LISTED_CELLS = 65536;
const float LAMP_COSINE = 0.995; // of its angular radius
const float LAMP_SOLID_ANGLE = 2.0 * PI * (1.0 - LAMP_COSINE);

float lamp_probability() { return lamp_irradiance > 0.0 ? 0.35 : 0.0; }

bool meets_lamp(vec3 w) { return lamp_irradiance > 0.0 && dot(w, lamp) >= LAMP_COSINE; }

// The map is laid out as Mitsuba's `envmap` is.
vec2 place_in_map(vec3 w) { return vec2(fract(atan(w.x, -w.z) / (2.0 * PI)), acos(clamp(w.y, -1.0, 1.0)) / PI); }

vec3 light_from(vec3 w) {
    if (meets_lamp(w)) return vec3(lamp_irradiance / LAMP_SOLID_ANGLE);
    return environment_scale * textureLod(environment, place_in_map(w), 0.0).rgb;
}

// Draws a direction from three numbers in [0, 1).
vec3 towards_light(float choice, vec2 square) {
    if (choice < lamp_probability()) {
        vec3 s = normalize(cross(lamp, abs(lamp.y) < 0.9 ? vec3(0.0, 1.0, 0.0) : vec3(1.0, 0.0, 0.0)));
        float cosine = mix(1.0, LAMP_COSINE, square.y);
        float azimuth = 2.0 * PI * square.x;
        return cosine * lamp + sqrt(1.0 - cosine * cosine) * (cos(azimuth) * s + sin(azimuth) * cross(lamp, s));
    }
    float remainder = (choice - lamp_probability()) / (1.0 - lamp_probability());
    vec2 cell = entry(cells, min(int(remainder * float(LISTED_CELLS)), LISTED_CELLS - 1)).xy;
    vec2 angles = (cell + square) / vec2(CELLS) * vec2(2.0 * PI, PI);
    return vec3(sin(angles.y) * sin(angles.x), cos(angles.y), -sin(angles.y) * cos(angles.x));
}

// Returns the density, over solid angle, with which `towards_light` draws w.
float light_pdf(vec3 w) {
    ivec2 cell = min(ivec2(place_in_map(w) * vec2(CELLS)), CELLS - 1);
    float cell_solid_angle = 2.0 * PI * PI * max(length(w.xz), 1e-6) / float(CELLS.x * CELLS.y);
    float of_map = entry(cell_probabilities, cell.y * CELLS.x + cell.x).x / cell_solid_angle;
    return mix(of_map, float(meets_lamp(w)) / LAMP_SOLID_ANGLE, lamp_probability());
}
