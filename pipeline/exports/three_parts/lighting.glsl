// The lighting model, in place of MeshStandardMaterial's. Directions are in view space, until the frame takes them.
varying vec2 vNeuralUv;
varying vec3 vNeuralTangent; // zero if the mesh has none

const float NEURAL_MIN_COSINE = 0.01; // An interpolated normal may face away from the eye, at a silhouette.
const float NEURAL_LEVEL_BIAS = -0.5; // Trilinear filtering is wider than a pixel.
// Where the normal turns by this much within a pixel, one run of the network is too poor a sample of a lamp's light.
const vec2 NEURAL_THIN = vec2(0.15, 0.4);
const float NEURAL_MAX_ALPHA = 0.9;

mat3 neuralFrame;
float neuralSpread; // how far the normal turns within the pixel, which three.js calls geometryRoughness
neural_Prepared neuralHit;
neural_Environment neuralLobes;

// Returns the shading frame about a normal. The uvs say where the image's top is, also where they are mirrored.
mat3 neuralFrameAt(vec3 normal, vec2 uv) {
    vec3 dp_dx = dFdx(-vViewPosition);
    vec3 dp_dy = dFdy(-vViewPosition);
    mat2 duv = mat2(dFdx(uv), dFdy(uv));
    float orientation = sign(determinant(duv));
    vec3 along_u = orientation * (duv[1].y * dp_dx - duv[0].y * dp_dy);
    vec3 along_v = orientation * (duv[0].x * dp_dy - duv[1].x * dp_dx);

    // Without tangents or uvs, the tangent runs around the world's vertical axis.
    vec3 x = dot(vNeuralTangent, vNeuralTangent) > 0.0 ? vNeuralTangent : along_u;
    if (!(dot(x, x) > 0.0)) x = cross(viewMatrix[1].xyz, normal) + 1e-6 * viewMatrix[0].xyz;
    x = normalize(x - dot(x, normal) * normal);
    vec3 y = cross(normal, x);
    return mat3(x, NEURAL_Y_ALONG_V * dot(y, along_v) < 0.0 ? -y : y, normal);
}

// Does the work of a pixel that all lights share. `normal` faces the eye, and `side` is -1 on a back face.
void neuralPrepare(vec3 normal, float side, float spread) {
    #ifdef FLIP_SIDED // three.js draws back faces as if they were the front: for BackSide, and behind transparency
        side = -side;
    #endif
    neuralSpread = spread;
    vec2 uv = vNeuralUv;
    float area = abs(determinant(mat2(dFdx(uv), dFdy(uv))));
    float level = 0.5 * log2(area * NEURAL_TEXELS + 1e-9) + NEURAL_LEVEL_BIAS;

    // A material with no back shows its front on both sides.
    neuralFrame = neuralFrameAt(side * normal, uv);
    if (!NEURAL_HAS_BACK && side < 0.0) {
        neuralFrame = mat3(NEURAL_BACK_TURN * neuralFrame[0], NEURAL_BACK_TURN * neuralFrame[1], normal);
        side = 1.0;
    }
    vec3 wi = (isOrthographic ? vec3(0.0, 0.0, 1.0) : normalize(vViewPosition)) * neuralFrame;
    wi = normalize(vec3(wi.xy, side * max(side * wi.z, NEURAL_MIN_COSINE)));
    neuralHit = neural_prepare(wi NEURAL_POINT);
    neuralLobes = neural_environment_prepared(neuralHit NEURAL_TEXTURES);
}

// The last lobe of a cut-out passes straight through. It becomes transparency, so that the scene shows behind it.
#ifdef NEURAL_CUT_OUT
    #define NEURAL_LIT_LOBES (neural_LOBES - 1)
    #define NEURAL_OPACITY (1.0 - dot(neuralLobes.lobes[neural_LOBES - 1].weight, vec3(1.0 / 3.0)))
#else
    #define NEURAL_LIT_LOBES neural_LOBES
    #define NEURAL_OPACITY 1.0
#endif

vec3 neuralAlbedo() {
    vec3 albedo = vec3(0.0);
    for (int k = 0; k < NEURAL_LIT_LOBES; k++) albedo += neuralLobes.lobes[k].weight;
    return albedo;
}

