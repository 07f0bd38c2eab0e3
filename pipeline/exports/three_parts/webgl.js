// Putting the lighting into the shader that WebGLRenderer has for a MeshStandardMaterial.
const VARYINGS = `
    varying vec2 vNeuralUv;
    varying vec3 vNeuralTangent;`;
const VERTEX_CODE = `
    vNeuralUv = NEURAL_UV * neuralRepeat;
    #ifdef NEURAL_FLIP_Y
        vNeuralUv.y = 1.0 - vNeuralUv.y;
    #endif
    #ifdef USE_TANGENT
        vNeuralTangent = transformedTangent * sign(neuralRepeat.x);
    #else
        vNeuralTangent = vec3(0.0);
    #endif`;
// The network's value is already multiplied by the opacity, and blending does that again. diffuseColor has the colours
// of the vertex and the instance. Ambient occlusion then asks for the albedo, since light bounces in bright crevices.
const TINTING_CODE = `
    vec3 neuralTint = diffuseColor.rgb / neuralOpacity;
    reflectedLight.directDiffuse *= neuralTint;
    reflectedLight.indirectDiffuse *= neuralTint;
    material.diffuseContribution = saturate(neuralTint * neuralAlbedo());`;
// A colour outside sRGB has a negative channel, for which three.js's transfer function is not defined.
const DISPLAYING_CODE = "outgoingLight = max(outgoingLight, 0.0);";

/** Puts code before one of three.js's chunks. */
function before(source, chunk, code) {
  const line = `#include <${chunk}>`;
  if (!source.includes(line)) throw new Error(`three.js r${THREE.REVISION} has no ${chunk}, which a neural material needs.`);
  return source.replace(line, () => `${code}\n${line}`);
}

function declarationsOf({ helpers, entries, settings, textures, litLobes }) {
  const ofRectangle = (k) => `neuralWeight(${k}) * LTC_Evaluate(neuralAxis(${k}), neuralAcross(), -vViewPosition, neuralUnstretch(neuralRoughness(${k})), corners)`;
  return `
    ${VARYINGS}
    ${SELECT}
    ${helpers}
    ${Object.values(entries).join("\n")}
    ${settings.map(({ type, name }) => `uniform ${type} ${name};`).join("\n")}
    ${textures.map((name) => `uniform sampler2D ${name};`).join("\n")}

    #if NUM_RECT_AREA_LIGHTS > 0
        vec3 neuralFromRectangle(RectAreaLight light) {
            vec3 corners[4];
            corners[0] = light.position + light.halfWidth - light.halfHeight;
            corners[1] = light.position - light.halfWidth - light.halfHeight;
            corners[2] = light.position - light.halfWidth + light.halfHeight;
            corners[3] = light.position + light.halfWidth + light.halfHeight;
            return light.color * (${["vec3(0.0)", ...listOf(litLobes, ofRectangle)].join(" + ")});
        }
    #endif

    // three.js calls these for each lamp, with its shadow, and once for the ambient light, the probes and the light map.
    #undef RE_Direct
    #undef RE_Direct_RectArea
    #undef RE_IndirectDiffuse
    #undef RE_IndirectSpecular
    #define RE_Direct(light, p, n, v, c, m, sum) sum.directDiffuse += light.color * neuralFromLamp(${["light.direction", ...textures].join(", ")})
    #define RE_Direct_RectArea(light, p, n, v, c, m, sum) sum.directDiffuse += neuralFromRectangle(light)
    #define RE_IndirectDiffuse(irradiance, p, n, v, c, m, sum) sum.indirectDiffuse += irradiance * RECIPROCAL_PI * neuralAlbedo()`;
}

function preparingCodeOf({ settings, textures }) {
  const uniforms = [...settings.map(({ name }) => name), ...textures].join(", ");
  return `
    #ifdef FLIP_SIDED // three.js draws back faces as if they were the front: for BackSide, and behind transparency
        float neuralSide = -faceDirection;
    #else
        float neuralSide = faceDirection;
    #endif
    vec3 neuralToEye = isOrthographic ? vec3(0.0, 0.0, 1.0) : normalize(vViewPosition);
    float neuralOpacity = neuralPrepare(
        -vViewPosition, neuralToEye, normal, neuralSide, vNeuralTangent, vNeuralUv, geometryRoughness, viewMatrix, ${uniforms});
    if (neuralOpacity < ${MIN_OPACITY}) discard;
    diffuseColor.a *= neuralOpacity;`;
}

/** Without USE_ENVMAP, three.js's own chunk then adds only the light map. */
function environmentCodeOf({ litLobes }) {
  const ofLobe = (k) => `neuralWeight(${k}) * getIBLRadiance(neuralAxis(${k}), neuralAxis(${k}), neuralRoughness(${k}))`;
  return `
    #ifdef USE_ENVMAP
        ${listOf(litLobes, (k) => `reflectedLight.indirectDiffuse += ${ofLobe(k)};`).join("\n")}
    #endif
    #undef USE_ENVMAP`;
}

/** Changes the `program` that three.js gives to onBeforeCompile. A user's hook may call this a second time. */
function addToProgram(program, material) {
  if (program.vertexShader.includes(VARYINGS)) return;
  const { shader } = material.network;
  program.uniforms.neuralRepeat = { value: material.repeat };
  shader.settings.forEach(({ name }, index) => { program.uniforms[name] = material.settings[index]; });
  shader.textures.forEach((name, index) => { program.uniforms[name] = { value: material.latents[index] }; });
  const vertex = before(program.vertexShader, "common", `uniform vec2 neuralRepeat;${VARYINGS}`);
  program.vertexShader = before(vertex, "begin_vertex", VERTEX_CODE);

  let fragment = before(program.fragmentShader, "shadowmap_pars_fragment", declarationsOf(shader));
  if (!material.mapTints) fragment = before(fragment, "color_fragment", "diffuseColor.rgb = diffuse;");
  fragment = before(fragment, "lights_fragment_begin", preparingCodeOf(shader));
  fragment = before(fragment, "lights_fragment_maps", environmentCodeOf(shader));
  fragment = before(fragment, "aomap_fragment", TINTING_CODE);
  program.fragmentShader = before(fragment, "opaque_fragment", DISPLAYING_CODE);
}

/** Meshes may share a material, and differ in these. three.js keeps a program for each combination. */
function defineForGeometry(material, geometry) {
  const { texCoord } = material;
  const wanted = {
    [material.network.shader.key]: "", // also if the user has replaced customProgramCacheKey
    NEURAL_UV: uvNameOf(material),
    NEURAL_FLIP_Y: isFlipped(material, geometry) && "",
    USE_TANGENT: hasTangents(material, geometry) && "",
    ...Object.fromEntries([1, 2, 3].map((set) => [`USE_UV${set}`, set === texCoord && ""])),
  };
  for (const [name, value] of Object.entries(wanted)) {
    if ((material.defines[name] ?? false) === value) continue;
    if (value === false) delete material.defines[name];
    else material.defines[name] = value;
    material.needsUpdate = true;
  }
}
