// Reading a .glb that to=gltf wrote, with each material on its own meshes: the tables and the pool of standard.glsl.
const OUR_GENERATOR = "Written by python -m pipeline.export.";
const MAX_IMAGE_SIDE = 2048; // A larger image is scaled down.
const SAMPLER = { wraps: [10497, 33648, 33071], nearest: 9728 }; // by OpenGL's numbers
const DRAWN_EXTENSIONS = ["emissive_strength", "ior", "specular", "transmission", "anisotropy", "clearcoat", "iridescence"]
  .map((name) => `KHR_materials_${name}`);

const isOurAsset = (gltf) => gltf.asset?.generator === OUR_GENERATOR || Boolean(gltf.extensions?.[EXTENSION]);
const uvSetOf = ({ texCoord = 0, extensions }) => extensions?.KHR_texture_transform?.texCoord ?? texCoord;

/** Returns a material's slots in the order of standard.glsl, each as a factor of four numbers and perhaps a texture. */
function slotsOf({ pbrMetallicRoughness: core = {}, extensions = {}, ...material }) {
  const [strength, , specular, transmission, anisotropy, coat, film] = DRAWN_EXTENSIONS.map((name) => extensions[name] ?? {});
  const everywhere = (x) => [x, x, x, x];
  const { scale = 1 } = material.normalTexture ?? {};
  return Object.entries({
    alpha: [core.baseColorFactor ?? everywhere(1), core.baseColorTexture], // and the base colour
    emission: [[...scaled(material.emissiveFactor ?? [0, 0, 0], strength.emissiveStrength ?? 1), 1], material.emissiveTexture],
    specularColour: [[...(specular.specularColorFactor ?? [1, 1, 1]), 1], specular.specularColorTexture],
    metalRough: [[1, core.roughnessFactor ?? 1, core.metallicFactor ?? 1, 1], core.metallicRoughnessTexture],
    normal: [[scale, scale, 1, 1], material.normalTexture],
    specular: [everywhere(specular.specularFactor ?? 1), specular.specularTexture],
    transmission: [everywhere(transmission.transmissionFactor ?? 0), transmission.transmissionTexture],
    anisotropy: [[1, 1, anisotropy.anisotropyStrength ?? 0, 1], anisotropy.anisotropyTexture],
    coat: [everywhere(coat.clearcoatFactor ?? 0), coat.clearcoatTexture],
    coatRoughness: [everywhere(coat.clearcoatRoughnessFactor ?? 0), coat.clearcoatRoughnessTexture],
    iridescence: [everywhere(film.iridescenceFactor ?? 0), film.iridescenceTexture],
    filmThickness: [everywhere(1), film.iridescenceThicknessTexture],
  }).map(([name, [factor, texture]]) => ({ name, factor, texture }));
}

class AssetReader {
  table = []; // the entries of all materials
  pool = []; // blocks { row, data } of RGBA texels
  networks = []; // each with the `rows` of the pool at which its latents start
  leftOut = new Set();
  #rows = 0;
  #found = new Map(); // a promise of each material, network and image

  constructor(buffer, renderer) {
    Object.assign(this, openGlb(buffer), { renderer });
  }

  #once(key, find) {
    if (!this.#found.has(key)) this.#found.set(key, find());
    return this.#found.get(key);
  }

  /** Lays texels end to end in the pool, and returns their first row. */
  #pooled(...pieces) {
    const length = pieces.reduce((sum, piece) => sum + piece.length, 0);
    const data = new Uint8Array(4 * POOL_WIDTH * Math.ceil(length / (4 * POOL_WIDTH)));
    pieces.reduce((start, piece) => (data.set(piece, start), start + piece.length), 0);
    this.pool.push({ row: this.#rows, data });
    this.#rows += data.length / (4 * POOL_WIDTH);
    return this.pool.at(-1).row;
  }

  async #image(index) {
    const plain = { premultiplyAlpha: "none", colorSpaceConversion: "none" };
    let bitmap = await createImageBitmap(new Blob([this.view(this.gltf.images[index].bufferView)]), plain);
    const [resizeWidth, resizeHeight] = [bitmap.width, bitmap.height].map((side) => Math.min(side, MAX_IMAGE_SIDE));
    bitmap = await createImageBitmap(bitmap, { ...plain, resizeWidth, resizeHeight, resizeQuality: "high" });
    return [this.#pooled(this.renderer.texelsOf(bitmap)), bitmap.width, bitmap.height];
  }

  /** Returns the last three entries of a slot. */
  async #texture(reference, uvSet) {
    const { source, sampler, extensions } = this.gltf.textures?.[reference?.index] ?? {};
    const image = source ?? extensions?.EXT_texture_webp?.source ?? extensions?.EXT_texture_avif?.source;
    if (!reference || image === undefined || uvSetOf(reference) !== uvSet) {
      if (reference) this.leftOut.add(image === undefined ? "KTX2 images" : "a material's second set of uv");
      return Array(12).fill(0);
    }
    const { wrapS, wrapT, magFilter } = this.gltf.samplers?.[sampler] ?? {};
    const [s, t] = [wrapS, wrapT].map((wrap) => Math.max(SAMPLER.wraps.indexOf(wrap), 0));
    const toUv = mapOf(reference.extensions?.KHR_texture_transform);
    const place = await this.#once(`image ${image}`, () => this.#image(image));
    return [...place, Number(magFilter !== SAMPLER.nearest), ...toUv.slice(0, 3), s, ...toUv.slice(3), t];
  }

