// Reading the triangles of a binary glTF file. Its animations, skins and morph targets are not used.
const MAX_TRIANGLES = 500_000;
const GLB = { mark: "glTF", firstChunk: 12, chunkHeader: 8 }; // in bytes
const MODES = { triangles: 4, strip: 5, fan: 6 };
const FLOAT = 5126;
const SAME_UV = [1, 0, 0, 0, 1, 0]; // A map of uv is the two rows of an affine matrix.
const COMPONENTS = {
  5120: { read: "getInt8", bytes: 1, largest: 127 },
  5121: { read: "getUint8", bytes: 1, largest: 255 },
  5122: { read: "getInt16", bytes: 2, largest: 32767 },
  5123: { read: "getUint16", bytes: 2, largest: 65535 },
  5125: { read: "getUint32", bytes: 4 },
  5126: { read: "getFloat32", bytes: 4 },
};

/** Returns the file's JSON, and two functions: one gives a buffer view's bytes, and one an accessor's count and reader. */
function openGlb(buffer) {
  const text = (start, length) => new TextDecoder().decode(buffer.slice(start, start + length));
  if (text(0, 4) !== GLB.mark) throw new Error("it is not a binary glTF file");
  const jsonLength = new DataView(buffer).getUint32(GLB.firstChunk, true);
  const gltf = JSON.parse(text(GLB.firstChunk + GLB.chunkHeader, jsonLength));
  const compression = gltf.extensionsRequired?.find((name) => /draco|meshopt/.test(name));
  if (compression) throw new Error(`it is compressed with ${compression}. Save it without compression`);
  const binaryStart = GLB.firstChunk + 2 * GLB.chunkHeader + jsonLength;

  function view(index) {
    const { buffer: which, byteOffset = 0, byteLength } = gltf.bufferViews[index] ?? {};
    if (which === undefined || gltf.buffers[which].uri) throw new Error("some of it is in another file");
    if (binaryStart + byteOffset + byteLength > buffer.byteLength) throw new Error("it is cut short");
    return buffer.slice(binaryStart + byteOffset, binaryStart + byteOffset + byteLength);
  }

  function accessor(index) {
    const { bufferView, byteOffset = 0, componentType, normalized: isFraction, count, type, sparse } = gltf.accessors[index];
    const source = gltf.bufferViews[bufferView];
    if (sparse || !source || gltf.buffers[source.buffer].uri) throw new Error("its vertices are sparse, or in another file");
    if (binaryStart + (source.byteOffset ?? 0) + source.byteLength > buffer.byteLength) throw new Error("it is cut short");
    const { read, bytes, largest } = COMPONENTS[componentType];
    const length = { SCALAR: 1, VEC2: 2, VEC3: 3, VEC4: 4 }[type];
    const stride = source.byteStride ?? length * bytes;
    const data = new DataView(buffer, binaryStart + (source.byteOffset ?? 0) + byteOffset);
    const decoded = (x) => (isFraction ? Math.max(x / largest, -1) : x);
    const at = (element) => Array.from({ length }, (_, k) => decoded(data[read](element * stride + k * bytes, true)));
    return { count, at };
  }
  return { gltf, view, accessor };
}

/** Returns a node's transform as four columns: three axes and a translation. */
function columnsOf({ matrix, translation = [0, 0, 0], rotation = [0, 0, 0, 1], scale = [1, 1, 1] }) {
  if (matrix) return [0, 4, 8, 12].map((first) => matrix.slice(first, first + 3));
  const turned = (w) => {
    const side = cross(rotation, w);
    return combined([w, side, cross(rotation, side)], [1, 2 * rotation[3], 2]);
  };
  return [turned([scale[0], 0, 0]), turned([0, scale[1], 0]), turned([0, 0, scale[2]]), translation];
}

/** Returns the transform that applies `inner` first. */
const composed = (outer, inner) => inner.map((column, k) => combined(outer, [...column, Number(k === 3)]));

/** Yields the transform of each instance of a node's mesh (EXT_mesh_gpu_instancing). Most nodes have just one. */
function* instancesOf(node, accessor) {
  const attributes = node.extensions?.EXT_mesh_gpu_instancing?.attributes ?? {};
  const parts = ["TRANSLATION", "ROTATION", "SCALE"].map((name) => (name in attributes ? accessor(attributes[name]) : null));
  for (let instance = 0; instance < (parts.find(Boolean)?.count ?? 1); instance++) {
    const [translation, rotation, scale] = parts.map((part) => part?.at(instance));
    yield columnsOf({ translation, rotation, scale });
  }
}

/** Yields each primitive of triangles under these nodes, with its transform to the world. */
function* primitivesUnder(gltf, accessor, indices, parent) {
  for (const node of indices.map((index) => gltf.nodes[index])) {
    const columns = composed(parent, columnsOf(node));
    for (const primitive of gltf.meshes?.[node.mesh]?.primitives ?? []) {
      if ((primitive.mode ?? MODES.triangles) < MODES.triangles) continue;
      for (const instance of instancesOf(node, accessor)) yield { primitive, columns: composed(columns, instance) };
    }
    yield* primitivesUnder(gltf, accessor, node.children ?? [], columns);
  }
}

const primitivesOf = (gltf, accessor) => primitivesUnder(gltf, accessor, gltf.scenes?.[gltf.scene ?? 0]?.nodes ?? [], columnsOf({}));