// A pixel on a thin or far shape holds many normals, which together reflect as a rougher surface does.
float neuralRoughness(neural_Lobe lobe) {
    return min(length(vec2(lobe.roughness, neuralSpread)), 1.0);
}

// Returns the sum of the lobes towards wo. Each is GGX as seen along its normal, times the cosine to its axis.
vec3 neuralLobesTowards(vec3 wo) {
    vec3 sum = vec3(0.0);
    for (int k = 0; k < NEURAL_LIT_LOBES; k++) {
        neural_Lobe lobe = neuralLobes.lobes[k];
        float alpha2 = pow2(min(pow2(neuralRoughness(lobe)), NEURAL_MAX_ALPHA));
        float integral = PI2 * (log(2.0 * alpha2 / (1.0 + alpha2)) + (1.0 - alpha2) / (2.0 * alpha2)) / pow2(1.0 - alpha2);
        float cosine = saturate(dot(lobe.wo, wo));
        float lit = saturate(0.5 + sign(lobe.wo.z) * wo.z / neuralSpread); // the part of the pixel that faces the lamp
        sum += lobe.weight * lit * cosine / (pow2(1.0 - cosine + alpha2 * (1.0 + cosine)) * integral);
    }
    return sum;
}

vec3 neuralFromLamp(vec3 direction) {
    vec3 wo = direction * neuralFrame;
    vec3 value = neural_eval_prepared(neuralHit, wo NEURAL_TEXTURES);
    if (neuralSpread <= NEURAL_THIN.x) return value;
    return mix(value, neuralLobesTowards(wo), smoothstep(NEURAL_THIN.x, NEURAL_THIN.y, neuralSpread));
}

// Takes a lobe's number as a constant, since some devices are slow to index an array by a variable.
#define NEURAL_FROM_ENVIRONMENT(k) neuralFromEnvironment(neuralLobes.lobes[k])

vec3 neuralFromEnvironment(neural_Lobe lobe) {
    #ifdef USE_ENVMAP
        vec3 axis = neuralFrame * lobe.wo;
        return lobe.weight * getIBLRadiance(axis, axis, neuralRoughness(lobe));
    #else
        return vec3(0.0);
    #endif
}

// An area light counts by how much of each lobe it covers. The lobe is taken for a stretched cosine (Heitz et al. 2016).
#if NUM_RECT_AREA_LIGHTS > 0
    vec3 neuralFromRectangle(RectAreaLight light) {
        vec3 corners[4];
        corners[0] = light.position + light.halfWidth - light.halfHeight;
        corners[1] = light.position - light.halfWidth - light.halfHeight;
        corners[2] = light.position - light.halfWidth + light.halfHeight;
        corners[3] = light.position + light.halfWidth + light.halfHeight;
        vec3 sum = vec3(0.0);
        for (int k = 0; k < NEURAL_LIT_LOBES; k++) {
            neural_Lobe lobe = neuralLobes.lobes[k];
            float alpha = max(pow2(neuralRoughness(lobe)), 0.005);
            float width = 2.0 * alpha / (1.0 + alpha);
            mat3 unstretch = mat3(1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, width);
            vec3 across = neuralFrame * vec3(0.8, 0.6, 0.0); // any direction that is not the axis
            sum += lobe.weight * LTC_Evaluate(neuralFrame * lobe.wo, across, -vViewPosition, unstretch, corners);
        }
        return light.color * sum;
    }
#endif

// three.js calls these for each lamp, with its shadow, and once for the ambient light, the probes and the light map.
#undef RE_Direct
#undef RE_Direct_RectArea
#undef RE_IndirectDiffuse
#undef RE_IndirectSpecular
#define RE_Direct(light, p, n, v, c, m, sum) sum.directDiffuse += light.color * neuralFromLamp(light.direction)
#define RE_Direct_RectArea(light, p, n, v, c, m, sum) sum.directDiffuse += neuralFromRectangle(light)
#define RE_IndirectDiffuse(irradiance, p, n, v, c, m, sum) sum.indirectDiffuse += irradiance * RECIPROCAL_PI * neuralAlbedo()
