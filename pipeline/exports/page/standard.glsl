// The standard materials of a glTF asset, and the pool of texels that holds its images and latents. asset.js fills both.
uniform highp sampler2D materials, triangle_materials, pool;

const int POOL_WIDTH = 4096; // as in renderer.js
const float MIN_ALPHA = 0.002;

// The slots of a material, as in asset.js. Each is a factor times a texture.
const int BASE = 0, EMISSION = 1, SPECULAR_COLOUR = 2, METAL_ROUGH = 3, NORMAL = 4, SPECULAR = 5, TRANSMISSION = 6;
const int ANISOTROPY = 7, COAT = 8, COAT_ROUGHNESS = 9, IRIDESCENCE = 10, FILM_THICKNESS = 11, SLOTS = 12;
const int SRGB_SLOTS = 3; // the first

int first_entry; // of the hit's material
vec4 given[SLOTS];
vec4 numbers; // its network or -1, its index of refraction, its alpha's cutoff, and its anisotropy's rotation
vec4 more_numbers; // its film's index of refraction, least and greatest thickness, and 1 if its back is culled
float coverage; // the part of the surface that is there

// The wraps are 0 to repeat, 1 to mirror and 2 to clamp.
int wrapped(float x, int side, float wrap) {
    float n = float(side);
    if (wrap == 2.0) return int(clamp(x, 0.0, n - 1.0));
    return int(wrap == 0.0 ? mod(x + 0.5, n) : n - abs(mod(x + 0.5, 2.0 * n) - n));
}

vec4 bilinear(int start, ivec2 sides, vec2 wraps, vec2 st, bool is_srgb) {
    vec2 place = st * vec2(sides) - 0.5;
    vec4 sum = vec4(0.0);
    for (int tap = 0; tap < 4; tap++) {
        vec2 centre = floor(place) + vec2(tap & 1, tap >> 1);
        int index = start + wrapped(centre.y, sides.y, wraps.y) * sides.x + wrapped(centre.x, sides.x, wraps.x);
        vec4 texel = texelFetch(pool, ivec2(index % POOL_WIDTH, index / POOL_WIDTH), 0);
        if (is_srgb) texel.rgb = mix(pow((texel.rgb + 0.055) / 1.055, vec3(2.4)), texel.rgb / 12.92, lessThan(texel.rgb, vec3(0.04045)));
        vec2 weights = 1.0 - abs(place - centre);
        sum += weights.x * weights.y * texel;
    }
    return sum;
}

// The MIP levels lie end to end, from this row of the pool.
vec4 trilinear(int row, ivec2 sides, int levels, float wrap, vec2 st, float level) {
    level = clamp(level, 0.0, float(levels - 1));
    int start = row * POOL_WIDTH;
    vec4 sum = vec4(0.0);
    for (int k = 0; float(k) < level + 1.0; k++) {
        float weight = 1.0 - abs(level - float(k));
        if (weight > 0.0) sum += weight * bilinear(start, sides, vec2(wrap), st, false);
        start += sides.x * sides.y;
        sides = max(sides / 2, 1);
    }
    return sum;
}

// A slot has four entries: its factor; its image's row, width, height and whether it is filtered; and the two rows of
// its map of uv, each with a wrap.
vec4 of_slot(int slot, int part) { return entry(materials, first_entry + 2 + 4 * slot + part); }

vec4 slot_at(int slot, vec2 uv) {
    vec4 image = of_slot(slot, 1);
    vec4 texel = slot == NORMAL ? vec4(0.5, 0.5, 1.0, 1.0) : slot == ANISOTROPY ? vec4(1.0, 0.5, 1.0, 1.0) : vec4(1.0);
    if (image.y > 0.0) {
        mat2x4 rows = mat2x4(of_slot(slot, 2), of_slot(slot, 3));
        vec2 st = vec4(uv, 1.0, 0.0) * rows;
        if (image.w == 0.0) st = (floor(st * image.yz) + 0.5) / image.yz;
        texel = bilinear(int(image.x) * POOL_WIDTH, ivec2(image.yz), vec2(rows[0].w, rows[1].w), st, slot < SRGB_SLOTS);
    }
    if (slot == NORMAL || slot == ANISOTROPY) texel.xy = 2.0 * texel.xy - 1.0;
    if (slot == NORMAL) texel.z = max(2.0 * texel.z - 1.0, 1e-4);
    return of_slot(slot, 0) * texel;
}

// Tilts the normal. A map's x runs along its own s, and its y against its t.
void apply_normal_map(inout Hit hit) {
    if (of_slot(NORMAL, 1).y == 0.0) return;
    mat2x3 along = mat2x3(hit.dp_du, hit.dp_dv) * inverse(transpose(mat2(of_slot(NORMAL, 2).xy, of_slot(NORMAL, 3).xy)));
    vec3 x = normalize(along[0] - dot(along[0], hit.normal) * hit.normal);
    vec3 y = cross(hit.normal, x);
    hit.normal = normalize(mat3(x, dot(y, along[1]) > 0.0 ? -y : y, hit.normal) * given[NORMAL].xyz);
}

