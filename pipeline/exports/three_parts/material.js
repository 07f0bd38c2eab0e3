// The material, which is the same for the plugin and for an exported module, and for every renderer.
const WRAPS = { repeat: THREE.RepeatWrapping, mirror: THREE.MirroredRepeatWrapping, clamp: THREE.ClampToEdgeWrapping };
const REPLACED = ["roughness", "roughnessMap", "metalness", "metalnessMap"]; // by the network
const ADDED = ["repeat", "flipY", "texCoord", "mapTints", "member"]; // to MeshStandardMaterial's properties, for a user to set
const RESERVED = [...ADDED, "members", "ranges", "network", "latents", "settings", "lights", "lighting"];

/** Returns what a material needs of a network: its facts, and its program as a shader. */
function withShader(network) {
  const { name, ranges, members, hasBack, isCutOut } = network;
  return { name, ranges, members, hasBack, isCutOut, shader: shaderOf(network) };
}

/** Returns a texture of RGBA8 latents, given its levels { width, height, data }. */
function latentTexture(mipmaps, wrap) {
  const { data, width, height } = mipmaps[0];
  const filters = { minFilter: THREE.LinearMipmapLinearFilter, magFilter: THREE.LinearFilter };
  const texture = new THREE.DataTexture(data, width, height);
  return Object.assign(texture, filters, { mipmaps, wrapS: WRAPS[wrap], wrapT: WRAPS[wrap], needsUpdate: true });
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

const isFlipped = (material, geometry) => Boolean(material.flipY ?? hasVUp(geometry));
const hasTangents = (material, geometry) => geometry.hasAttribute("tangent") && !material.flatShading;
const uvNameOf = ({ texCoord }) => (texCoord ? `uv${texCoord}` : "uv");

/** Returns the property of a family's parameter. It keeps the prefix in_ if three.js has a use for the bare name. */
function propertyOf({ key, uniform }) {
  if (/[^ -~]/.test(key)) return key; // GLSL has only ASCII, but JavaScript has every letter
  const name = uniform.replace(/^in_/, "");
  const isTaken = name in new THREE.MeshPhysicalMaterial() || RESERVED.includes(name);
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

/**
 * A MeshStandardMaterial that scatters light by the network. `color`, `map` and the colours of vertices and instances
 * tint it, and it adds these properties:
 *
 *   repeat    a Vector2: how often the texture repeats over the mesh's uv
 *   flipY     true if the mesh's v points up, and false if down. By default it is null, and each geometry is examined
 *   texCoord  which of the mesh's sets of uv it reads, from 0 to 3
 *   mapTints  false if `map` gives only its alpha
 *   member    a collection's member, by one of the names in `members`
 *   and each of a family's parameters, a number or a THREE.Color. `ranges` has their names and limits.
 */
class NeuralMaterial extends THREE.MeshStandardMaterial {
  #repeat = new THREE.Vector2(1, 1);
  #texCoord = 0;
  #usersHook = () => {}; // what was assigned to onBeforeCompile

  constructor(network, latents) {
    super();
    this.name = String(network.name);
    this.transparent = Boolean(network.isCutOut);
    this.side = network.hasBack ? THREE.DoubleSide : THREE.FrontSide;
    this.flipY = null;
    this.mapTints = true;
    this.network = network;
    this.latents = latents;
    this.members = [...network.members];
    this.ranges = {};
    this.settings = [...network.ranges.map((range) => this.#addParameter(range)), { value: 0 }]; // The last is the member.
  }

  get repeat() { return this.#repeat; }

  set repeat(value) {
    const counts = typeof value === "number" ? [value, value] : Array.from(value ?? []);
    if (counts.length !== 2 || !counts.every(Number.isFinite)) throw new TypeError("repeat must be a Vector2, two numbers or one.");
    this.repeat.fromArray(counts);
  }

  get texCoord() { return this.#texCoord; }

  set texCoord(set) {
    if (!isIndex(set, 4)) throw new RangeError("texCoord must be 0, 1, 2 or 3.");
    this.needsUpdate = set !== this.#texCoord;
    this.#texCoord = set;
  }

  get member() { return this.members[this.settings.at(-1).value]; }

  set member(name) {
    if (!this.members.includes(name)) throw new Error(`There is no member "${name}". The members are: ${this.members.join(", ") || "none"}.`);
    this.settings.at(-1).value = this.members.indexOf(name);
  }

  /** Gives a family's parameter its property, and returns its uniform. */
  #addParameter(range) {
    const isColour = range.initial.length === 3;
    const uniform = { value: isColour ? new THREE.Color(...range.initial) : range.initial[0] };
    const set = (value) => { uniform.value = isColour ? uniform.value.copy(checked(range, value)) : checked(range, value); };
    this.ranges[propertyOf(range)] = isColour ? { low: range.low, high: range.high } : { low: range.low[0], high: range.high[0] };
    Object.defineProperty(this, propertyOf(range), { get: () => uniform.value, set, enumerable: true, configurable: true });
    return uniform;
  }

  /** three.js would only warn of a wrong name, and would set a colour without its setter's check. */
  setValues(values = {}) {
    const own = [...Object.keys(this.ranges ?? {}), ...ADDED];
    for (const [name, value] of Object.entries(values)) {
      const isOwn = own.includes(name);
      if (!isOwn && (!(name in this) || REPLACED.includes(name))) {
        const parameters = [...Object.keys(this.ranges), ...(this.members.length ? ["member"] : [])];
        throw new Error(`This material has no parameter "${name}". Its parameters are: ${parameters.join(", ") || "none"}.`);
      }
      if (!isOwn) super.setValues({ [name]: value });
      else if (value !== undefined) this[name] = value;
    }
  }

  clone() { return new this.constructor(this.network, this.latents).copy(this); }

  /** The network is not copied, so another kind of material gives only what a MeshStandardMaterial has. */
  copy(source) {
    super.copy(source);
    if (source.network !== this.network) return this;
    this.setValues({ repeat: source.repeat, flipY: source.flipY, texCoord: source.texCoord, mapTints: source.mapTints });
    source.settings.forEach(({ value }, index) => { this.settings[index].value = value.isColor ? value.clone() : value; });
    return this;
  }

  // Only WebGLRenderer calls this and the next. NODE_METHODS are for WebGPURenderer.
  onBeforeRender(renderer, scene, camera, geometry) { defineForGeometry(this, geometry); }

  // A user's hook runs after the network is put in. It may call the hook that it replaced.
  get onBeforeCompile() {
    const usersHook = this.#usersHook;
    return (program, renderer) => {
      addToProgram(program, this);
      usersHook.call(this, program, renderer);
    };
  }

  set onBeforeCompile(hook) { this.#usersHook = hook; }

  customProgramCacheKey() { return `${this.network.shader.key} ${this.texCoord} ${this.mapTints} ${this.#usersHook}`; }

  dispose() {
    this.latents.forEach((texture) => texture.dispose());
    super.dispose();
  }
}

Object.assign(NeuralMaterial.prototype, NODE_METHODS);
