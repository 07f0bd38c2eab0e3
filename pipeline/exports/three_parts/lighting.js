// The lighting model, in place of MeshStandardMaterial's. Every renderer runs this one text, in GLSL or through `inWgsl`.
// Directions are in view space, until the frame takes them.
const MIN_COSINE = "0.01"; // An interpolated normal may face away from the eye, at a silhouette.
const LEVEL_BIAS = "0.5"; // Trilinear filtering is wider than a pixel.
// Where the normal turns by this much within a pixel, one run of the network is too poor a sample of a lamp's light.
const THIN = { from: "0.15", to: "0.4" };
const MAX_ALPHA = "0.9";
const MIN_OPACITY = 0.004;
const LOBE_LENGTH = 7; // wo, weight and roughness

/**
 * Returns a network's shader: `entries`, which are the functions that a renderer calls, and the `helpers` that those call.
 * `settings` has the type and the name of what `prepare` takes for each range, and lastly for the member.
 */
function shaderOf(network) {
  const { lobeCount, isCutOut, hasBack, ranges } = network;
  const settings = [...ranges.map(({ low }) => low.length), 1]
    .map((length, index) => ({ length, type: length === 3 ? "vec3" : "float", name: `neuralSetting${index}` }));
  const textures = listOf(network.textureCount, (index) => `neuralLatents${index}`);
  const printer = new ProgramPrinter(network, "raster", {
    prefix: "neural",
    settings: settings.map(({ name, length }, index) => [ranges[index]?.uniform ?? "member", componentsOf(name, length)]),
    lookUp: (index, st, level) => `textureLod(${textures[index]}, ${st}, ${level})`,
  });
  const takesTextures = textures.map((name) => `, sampler2D ${name}`).join("");
  const withTextures = textures.map((name) => `, ${name}`).join("");
  const takesSettings = settings.map(({ type, name }) => `, ${type} ${name}`).join("");
  const withSettings = settings.map(({ name }) => `, ${name}`).join("");

  const prepare = printer.prepare();
  const value = printer.body("eval_prepared", 3, (rgb) => [`return vec3(${rgb.join(", ")});`]);
  const lobes = printer.body("environment_prepared", LOBE_LENGTH * lobeCount, (results) => listOf(lobeCount, (k) => {
    const [x, y, z, red, green, blue, roughness] = results.slice(LOBE_LENGTH * k);
    return `neuralLobes[${k}] = vec4(${x}, ${y}, ${z}, ${roughness}); neuralWeights[${k}] = vec3(${red}, ${green}, ${blue});`;
  }));

  // The last lobe of a cut-out passes straight through. It becomes transparency, so that the scene shows behind it.
  const litLobes = lobeCount - (isCutOut ? 1 : 0);
  const opacity = isCutOut ? `1.0 - dot(neuralWeights[${litLobes}], vec3(1.0 / 3.0))` : "1.0";
  // From behind, a normal map's ridge is a groove, as in glTF. A relief is solid, and is only mirrored.
  const backTurn = literal(network.isTile ? 1 : -1);

  const helpers = `
mat3 neuralFrame;
float neuralSpread; // how far the normal turns within the pixel, which three.js calls geometryRoughness
vec4[${printer.hitLength}] neuralHit;
vec4[${lobeCount}] neuralLobes; // each one's wo and roughness
vec3[${lobeCount}] neuralWeights;

${printer.activations}

void neuralFindHit(vec3 wi, vec2 uv, float level${takesSettings}${takesTextures}) {
    ${prepare}
}

void neuralFindLobes(${takesTextures.slice(2)}) {
    ${lobes}
}

vec3 neuralValue(vec3 wo${takesTextures}) {
    ${value}
}

// Returns the shading frame about a normal. The uvs say where the image's top is, also where they are mirrored.
mat3 neuralFrameAt(vec3 point, vec3 normal, vec3 tangent, vec2 uv, mat4 toView) {
    vec3 dp_dx = dFdx(point);
    vec3 dp_dy = dFdy(point);
    vec2 duv_dx = dFdx(uv);
    vec2 duv_dy = dFdy(uv);
    float orientation = sign(duv_dx.x * duv_dy.y - duv_dx.y * duv_dy.x);
    vec3 along_u = orientation * (duv_dy.y * dp_dx - duv_dx.y * dp_dy);
    vec3 along_v = orientation * (duv_dx.x * dp_dy - duv_dy.x * dp_dx);

    // Without tangents or uvs, the tangent runs around the world's vertical axis.
    vec3 x = neuralSelect(along_u, tangent, dot(tangent, tangent) > 0.0);
    if (!(dot(x, x) > 0.0)) { x = cross(toView[1].xyz, normal) + 1e-6 * toView[0].xyz; }
    x = normalize(x - dot(x, normal) * normal);
    vec3 y = cross(normal, x);
    if (${literal(network.yFollowsV ? 1 : -1)} * dot(y, along_v) < 0.0) { y = -y; }
    return mat3(x, y, normal);
}

// A pixel on a thin or far shape holds many normals, which together reflect as a rougher surface does.
float neuralWidened(float roughness) {
    return min(length(vec2(roughness, neuralSpread)), 1.0);
}

// Returns the sum of the lobes towards wo. Each is GGX as seen along its normal, times the cosine to its axis.
vec3 neuralLobesTowards(vec3 wo) {
    vec3 sum = vec3(0.0);
    for (int k = 0; k < ${litLobes}; k++) {
        vec4 lobe = neuralLobes[k];
        float roughness = neuralWidened(lobe.w);
        float alpha = min(roughness * roughness, ${MAX_ALPHA});
        float alpha2 = alpha * alpha;
        float integral = 6.2831853 * (log(2.0 * alpha2 / (1.0 + alpha2)) + (1.0 - alpha2) / (2.0 * alpha2));
        float cosine = clamp(dot(lobe.xyz, wo), 0.0, 1.0);
        float lit = clamp(0.5 + sign(lobe.z) * wo.z / neuralSpread, 0.0, 1.0); // the part of the pixel that faces the lamp
        float peak = (1.0 - alpha2) / (1.0 - cosine + alpha2 * (1.0 + cosine));
        sum += neuralWeights[k] * lit * cosine * peak * peak / integral;
    }
    return sum;
}`;

  // A lobe's number is always a constant, since some devices are slow to index an array by a variable.
  const entries = {
    // Does the work of a pixel that all lights share, and returns its opacity. The normal faces the eye, `side` is -1
    // on a back face, and the tangent is zero if the mesh has none.
    prepare: `
float neuralPrepare(vec3 point, vec3 toEye, vec3 normal, float side, vec3 tangent, vec2 uv, float spread, mat4 toView${takesSettings}${takesTextures}) {
    neuralSpread = spread;
    vec2 duv_dx = dFdx(uv);
    vec2 duv_dy = dFdy(uv);
    float area = abs(duv_dx.x * duv_dy.y - duv_dx.y * duv_dy.x);
    float level = 0.5 * log2(area * ${literal(network.texelsPerArea)} + 1e-9) - ${LEVEL_BIAS};

    // A material with no back shows its front on both sides.
    neuralFrame = neuralFrameAt(point, side * normal, tangent, uv, toView);
    float seen = side;
    if (${!hasBack} && side < 0.0) {
        neuralFrame = mat3(${backTurn} * neuralFrame[0], ${backTurn} * neuralFrame[1], normal);
        seen = 1.0;
    }
    vec3 wi = toEye * neuralFrame;
    wi = normalize(vec3(wi.xy, seen * max(seen * wi.z, ${MIN_COSINE})));
    neuralFindHit(wi, uv, level${withSettings}${withTextures});
    neuralFindLobes(${textures.join(", ")});
    return ${opacity};
}`,
    fromLamp: `
vec3 neuralFromLamp(vec3 direction${takesTextures}) {
    vec3 wo = direction * neuralFrame;
    vec3 value = neuralValue(wo${withTextures});
    if (neuralSpread <= ${THIN.from}) { return value; }
    return mix(value, neuralLobesTowards(wo), smoothstep(${THIN.from}, ${THIN.to}, neuralSpread));
}`,
    albedo: `
vec3 neuralAlbedo() {
    return ${["vec3(0.0)", ...listOf(litLobes, (k) => `neuralWeights[${k}]`)].join(" + ")};
}`,
    axis: "vec3 neuralAxis(int k) {\n    return neuralFrame * neuralLobes[k].xyz;\n}",
    weight: "vec3 neuralWeight(int k) {\n    return neuralWeights[k];\n}",
    roughness: "float neuralRoughness(int k) {\n    return neuralWidened(neuralLobes[k].w);\n}",
    // An area light counts by how much of each lobe it covers. The lobe is taken for a stretched cosine (Heitz et al. 2016).
    unstretch: `
mat3 neuralUnstretch(float roughness) {
    float alpha = max(roughness * roughness, 0.005);
    return mat3(1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 2.0 * alpha / (1.0 + alpha));
}`,
    // Returns a direction that is not a lobe's axis.
    across: "vec3 neuralAcross() {\n    return neuralFrame * vec3(0.8, 0.6, 0.0);\n}",
  };
  const key = `NEURAL_${THREE.MathUtils.generateUUID().replaceAll("-", "")}`; // tells this shader from another network's
  return { helpers, entries, settings, textures, litLobes, key };
}