// Reads the hit's material. Its first two entries have its numbers, and its slots and its network's settings follow.
void read_material(inout Hit hit, vec3 direction) {
    first_entry = int(entry(triangle_materials, hit.triangle >> 2)[hit.triangle & 3]);
    numbers = entry(materials, first_entry);
    more_numbers = entry(materials, first_entry + 1);
    for (int slot = 0; slot < SLOTS; slot++) given[slot] = slot_at(slot, hit.uv);
    float cutoff = numbers.z; // below zero to blend
    coverage = cutoff < 0.0 ? given[BASE].a : float(given[BASE].a >= cutoff);
    if (more_numbers.w > 0.0 && dot(direction, hit.face_normal) * dot(hit.normal, hit.face_normal) > 0.0) coverage = 0.0;
    apply_normal_map(hit);
}

vec4 setting(int index) { return entry(materials, first_entry + 2 + 4 * SLOTS + index); }

// GGX microfacets, whose first alpha lies along `tangent`.
struct Facets { vec2 tangent, alpha; };

Facets base_facets() {
    vec2 direction = mat2(cos(numbers.w), sin(numbers.w), -sin(numbers.w), cos(numbers.w)) * given[ANISOTROPY].xy;
    float alpha = max(given[METAL_ROUGH].g * given[METAL_ROUGH].g, MIN_ALPHA);
    return Facets(normalize(direction + vec2(1e-9, 0.0)), vec2(mix(alpha, 1.0, given[ANISOTROPY].b * given[ANISOTROPY].b), alpha));
}

Facets coat_facets() { return Facets(vec2(1.0, 0.0), vec2(max(given[COAT_ROUGHNESS].g * given[COAT_ROUGHNESS].g, MIN_ALPHA))); }

vec3 along_tangent(Facets facets, vec3 w) { return vec3(dot(w.xy, facets.tangent), w.y * facets.tangent.x - w.x * facets.tangent.y, w.z); }

float stretched_length(Facets facets, vec3 w) { return length(along_tangent(facets, w) * vec3(facets.alpha, 1.0)); }

float distribution(Facets facets, vec3 half_vector) {
    vec3 slope = along_tangent(facets, half_vector) / vec3(facets.alpha, 1.0);
    return 1.0 / (PI * facets.alpha.x * facets.alpha.y * dot(slope, slope) * dot(slope, slope));
}

// Returns f·cos without Fresnel's term, with the masking that is correlated in height.
float reflection(Facets facets, vec3 wi, vec3 wo) {
    return distribution(facets, normalize(wi + wo)) * 0.5 * wo.z / (wo.z * stretched_length(facets, wi) + wi.z * stretched_length(facets, wo));
}

float reflection_pdf(Facets facets, vec3 wi, vec3 wo) {
    return distribution(facets, normalize(wi + wo)) * 0.5 / (wi.z + stretched_length(facets, wi));
}

// Reflects wi in a visible normal, which is drawn from a spherical cap (Dupuy and Benyoub 2023).
vec3 reflected(Facets facets, vec3 wi, vec2 square) {
    vec3 stretched = normalize(along_tangent(facets, wi) * vec3(facets.alpha, 1.0));
    float z = mix(1.0, -stretched.z, square.y);
    vec3 on_cap = vec3(sqrt(max(1.0 - z * z, 0.0)) * vec2(cos(2.0 * PI * square.x), sin(2.0 * PI * square.x)), z);
    vec3 normal = normalize((on_cap + stretched) * vec3(facets.alpha, 1.0));
    return reflect(-wi, along_tangent(Facets(facets.tangent * vec2(1.0, -1.0), facets.alpha), normal));
}

vec3 schlick(vec3 colour, float cosine) { return mix(colour, vec3(1.0), pow(clamp(1.0 - cosine, 1e-6, 1.0), 5.0)); }

vec3 head_on(vec3 ior, float outer_ior) {
    vec3 amplitude = (ior - outer_ior) / (ior + outer_ior);
    return amplitude * amplitude;
}

// Returns the colour of the fringes of two rays, whose paths differ by so many nm and whose phases by a shift.
// Each lane is a Gaussian peak of a colour matching function: two of X, and those of Y and Z.
vec3 fringes(float path_difference, vec3 shift) {
    const vec4 HEIGHTS = vec4(5.4856e-13, 9.7470e-14, 4.4201e-13, 5.2481e-13) / 1.0685e-16;
    const vec4 CENTRES = vec4(1.6810e-3, 2.2399e-3, 1.7953e-3, 2.2084e-3);
    const vec4 VARIANCES = vec4(4.3278e-9, 4.5282e-9, 9.3046e-9, 6.6121e-9);
    const mat3 TO_RGB = mat3(3.2404542, -0.9692660, 0.0556434, -1.5371385, 1.8760108, -0.2040259, -0.4985314, 0.0415560, 1.0572252);
    float phase = 2.0 * PI * path_difference;
    vec4 peaks = HEIGHTS * sqrt(2.0 * PI * VARIANCES) * cos(CENTRES * phase + shift.xxyz) * exp(-VARIANCES * phase * phase);
    return TO_RGB * vec3(peaks.x + peaks.y, peaks.zw);
}

