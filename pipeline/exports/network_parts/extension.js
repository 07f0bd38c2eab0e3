// Reading a network from a glTF file's extension, which docs/gltf.md defines. It trusts nothing in the file.
const EXTENSION = "NEURAL_materials_network";
const EXTENSION_VERSION = 1;
const LIMITS = { weights: 2 ** 19, programBytes: 2 ** 26, latentBytes: 2 ** 30, side: 2 ** 14, channels: 64, lobes: 64 };

/** Returns why a browser cannot run a material's network, if it is sound but past this reader. Its stand-in then stays. */
function obstacleTo(gltf, index) {
  const { version, networks } = gltf.extensions?.[EXTENSION] ?? {};
  if (version > EXTENSION_VERSION) return `it has version ${version} of ${EXTENSION}, and this reads ${EXTENSION_VERSION}`;
  const weights = gltf.bufferViews?.[networks?.[index]?.weights]?.byteLength / 4;
  return weights > LIMITS.weights ? `its ${weights.toLocaleString("en")} weights are too many for a shader` : "";
}

/** Returns the bytes of a zlib stream, which may be no more than `limit`. */
async function inflated(packed, limit) {
  const pieces = [];
  let length = 0;
  const write = (piece) => {
    length += piece.length;
    if (length > limit) throw new RangeError();
    pieces.push(piece);
  };
  await new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate")).pipeTo(new WritableStream({ write }))
    .catch(() => expect(false, "its compressed data is cut short, changed or too long"));
  return new Uint8Array(await new Blob(pieces).arrayBuffer());
}

/** Returns, for each four channels of the latents, the MIP levels { width, height, data } of an RGBA texture. */
async function unpackedLatents({ width, height, channels, firstLevel, wrap }, packed) {
  const isSound = [width, height].every((side) => isIndex(side - 1, LIMITS.side)) && isIndex(channels / 4 - 1, LIMITS.channels / 4);
  const levelCount = 32 - Math.clz32(Math.max(width, height));
  expect(isSound && isIndex(firstLevel, levelCount), "its latents have an impossible size");
  expect(["repeat", "mirror", "clamp"].includes(wrap), "its latents have an unknown wrap");
  const sizes = listOf(levelCount, (level) => [Math.max(width >> level, 1), Math.max(height >> level, 1)]).slice(firstLevel);
  const length = channels * sizes.reduce((sum, [columns, rows]) => sum + columns * rows, 0);
  const differences = await inflated(packed, Math.min(length, LIMITS.latentBytes));
  expect(differences.length === length, "its latents are cut short");

  const textures = listOf(channels / 4, () => sizes.map(([width, height]) => ({ width, height, data: new Uint8Array(4 * width * height) })));
  let next = 0;
  sizes.forEach(([columns, rows], level) => {
    for (let channel = 0; channel < channels; channel++) {
      const { data } = textures[channel >> 2][level];
      for (let row = 0, place = channel % 4; row < rows; row++) {
        for (let column = 0, byte = 0; column < columns; column++, place += 4) data[place] = byte += differences[next++];
      }
    }
  });
  return textures;
}

function isRange({ key, uniform, low, high, initial } = {}) {
  const isBound = (x) => Array.isArray(x) && x.length === low.length && x.every(Number.isFinite);
  return typeof key === "string" && /^in_\w+$/.test(uniform) && [1, 3].includes(low?.length) && [low, high, initial].every(isBound);
}

/** Returns a network: its entry's facts, with `program`, `weights` and `levels`. `view(index)` gives a buffer view's bytes. */
async function readNetwork(gltf, index, view) {
  const entry = isIndex(index) && gltf.extensions?.[EXTENSION]?.networks?.[index];
  expect(entry, "a material names one that is not there");
  const bytesOf = (place) => {
    expect(isIndex(place, gltf.bufferViews?.length ?? 0), "it names a buffer view that is not there");
    return view(place);
  };
  const { ranges, members, lobeCount, latents } = entry;
  expect(Array.isArray(ranges) && ranges.every(isRange), "a parameter's range is not one");
  expect(Array.isArray(members) && members.every((name) => typeof name === "string"), "its members have no names");
  expect(isIndex(lobeCount - 1, LIMITS.lobes) && Number.isInteger(lobeCount), "it has an impossible number of lobes");

  const program = JSON.parse(new TextDecoder().decode(await inflated(await bytesOf(entry.program), LIMITS.programBytes)));
  const weights = await bytesOf(entry.weights);
  const levels = latents ? await unpackedLatents(latents, await bytesOf(latents.bufferView)) : [];
  return { ...entry, program, weights: new Float32Array(weights, 0, weights.byteLength >> 2), levels, textureCount: levels.length };
}

/** Returns what a material's extension gives a family's parameter, or else its initial value, as a list of numbers. */
function settingOf(use, { key, initial }) {
  return [use.settings?.[key.replaceAll(".", "_")] ?? initial].flat();
}
