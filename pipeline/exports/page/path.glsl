// A path tracer. Each pass adds one path for each pixel to the mean of the earlier passes.
uniform highp sampler2D earlier_mean;
uniform int earlier_passes;
uniform vec2 size;
uniform vec3 eye;
uniform int two; // A compiler cannot unroll a loop up to this, and so compiles the network only once.
out vec4 mean;

const float TAN_HALF_FOV = 0.3;
const int MAX_BOUNCES = 64;
const int ROULETTE_FROM = 4; // the bounce after which a dim path may end at random
const float RAY_OFFSET = 1e-4;

// Multiples of these irrational numbers cover the unit interval evenly, and so converge sooner than random ones.
const vec4 BSDF_STEPS = vec4(0.6180340, 0.7548777, 0.5698403, 0.7320508);
const vec4 LIGHT_STEPS = vec4(0.4142136, 0.3166248, 0.6055513, 0.6457513);

// Returns four numbers in [0, 1) that differ for each pixel. The hash is pcg4d (Jarzynski and Olano 2020).
vec4 hashed(int pass, int dimension) {
    uvec4 v = uvec4(uvec2(gl_FragCoord.xy), uint(pass), uint(dimension)) * 1664525u + 1013904223u;
    for (int turn = 0; turn < 2; turn++) {
        v.x += v.y * v.w;
        v.y += v.z * v.x;
        v.z += v.x * v.y;
        v.w += v.y * v.z;
        v ^= v >> 16u;
    }
    return vec4(v >> 8u) / 16777216.0;
}

vec4 random(int bounce, int dimension, vec4 steps) {
    vec4 numbers = hashed(bounce == 0 ? 0 : earlier_passes, 2 * bounce + dimension);
    return bounce == 0 ? fract(numbers + float(earlier_passes) * steps) : numbers;
}

// The power heuristic of multiple importance sampling.
float mis_weight(float pdf, float other_pdf) {
    float ratio = other_pdf / pdf;
    return 1.0 / (1.0 + ratio * ratio);
}

// A material with no back shows its front on both sides.
mat3 shading_frame(Hit hit, vec3 direction) {
    vec3 x = normalize(hit.dp_du - dot(hit.dp_du, hit.normal) * hit.normal);
    vec3 y = cross(hit.normal, x);
    if (NEURAL_Y_ALONG_V * dot(y, hit.dp_dv) < 0.0) y = -y;
    bool is_turned = !NEURAL_HAS_BACK && dot(direction, hit.normal) > 0.0;
    return is_turned ? mat3(NEURAL_BACK_TURN * x, NEURAL_BACK_TURN * y, -hit.normal) : mat3(x, y, hit.normal);
}

// As in Mitsuba, a sample's footprint shrinks as samples are added, so the mean converges to the unfiltered picture.
float level_at(Hit hit, float distance_from_eye, float cosine) {
    float width = distance_from_eye * 2.0 * TAN_HALF_FOV / min(size.x, size.y);
    float area = width * width / (float(earlier_passes + 1) * max(abs(cosine), 0.05));
    return max(0.5 * log2(area * NEURAL_TEXELS / length(cross(hit.dp_du, hit.dp_dv))), least_level);
}

vec3 leaving(vec3 point, Hit hit, vec3 direction) {
    return point + RAY_OFFSET * sign(dot(direction, hit.face_normal)) * hit.face_normal;
}

vec3 radiance(vec3 origin, vec3 direction) {
    Hit hit = trace(origin, direction);
    if (hit.t < 0.0) return light_from(direction);

    vec3 gathered = vec3(0.0);
    vec3 throughput = vec3(1.0);
    float eta = 1.0; // of the medium that the path is in
    float travelled = 0.0;
    int bounce = 0;
    neural_Sample drawn;
    do {
        // Do the work of the hit. An asset's material may tilt the normal, and may glow.
        vec3 untilted = hit.normal;
        gathered += throughput * meet_material(hit, direction);
        vec3 point = origin + hit.t * direction;
        mat3 frame = shading_frame(hit, direction);
        vec3 wi = -direction * frame;
        travelled += hit.t;
        vec2 uv = hit.uv;
        float level = level_at(hit, travelled, wi.z);
        neural_Prepared prepared = neural_prepare(wi NEURAL_POINT);

        // Draw one direction from the light and one from the material, and run the network for both.
        vec4 for_bsdf = random(bounce, 0, BSDF_STEPS);
        vec4 for_light = random(bounce, 1, LIGHT_STEPS);
        vec3 to_light = normalize(towards_light(for_light.x, for_light.yz)); // A device's sine may be off by 1e-3.
        drawn = neural_draw_prepared(prepared, for_bsdf.x, for_bsdf.yz NEURAL_TEXTURES);
        vec3 value_to_light;
        vec3 value = vec3(0.0);
        int query = 0;
        do {
            value_to_light = value;
            vec3 wo = query == 0 ? to_light * frame : drawn.wo;
            value = neural_eval_prepared(prepared, wo NEURAL_TEXTURES);
            if (dot(frame * wo, untilted) * dot(frame[2], untilted) * wo.z < 0.0) value = vec3(0.0); // a tilt must not leak light
        } while (++query < two);

        // Add the light, unless the shape is in its way.
        float pdf = light_pdf(to_light);
        if (pdf > 0.0 && value_to_light != vec3(0.0) && trace(leaving(point, hit, to_light), to_light).t < 0.0) {
            float weight = mis_weight(pdf, neural_pdf_prepared(prepared, to_light * frame NEURAL_TEXTURES)) / pdf;
            gathered += throughput * value_to_light * light_from(to_light) * weight;
        }

        // Follow the material's direction. Refraction's compression of radiance does not make a path any dimmer.
        throughput *= drawn.weight * (drawn.is_delta > 0.0 ? vec3(1.0) : value);
        eta *= drawn.eta;
        float brightness = max(throughput.r, max(throughput.g, throughput.b)) * eta * eta;
        float survival = bounce < ROULETTE_FROM ? float(brightness > 0.0) : min(brightness, 0.95);
        if (!(for_bsdf.w < survival)) return gathered;
        throughput /= survival;
        direction = normalize(frame * drawn.wo);
        origin = leaving(point, hit, direction);
        hit = trace(origin, direction);
    } while (hit.t > 0.0 && ++bounce < MAX_BOUNCES);

    if (hit.t > 0.0) return gathered;
    float weight = drawn.is_delta > 0.0 ? 1.0 : mis_weight(drawn.pdf, light_pdf(direction));
    return gathered + throughput * light_from(direction) * weight;
}

void main() {
    vec2 in_pixel = vec2(random(0, 0, BSDF_STEPS).w, random(0, 1, LIGHT_STEPS).w);
    if (earlier_passes == 0) in_pixel = vec2(0.5); // which keeps edges still while the view moves
    vec2 film = (2.0 * (floor(gl_FragCoord.xy) + in_pixel) - size) / min(size.x, size.y) * TAN_HALF_FOV;
    vec3 back = normalize(eye);
    vec3 right = normalize(vec3(back.z, 0.0, -back.x));
    vec3 found = radiance(eye, normalize(film.x * right + film.y * cross(back, right) - back));

    vec3 earlier = texelFetch(earlier_mean, ivec2(gl_FragCoord.xy), 0).rgb;
    bool is_finite = all(lessThan(abs(found), vec3(1e20)));
    mean = vec4(mix(earlier, is_finite ? found : earlier, 1.0 / float(earlier_passes + 1)), 1.0);
}
