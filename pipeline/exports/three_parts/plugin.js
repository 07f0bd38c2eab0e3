// The plugin for GLTFLoader.
// What a network never replaces of its stand-in, and what it leaves if the material's `keeps` names it.
const KEPT = {
  always: ["name", "userData", "side", "emissive", "emissiveIntensity", "emissiveMap", "aoMap", "aoMapIntensity"],
  alpha: ["map", "opacity", "alphaTest", "transparent", "depthWrite"],
  normal: ["normalMap", "normalScale"],
};

/** Makes each of an asset's networks a NeuralMaterial. Materials that have none are left to three.js. */
export class NeuralMaterials {
  name = EXTENSION;
  #networks = new Map(); // a promise of each, by its index. Materials that share a network share its shader and latents.

  constructor(parser) { this.parser = parser; }

  loadMaterial(index) {
    const { json } = this.parser;
    const { name = `number ${index}`, extensions } = json.materials[index];
    const use = extensions?.[EXTENSION];
    if (!use) return null;
    const obstacle = obstacleTo(json, use.network);
    if (obstacle) {
      console.warn(`The material ${name} is drawn by its stand-in: ${obstacle}.`);
      return null;
    }
    return this.#material(index, use).catch((cause) => {
      throw new Error(`The material ${name} cannot be loaded: ${cause.message}`, { cause });
    });
  }

  async #network(index) {
    const [network] = await Promise.all([
      readNetwork(this.parser.json, index, (view) => this.parser.getDependency("bufferView", view)),
      allowNodes(),
    ]);
    return { network: withShader(network), latents: network.levels.map((levels) => latentTexture(levels, network.latents.wrap)) };
  }

  async #material(index, use) {
    if (!this.#networks.has(use.network)) this.#networks.set(use.network, this.#network(use.network));
    const [standIn, { network, latents }] = await Promise.all([this.parser.loadMaterial(index), this.#networks.get(use.network)]);

    const material = new NeuralMaterial(network, latents);
    const kept = [KEPT.always, ...["alpha", "normal"].filter((part) => use.keeps?.includes(part)).map((part) => KEPT[part])];
    for (const key of kept.flat()) material[key] = standIn[key] ?? material[key];
    material.transparent ||= Boolean(network.isCutOut);
    material.mapTints = !material.map;

    material.setValues({ flipY: false, texCoord: use.texCoord, member: use.settings?.member });
    for (const range of network.ranges) {
      const numbers = settingOf(use, range);
      material[propertyOf(range)] = numbers.length === 1 ? numbers[0] : numbers;
    }
    this.parser.associations.set(material, { materials: index });
    return material;
  }
}
