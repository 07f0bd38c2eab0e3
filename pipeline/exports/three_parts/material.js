import * as THREE from "three";

const MODEL = /*MODEL*/ null;

const WRAPS = { repeat: THREE.RepeatWrapping, mirror: THREE.MirroredRepeatWrapping, clamp: THREE.ClampToEdgeWrapping };
const KTX2 = { mark: "KTX 20", width: 20, height: 24, layers: 32, levels: 40, index: 80, entryLength: 24 }; // in bytes
const LOBE_COUNT = Number(MODEL.shader.match(/neural_LOBES = (\d+)/)[1]) - Number(MODEL.isCutOut);
const MODULE_KEY = `NEURAL_${THREE.MathUtils.generateUUID().replaceAll("-", "")}`; // tells this shader from another export's
const REPLACED = ["roughness", "roughnessMap", "metalness", "metalnessMap"]; // by the network
const ADLER = { modulus: 65521, run: 2048 }; // Sums over so many bytes stay within 32 bits.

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
        vNeuralTangent = transformedTangent * sign(neuralRepeat.x);
    #else
        vNeuralTangent = vec3(0.0);
    #endif`;
const PREPARING_CODE = `
    neuralPrepare(normal, faceDirection, geometryRoughness);
    float neuralOpacity = NEURAL_OPACITY;
    if (neuralOpacity < 0.004) discard;
    diffuseColor.a *= neuralOpacity;`;
// The network's value is already multiplied by the opacity, and blending does that again. diffuseColor has the colours
// of the vertex and the instance. Ambient occlusion then asks for the albedo, since light bounces in bright crevices.
const TINTING_CODE = `
    vec3 neuralTint = diffuseColor.rgb / neuralOpacity;
    reflectedLight.directDiffuse *= neuralTint;
    reflectedLight.indirectDiffuse *= neuralTint;
    material.diffuseContribution = saturate(neuralTint * neuralAlbedo());`;
// A colour outside sRGB has a negative channel, for which three.js's transfer function is not defined.
const DISPLAYING_CODE = "outgoingLight = max(outgoingLight, 0.0);";
// Without USE_ENVMAP, three.js's own chunk adds only the light map.
const ENVIRONMENT_CODE = `
    ${Array.from({ length: LOBE_COUNT }, (_, k) => `reflectedLight.indirectDiffuse += NEURAL_FROM_ENVIRONMENT(${k});`).join("\n")}
    #undef USE_ENVMAP`;

/** Returns the Adler-32 checksum. The browser's own digests are missing on a page that is served by plain HTTP. */
function checksumOf(bytes) {
  let sum = 1;
  let sumOfSums = 0;
  for (let start = 0; start < bytes.length; start += ADLER.run) {
    const end = Math.min(start + ADLER.run, bytes.length);
    for (let index = start; index < end; index++) {
      sum += bytes[index];
      sumOfSums += sum;
    }
    sum %= ADLER.modulus;
    sumOfSums %= ADLER.modulus;
  }
  return sumOfSums * 2 ** 16 + sum;
}

