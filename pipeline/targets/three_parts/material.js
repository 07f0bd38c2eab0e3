import * as THREE from "three";

const MODEL = /*MODEL*/ null;

const WRAPS = { repeat: THREE.RepeatWrapping, mirror: THREE.MirroredRepeatWrapping, clamp: THREE.ClampToEdgeWrapping };
const KTX2 = { mark: "KTX 20", width: 20, height: 24, layers: 32, levels: 40, index: 80, entryLength: 24 }; // in bytes
const LOBE_COUNT = Number(MODEL.shader.match(/neural_LOBES = (\d+)/)[1]) - Number(MODEL.isCutOut);
const PROGRAM_KEY = THREE.MathUtils.generateUUID(); // tells this module's shader from another export's

const VERTEX_DECLARATIONS = `
    uniform vec2 neuralRepeat;
    varying vec2 vNeuralUv;
    varying vec3 vNeuralTangent;`;
const VERTEX_CODE = `
    vNeuralUv = uv * neuralRepeat;
    #ifdef NEURAL_FLIP_Y
        vNeuralUv.y = 1.0 - vNeuralUv.y;
    #endif
    #ifdef USE_TANGENT
        vNeuralTangent = transformedTangent;
    #else
        vNeuralTangent = vec3(0.0);
    #endif`;
const PREPARING_CODE = `
    neuralPrepare(normal, faceDirection);
    float neuralOpacity = NEURAL_OPACITY;
    if (neuralOpacity < 0.004) discard;
    diffuseColor.a *= neuralOpacity;`;
// Without USE_ENVMAP, three.js's own chunk adds only the light map.
const ENVIRONMENT_CODE = `
    ${Array.from({ length: LOBE_COUNT }, (_, k) => `reflectedLight.indirectDiffuse += NEURAL_FROM_ENVIRONMENT(${k});`).join("\n")}
    #undef USE_ENVMAP`;

/** Returns a texture for each layer of an uncompressed RGBA8 KTX2 file. */
async function loadLatents(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} cannot be loaded (${response.status}). It must be served beside the module.`);
  const buffer = await response.arrayBuffer();
  if (!new TextDecoder().decode(buffer.slice(0, 12)).includes(KTX2.mark)) throw new Error(`${url} is not a KTX2 file.`);
  const view = new DataView(buffer);
  const read = (offset) => view.getUint32(offset, true);

  return Array.from({ length: read(KTX2.layers) }, (_, layer) => {
    const mipmaps = Array.from({ length: read(KTX2.levels) }, (_, level) => {
      const width = Math.max(read(KTX2.width) >> level, 1);
      const height = Math.max(read(KTX2.height) >> level, 1);
      const length = 4 * width * height;
      const start = read(KTX2.index + level * KTX2.entryLength) + layer * length;
      if (start + length > buffer.byteLength) throw new Error(`${url} is cut short.`);
      return { width, height, data: new Uint8Array(buffer, start, length) };
    });
    const { data, width, height } = mipmaps[0];
    const wrap = WRAPS[MODEL.texture.wrap];
    const filters = { minFilter: THREE.LinearMipmapLinearFilter, magFilter: THREE.LinearFilter };
    const texture = new THREE.DataTexture(data, width, height);
    return Object.assign(texture, filters, { mipmaps, wrapS: wrap, wrapT: wrap, needsUpdate: true });
  });
}

const pointsUp = new WeakMap(); // by geometry

/**
 * Tells whether v points up the image, as on three.js's own geometries and in OBJ files, and not down, as in glTF.
 * Seen from outside, a triangle runs anticlockwise. So it does in uv too, if v points up and it is not mirrored.
 */
function hasVUp(geometry) {
  const { index, attributes: { uv } } = geometry;
  if (geometry.parameters || !uv) return true; // only three.js's own have parameters
  if (!pointsUp.has(geometry)) {
    let signedArea = 0;
    let area = 0;
    for (let first = 0; first + 2 < (index ?? uv).count; first += 3) {
      const [a, b, c] = [first, first + 1, first + 2].map((corner) => (index ? index.getX(corner) : corner));
      const cross = (uv.getX(b) - uv.getX(a)) * (uv.getY(c) - uv.getY(a)) - (uv.getX(c) - uv.getX(a)) * (uv.getY(b) - uv.getY(a));
      signedArea += cross;
      area += Math.abs(cross);
    }
    pointsUp.set(geometry, signedArea > 0.5 * area); // a mesh that is half mirrored is taken for glTF's
  }
  return pointsUp.get(geometry);
}

/** Returns the property of a family's parameter. It keeps the prefix in_ if three.js has a use for the bare name. */
function propertyOf({ uniform }) {
  const name = uniform.replace(/^in_/, "");
  const isTaken = name in new THREE.MeshPhysicalMaterial() || ["repeat", "flipY", "member"].includes(name);
  return isTaken && name !== "roughness" ? uniform : name;
}

/** Puts code before or after one of three.js's chunks. */
function around(source, chunk, before, after = "") {
  const line = `#include <${chunk}>`;
  if (!source.includes(line)) throw new Error(`three.js r${THREE.REVISION} has no ${chunk}, which a neural material needs.`);
  return source.replace(line, () => `${before}\n${line}\n${after}`);
}