// Returns the reflectance of a base under the thin film (Belcour and Barla 2017), as references/gltf/fresnel.py does.
vec3 under_film(vec3 colour, float cosine) {
    float ior = max(more_numbers.x, 1.0);
    float inside = sqrt(max(1.0 - (1.0 - cosine * cosine) / (ior * ior), 0.0));
    float path_difference = 2.0 * ior * inside * mix(more_numbers.y, more_numbers.z, given[FILM_THICKNESS].g);
    vec3 root = sqrt(min(colour + 1e-4, 0.9999));
    vec3 base_ior = (1.0 + root) / (1.0 - root);
    vec3 shift = PI * (1.0 + vec3(lessThan(base_ior, vec3(ior))));

    vec3 top = schlick(head_on(vec3(ior), 1.0), cosine);
    vec3 bottom = schlick(head_on(base_ior, ior), inside);
    vec3 round_trip = clamp(top * bottom, 1e-5, 0.9999);
    vec3 from_inside = (1.0 - top) * (1.0 - top) * bottom / (1.0 - round_trip);
    vec3 orders = sqrt(round_trip) * fringes(path_difference, shift) + round_trip * fringes(2.0 * path_difference, 2.0 * shift);
    return max(top + from_inside + 2.0 * (from_inside - 1.0 + top) * orders, 0.0);
}

vec3 reflectance(vec3 colour, float weight, float cosine) {
    vec3 bare = weight * schlick(colour, cosine);
    return given[IRIDESCENCE].r > 0.0 ? mix(bare, under_film(weight * colour, cosine), given[IRIDESCENCE].r) : bare;
}

// Light that passes through leaves as the mirror image of its reflection, as from a thin sheet.
vec3 standard_eval(vec3 wi, vec3 wo) {
    vec3 above = vec3(wo.xy, abs(wo.z));
    float cosine = dot(wi, normalize(wi + above));
    vec3 dielectric = reflectance(min(head_on(vec3(numbers.y), 1.0) * given[SPECULAR_COLOUR].rgb, 1.0), given[SPECULAR].a, cosine);
    float metallic = given[METAL_ROUGH].b;
    vec3 entering = given[BASE].rgb * (1.0 - metallic) * (1.0 - max(dielectric.r, max(dielectric.g, dielectric.b)));
    float glossy = reflection(base_facets(), wi, above);
    float coat = given[COAT].r * schlick(vec3(0.04), wi.z).r;
    if (wo.z < 0.0) return (1.0 - coat) * entering * given[TRANSMISSION].r * glossy;

    vec3 base = mix(dielectric, reflectance(given[BASE].rgb, 1.0, cosine), metallic) * glossy + entering * (1.0 - given[TRANSMISSION].r) * wo.z / PI;
    return mix(base, vec3(reflection(coat_facets(), wi, wo)), coat);
}

// Returns the probabilities of the diffuse, the transmitted, the glossy and the coat's lobe.
vec4 lobe_probabilities() {
    float metallic = given[METAL_ROUGH].b;
    vec2 body = (1.0 - metallic) * vec2(1.0 - given[TRANSMISSION].r, given[TRANSMISSION].r);
    vec4 weights = vec4(body, 0.3 + metallic, 0.3 * given[COAT].r);
    return weights / dot(weights, vec4(1.0));
}

float standard_pdf(vec3 wi, vec3 wo) {
    vec4 probabilities = lobe_probabilities();
    float glossy = reflection_pdf(base_facets(), wi, vec3(wo.xy, abs(wo.z)));
    if (wo.z < 0.0) return probabilities.y * glossy;
    return dot(probabilities, vec4(wo.z / PI, 0.0, glossy, reflection_pdf(coat_facets(), wi, wo)));
}

// Returns wo, or zero if the draw has failed.
vec3 standard_draw(vec3 wi, float choice, vec2 square) {
    vec4 probabilities = lobe_probabilities();
    float azimuth = 2.0 * PI * square.x;
    if (choice < probabilities.x) return vec3(sqrt(square.y) * vec2(cos(azimuth), sin(azimuth)), sqrt(1.0 - square.y));
    Facets facets = base_facets();
    if (choice > 1.0 - probabilities.w) facets = coat_facets();
    vec3 wo = reflected(facets, wi, square);
    if (!(wo.z > 0.0)) return vec3(0.0);
    return choice < probabilities.x + probabilities.y ? vec3(wo.xy, -wo.z) : wo;
}