/** Returns a texture for each layer of the model's KTX2 file, which is uncompressed RGBA8. */
async function loadLatents(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} cannot be loaded (${response.status}). It must be served beside the module.`);
  const buffer = await response.arrayBuffer();
  if (!new TextDecoder().decode(buffer.slice(0, 12)).includes(KTX2.mark)) throw new Error(`${url} is not a KTX2 file.`);
  if (checksumOf(new Uint8Array(buffer)) !== MODEL.texture.checksum) {
    throw new Error(`${url} holds another model's latents, or is cut short. Use the file that was exported with this module.`);
  }
  const view = new DataView(buffer);
  const read = (offset) => view.getUint32(offset, true);

  return Array.from({ length: read(KTX2.layers) }, (_, layer) => {
    const mipmaps = Array.from({ length: read(KTX2.levels) }, (_, level) => {
      const width = Math.max(read(KTX2.width) >> level, 1);
      const height = Math.max(read(KTX2.height) >> level, 1);
      const length = 4 * width * height;
      const start = read(KTX2.index + level * KTX2.entryLength) + layer * length;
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
function propertyOf({ key, uniform }) {
  if (/[^ -~]/.test(key)) return key; // GLSL has only ASCII, but JavaScript has every letter
  const name = uniform.replace(/^in_/, "");
  const isTaken = name in new THREE.MeshPhysicalMaterial() || ["repeat", "flipY", "member"].includes(name);
  return isTaken && name !== "roughness" ? uniform : name;
}

/** Returns a parameter's value as its uniform holds it. Throws if the model was not trained for it. */
function checked(range, value) {
  const { low, high } = range;
  const isColour = low.length === 3;
  let channels = [value];
  if (isColour && Array.isArray(value)) channels = value;
  else if (isColour && (value?.isColor || typeof value === "string" || Number.isInteger(value))) {
    channels = new THREE.Color(NaN, NaN, NaN).set(value).toArray(); // A colour that three.js cannot read stays NaN.
  }
  const isInside = (x, k) => {
    const slack = 1e-6 * Math.max(Math.abs(low[k]), Math.abs(high[k]));
    return typeof x === "number" && x >= low[k] - slack && x <= high[k] + slack;
  };
  if (channels.length !== low.length || !channels.every(isInside)) {
    const wanted = `${isColour ? "a colour" : "a number"} from ${low.join(", ")} to ${high.join(", ")}`;
    throw new RangeError(`${propertyOf(range)} must be ${wanted}, and is ${JSON.stringify(channels.length > 1 ? channels : value)}.`);
  }
  return isColour ? new THREE.Color(...channels) : value;
}

/** Puts code before one of three.js's chunks. */
function before(source, chunk, code) {
  const line = `#include <${chunk}>`;
  if (!source.includes(line)) throw new Error(`three.js r${THREE.REVISION} has no ${chunk}, which a neural material needs.`);
  return source.replace(line, () => `${code}\n${line}`);
}

/**
 * A MeshStandardMaterial that scatters light by the network. `color`, `map` and the colours of vertices and instances
 * tint it, and it adds these properties:
 *
 *   repeat   a Vector2: how often the texture repeats over the mesh's uv
 *   flipY    true if the mesh's v points up, and false if down. By default it is null, and each geometry is examined
 *   member   a collection's member, by one of the names in `members`
 *   and each of a family's parameters, a number or a THREE.Color. `ranges` has their names and limits.
 */
class NeuralMaterial extends THREE.MeshStandardMaterial {
  #uniforms = { neuralRepeat: { value: new THREE.Vector2(1, 1) }, member: { value: 0 } };
  #usersHook = () => {}; // what was assigned to onBeforeCompile

  constructor(latents = []) {
    super();
    this.name = MODEL.name;
    this.transparent = MODEL.isCutOut;
    this.side = MODEL.hasBack ? THREE.DoubleSide : THREE.FrontSide;
    this.flipY = null;
    this.members = [...MODEL.members];
    this.ranges = {};
    this.#useLatents(latents);
    MODEL.ranges.forEach((range) => this.#addParameter(range));
  }

  get repeat() { return this.#uniforms.neuralRepeat.value; }

  set repeat(value) {
    const counts = typeof value === "number" ? [value, value] : Array.from(value ?? []);
    if (counts.length !== 2 || !counts.every(Number.isFinite)) throw new TypeError("repeat must be a Vector2, two numbers or one.");
    this.repeat.fromArray(counts);
  }

  get member() { return this.members[this.#uniforms.member.value]; }

  set member(name) {
    if (!this.members.includes(name)) throw new Error(`There is no member "${name}". The members are: ${this.members.join(", ") || "none"}.`);
    this.#uniforms.member.value = this.members.indexOf(name);
  }

  #useLatents(latents) {
    this.latents = latents;
    latents.forEach((value, index) => { this.#uniforms[`latents${index}`] = { value }; });
  }

  #addParameter(range) {
    const isColour = range.initial.length === 3;
    const uniform = { value: isColour ? new THREE.Color(...range.initial) : range.initial[0] };
    const set = (value) => { uniform.value = isColour ? uniform.value.copy(checked(range, value)) : checked(range, value); };
    this.#uniforms[range.uniform] = uniform;
    this.ranges[propertyOf(range)] = isColour ? { low: range.low, high: range.high } : { low: range.low[0], high: range.high[0] };
    Object.defineProperty(this, propertyOf(range), { get: () => uniform.value, set, enumerable: true, configurable: true });
  }

  /** three.js would only warn of a wrong name, and would set a colour without its setter's check. */
  setValues(values = {}) {
    const own = [...Object.keys(this.ranges ?? {}), "member", "repeat", "flipY"];
    for (const [name, value] of Object.entries(values)) {
      const isOwn = own.includes(name);
      if (!isOwn && (!(name in this) || REPLACED.includes(name))) {
        const parameters = [...Object.keys(this.ranges), ...(this.members.length ? ["member"] : [])];
        throw new Error(`This material has no parameter "${name}". Its parameters are: ${parameters.join(", ") || "none"}.`);
      }
      if (isOwn && value !== undefined) this[name] = value;
      else super.setValues({ [name]: value });
    }
  }

  copy(source) {
    super.copy(source);
    this.#useLatents(source.latents);
    this.repeat.copy(source.repeat);
    this.#uniforms.member.value = source.#uniforms.member.value;
    this.flipY = source.flipY;
    for (const { uniform } of MODEL.ranges) {
      const { value } = source.#uniforms[uniform];
      this.#uniforms[uniform].value = value.isColor ? value.clone() : value;
    }
    return this;
  }

  // Meshes may share the material, and differ in these. three.js keeps a program for each combination.
  onBeforeRender(renderer, scene, camera, geometry) {
    const wanted = {
      [MODULE_KEY]: true, // also if the user has replaced customProgramCacheKey
      NEURAL_FLIP_Y: Boolean(this.flipY ?? hasVUp(geometry)),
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

  // A user's hook runs after the network is put in. It may call the hook that it replaced.
  get onBeforeCompile() {
    const usersHook = this.#usersHook;
    return (shader, renderer) => {
      if (!shader.vertexShader.includes(VERTEX_DECLARATIONS)) this.#addNetwork(shader);
      usersHook.call(this, shader, renderer);
    };
  }

  set onBeforeCompile(hook) { this.#usersHook = hook; }

  customProgramCacheKey() { return MODULE_KEY + this.#usersHook; }

  #addNetwork(shader) {
    Object.assign(shader.uniforms, this.#uniforms);
    shader.vertexShader = before(shader.vertexShader, "common", VERTEX_DECLARATIONS);
    shader.vertexShader = before(shader.vertexShader, "begin_vertex", VERTEX_CODE);

    let fragment = before(shader.fragmentShader, "shadowmap_pars_fragment", MODEL.shader + MODEL.lighting);
    fragment = before(fragment, "lights_fragment_begin", PREPARING_CODE);
    fragment = before(fragment, "lights_fragment_maps", ENVIRONMENT_CODE);
    fragment = before(fragment, "aomap_fragment", TINTING_CODE);
    shader.fragmentShader = before(fragment, "opaque_fragment", DISPLAYING_CODE);
  }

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