/**
 * A MeshStandardMaterial whose colour, roughness and maps are replaced by the network. It adds these properties:
 *
 *   repeat   a Vector2: how often the texture repeats over the mesh's uv
 *   flipY    true if the mesh's v points up, and false if down. By default it is null, and each geometry is examined
 *   member   a collection's member, by one of the names in `members`
 *   and each of a family's parameters, a number or a THREE.Color. `ranges` has their names and limits.
 */
class NeuralMaterial extends THREE.MeshStandardMaterial {
  #uniforms = { neuralRepeat: { value: new THREE.Vector2(1, 1) }, member: { value: 0 } };

  constructor(latents = []) {
    super({ name: MODEL.name, transparent: MODEL.isCutOut, side: MODEL.hasBack ? THREE.DoubleSide : THREE.FrontSide });
    this.flipY = null;
    this.members = [...MODEL.members];
    this.ranges = {};
    this.#useLatents(latents);
    MODEL.ranges.forEach((range) => this.#addParameter(range));
  }

  get repeat() { return this.#uniforms.neuralRepeat.value; }

  get member() { return this.members[this.#uniforms.member.value]; }

  set member(name) {
    if (!this.members.includes(name)) throw new Error(`There is no member "${name}". The members are: ${this.members.join(", ")}.`);
    this.#uniforms.member.value = this.members.indexOf(name);
  }

  #useLatents(latents) {
    this.latents = latents;
    latents.forEach((value, index) => { this.#uniforms[`latents${index}`] = { value }; });
  }

  #addParameter(range) {
    const isColour = range.initial.length === 3;
    const uniform = { value: isColour ? new THREE.Color(...range.initial) : range.initial[0] };
    const set = (value) => { uniform.value = isColour ? uniform.value.set(value) : value; };
    this.#uniforms[range.uniform] = uniform;
    this.ranges[propertyOf(range)] = isColour ? { low: range.low, high: range.high } : { low: range.low[0], high: range.high[0] };
    Object.defineProperty(this, propertyOf(range), { get: () => uniform.value, set, enumerable: true, configurable: true });
  }

  copy(source) {
    super.copy(source);
    this.#useLatents(source.latents);
    this.repeat.copy(source.repeat);
    this.#uniforms.member.value = source.#uniforms.member.value;
    for (const name of ["flipY", ...Object.keys(this.ranges)]) this[name] = source[name];
    return this;
  }

  // Meshes may share the material, and differ in these. three.js keeps a program for each combination.
  onBeforeRender(renderer, scene, camera, geometry) {
    const wanted = {
      NEURAL_FLIP_Y: this.flipY ?? hasVUp(geometry),
      NEURAL_CUT_OUT: MODEL.isCutOut,
      USE_TANGENT: geometry.hasAttribute("tangent"),
    };
    for (const [name, isWanted] of Object.entries(wanted)) {
      if (isWanted === name in this.defines) continue;
      if (isWanted) this.defines[name] = "";
      else delete this.defines[name];
      this.needsUpdate = true;
    }
  }

  onBeforeCompile(shader) {
    Object.assign(shader.uniforms, this.#uniforms);
    shader.vertexShader = around(shader.vertexShader, "common", VERTEX_DECLARATIONS);
    shader.vertexShader = around(shader.vertexShader, "begin_vertex", VERTEX_CODE);

    let fragment = around(shader.fragmentShader, "shadowmap_pars_fragment", MODEL.shader + MODEL.lighting);
    fragment = around(fragment, "lights_fragment_begin", PREPARING_CODE);
    fragment = around(fragment, "lights_fragment_maps", ENVIRONMENT_CODE);
    // The network's value is already multiplied by the opacity, and blending does that again.
    shader.fragmentShader = around(fragment, "aomap_fragment", "", `
      reflectedLight.directDiffuse /= neuralOpacity;
      reflectedLight.indirectDiffuse /= neuralOpacity;`);
  }

  customProgramCacheKey() { return PROGRAM_KEY; }

  dispose() {
    this.latents.forEach((texture) => texture.dispose());
    super.dispose();
  }
}

/**
 * Returns the material, with these properties set.
 * `latentsUrl` says where the latents are, if they are not beside this module.
 */
export async function loadMaterial({ latentsUrl, ...properties } = {}) {
  const latents = MODEL.texture ? await loadLatents(latentsUrl ?? new URL(MODEL.texture.file, import.meta.url)) : [];
  const material = new NeuralMaterial(latents);
  material.setValues(properties);
  return material;
}
