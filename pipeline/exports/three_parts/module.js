// The one material of a module that to=three writes.
const MODEL = /*MODEL*/ null;

const KTX2 = { mark: "KTX 20", width: 20, height: 24, layers: 32, levels: 40, index: 80, entryLength: 24 }; // in bytes
const ADLER = { modulus: 65521, run: 2048 }; // Sums over so many bytes stay within 32 bits.

let modelsNetwork = null; // until it is first loaded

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
    return latentTexture(mipmaps, MODEL.texture.wrap);
  });
}

/**
 * Returns the material, with these properties set.
 * `latentsUrl` says where the latents are, if they are not beside this module.
 */
export async function loadMaterial({ latentsUrl, ...properties } = {}) {
  const loading = MODEL.texture ? loadLatents(latentsUrl ?? new URL(MODEL.texture.file, import.meta.url)) : [];
  const [latents] = await Promise.all([loading, allowNodes()]);
  modelsNetwork ??= withShader({
    ...MODEL,
    weights: new Float32Array(Uint8Array.from(atob(MODEL.weights), (letter) => letter.charCodeAt(0)).buffer),
    textureCount: latents.length,
  });
  const material = new NeuralMaterial(modelsNetwork, latents);
  material.setValues(properties);
  return material;
}