  /** Returns a network's place in `networks`, or -1 if its stand-in must do. */
  async #network(index) {
    const obstacle = obstacleTo(this.gltf, index);
    if (obstacle) {
      this.leftOut.add(`a network (${obstacle})`);
      return -1;
    }
    const network = await readNetwork(this.gltf, index, this.view);
    const rows = network.levels.map((levels) => this.#pooled(...levels.map(({ data }) => data)));
    return this.networks.push({ ...network, rows }) - 1;
  }

  /** Adds a material to the table. Returns its first entry there, and the set of uv that it reads. */
  async #material(material = {}) {
    const use = material.extensions?.[EXTENSION];
    const place = use ? await this.#once(`network ${use.network}`, () => this.#network(use.network)) : -1;
    const network = this.networks[place];
    const isUsed = (name) => !network || name === "emission" || Boolean(use.keeps?.includes(name));
    const slots = slotsOf(material).map((slot) => (isUsed(slot.name) ? slot : { factor: slot.factor }));
    const uvSet = network?.textureCount ? use.texCoord ?? 0 : uvSetOf(slots.find(({ texture }) => texture)?.texture ?? {});
    for (const name of network ? [] : Object.keys(material.extensions ?? {})) {
      if (![...DRAWN_EXTENSIONS, EXTENSION].includes(name)) this.leftOut.add(name);
    }

    const [refraction, anisotropy, film, volume] = ["ior", "anisotropy", "iridescence", "volume"]
      .map((name) => material.extensions?.[`KHR_materials_${name}`]);
    const isSolid = network ? network.refracts : volume?.thicknessFactor > 0; // Light must meet a solid's back to leave it.
    const cutoff = (isUsed("alpha") && { MASK: material.alphaCutoff ?? 0.5, BLEND: -1 }[material.alphaMode]) || 0;
    const entries = [place, refraction?.ior ?? 1.5, cutoff, anisotropy?.anisotropyRotation ?? 0];
    entries.push(film?.iridescenceIor ?? 1.3, film?.iridescenceThicknessMinimum ?? 100, film?.iridescenceThicknessMaximum ?? 400);
    entries.push(Number(!material.doubleSided && !isSolid));
    for (const { factor, texture } of slots) entries.push(...factor, ...await this.#texture(texture, uvSet));
    if (network) {
      const member = network.members.indexOf(use.settings?.member ?? network.members[0]);
      expect(member >= 0 || !network.members.length, "a material names a member that it lacks");
      for (const numbers of [...network.ranges.map((range) => settingOf(use, range)), [member]]) entries.push(...listOf(4, (k) => numbers[k] ?? 0));
    }
    const firstEntry = this.table.length / 4;
    this.table.push(...entries);
    return { firstEntry, uvSet };
  }

  /** Returns the scene's corners, and for each triangle the first entry of its material. */
  async triangles() {
    const { gltf, accessor } = this;
    const corners = [];
    const materials = [];
    for (const { primitive, columns } of primitivesOf(gltf, accessor)) {
      const { attributes, material } = primitive;
      const { firstEntry, uvSet } = await this.#once(`material ${material}`, () => this.#material(gltf.materials?.[material]));
      const uvs = { TEXCOORD_0: attributes[`TEXCOORD_${uvSet}`] };
      addPrimitive(corners, accessor, { ...primitive, attributes: { ...attributes, ...uvs } }, columns, SAME_UV);
      while (materials.length < corners.length / TRIANGLE_LENGTH) materials.push(firstEntry);
      if ("COLOR_0" in attributes) this.leftOut.add("the colours of vertices");
      if ("JOINTS_0" in attributes) this.leftOut.add("the poses of skins");
    }
    return { corners: fitIntoSphere(corners), materials };
  }
}

/** Returns an asset as a shape, with what the renderer needs for its materials, and a note for the user if it lacks anything. */
async function readAsset(buffer, renderer) {
  const reader = new AssetReader(buffer, renderer);
  const { corners, materials } = await reader.triangles();
  const { table, pool, networks, leftOut } = reader;
  const note = leftOut.size && `This page leaves out ${[...leftOut].join(", ")}.`;
  return { corners, asset: { materials, table, pool }, shader: materialsShader(networks), note };
}