/** Yields each reference to a texture in a material, however deep in its extensions. */
function* texturesOf(part) {
  for (const [key, value] of Object.entries(part ?? {})) {
    if (key.endsWith("Texture")) yield value;
    else if (typeof value === "object") yield* texturesOf(value);
  }
}

/** Returns the map of uv that a KHR_texture_transform gives. */
function mapOf({ offset = [0, 0], rotation = 0, scale = [1, 1] } = {}) {
  const [cos, sin] = [Math.cos(rotation), Math.sin(rotation)];
  return [cos * scale[0], sin * scale[1], offset[0], -sin * scale[0], cos * scale[1], offset[1]];
}

/** Returns the map that restores uvs which are stored as integers. KHR_mesh_quantization keeps it in the material. */
function dequantization(gltf, { attributes, material }) {
  if ((gltf.accessors[attributes.TEXCOORD_0]?.componentType ?? FLOAT) === FLOAT) return SAME_UV;
  const own = gltf.materials?.[material];
  const textures = [...texturesOf(own?.pbrMetallicRoughness), ...texturesOf(own)]; // the base's come first
  const transforms = textures.map(({ texCoord, extensions }) => ({ texCoord, ...extensions?.KHR_texture_transform }));
  return mapOf(transforms.find(({ texCoord }) => !texCoord));
}

function addPrimitive(corners, accessor, { attributes, indices, mode = MODES.triangles }, columns, toUv) {
  const [positions, normals, uvs, order] = [attributes.POSITION, attributes.NORMAL, attributes.TEXCOORD_0, indices]
    .map((index) => (index === undefined ? null : accessor(index)));
  const { count } = order ?? positions;
  const triangles = mode === MODES.triangles ? Math.floor(count / 3) : count - 2;
  if (corners.length / TRIANGLE_LENGTH + triangles > MAX_TRIANGLES) {
    throw new Error(`it has more than ${MAX_TRIANGLES.toLocaleString("en")} triangles`);
  }

  // Normals go by the inverse transpose, which is the matrix of cofactors up to a factor.
  const [x, y, z] = columns;
  const handedness = Math.sign(dot(x, cross(y, z)));
  const cofactors = [cross(y, z), cross(z, x), cross(x, y)].map((column) => scaled(column, handedness));
  for (let k = 0; k < triangles; k++) {
    const places = {
      [MODES.triangles]: [3 * k, 3 * k + 1, 3 * k + 2],
      [MODES.strip]: [k, k + 1 + (k % 2), k + 2 - (k % 2)],
      [MODES.fan]: [k + 1, k + 2, 0],
    }[mode];
    const vertices = places.map((place) => (order ? order.at(place)[0] : place));
    const local = vertices.map(positions.at);
    const flat = cross(combined(local, [-1, 1, 0]), combined(local, [-1, 0, 1]));
    vertices.forEach((vertex, corner) => {
      const position = combined(columns, [...local[corner], 1]);
      const normal = normalized(combined(cofactors, normals?.at(vertex) ?? flat));
      const [u, v] = uvs?.at(vertex) ?? [NaN, NaN];
      corners.push(...position, dot(toUv, [u, v, 1]), ...normal, dot(toUv.slice(3), [u, v, 1]));
    });
  }
}

/** Moves and scales a mesh into the unit sphere. Where it has no uvs, the texture is projected from the front. */
function fitIntoSphere(corners) {
  const low = [Infinity, Infinity, Infinity];
  const high = [-Infinity, -Infinity, -Infinity];
  const eachCorner = (use) => { for (let first = 0; first < corners.length; first += CORNER_LENGTH) use(first, corners.slice(first, first + 3)); };
  eachCorner((_, position) => position.forEach((x, axis) => {
    low[axis] = Math.min(low[axis], x);
    high[axis] = Math.max(high[axis], x);
  }));
  const centred = (position) => combined([position, low, high], [1, -0.5, -0.5]);
  let radius = 0;
  eachCorner((_, position) => { radius = Math.max(radius, Math.hypot(...centred(position))); });
  if (!(radius > 0 && radius < Infinity)) throw new Error("it has no triangles, or their positions are not finite");

  const fitted = Float32Array.from(corners);
  eachCorner((first, position) => {
    const [x, y, z] = scaled(centred(position), 1 / radius);
    fitted.set([x, y, z], first);
    if (!Number.isNaN(fitted[first + 3])) return;
    fitted[first + 3] = (1 + x) / 2;
    fitted[first + 7] = (1 - y) / 2;
  });
  return fitted;
}

/** Returns the corners of the file's scene, and whether all of it has uvs. `ownMap` is the model's own map of uv. */
function readGlb(buffer, ownMap = SAME_UV) {
  const { gltf, accessor } = openGlb(buffer);
  const corners = [];
  let hasUvs = true;
  for (const { primitive, columns } of primitivesOf(gltf, accessor)) {
    // A fit of this very file has the map already.
    const toUv = dequantization(gltf, primitive);
    const isInModel = toUv.every((x, k) => Math.abs(x - ownMap[k]) <= 1e-5 * (1 + Math.abs(x)));
    addPrimitive(corners, accessor, primitive, columns, isInModel ? SAME_UV : toUv);
    hasUvs &&= "TEXCOORD_0" in primitive.attributes;
  }
  return { corners: fitIntoSphere(corners), hasUvs };
}
