// Reading the triangles of a binary glTF file. Its materials, animations and morph targets are not used.
const MAX_TRIANGLES = 500_000;
const GLB = { mark: "glTF", firstChunk: 12, chunkHeader: 8 }; // in bytes
const MODES = { triangles: 4, strip: 5, fan: 6 };
const COMPONENTS = {
  5120: { read: "getInt8", bytes: 1, largest: 127 },
  5121: { read: "getUint8", bytes: 1, largest: 255 },
  5122: { read: "getInt16", bytes: 2, largest: 32767 },
  5123: { read: "getUint16", bytes: 2, largest: 65535 },
  5125: { read: "getUint32", bytes: 4 },
  5126: { read: "getFloat32", bytes: 4 },
};

/** Returns the file's JSON, and a function that gives an accessor's count and a reader of its elements. */
function openGlb(buffer) {
  const text = (start, length) => new TextDecoder().decode(buffer.slice(start, start + length));
  if (text(0, 4) !== GLB.mark) throw new Error("it is not a binary glTF file");
  const jsonLength = new DataView(buffer).getUint32(GLB.firstChunk, true);
  const gltf = JSON.parse(text(GLB.firstChunk + GLB.chunkHeader, jsonLength));
  const compression = gltf.extensionsRequired?.find((name) => /draco|meshopt/.test(name));
  if (compression) throw new Error(`it is compressed with ${compression}. Save it without compression`);
  const binaryStart = GLB.firstChunk + 2 * GLB.chunkHeader + jsonLength;

  function accessor(index) {
    const { bufferView, byteOffset = 0, componentType, normalized: isFraction, count, type, sparse } = gltf.accessors[index];
    const source = gltf.bufferViews[bufferView];
    if (sparse || !source || gltf.buffers[source.buffer].uri) throw new Error("its vertices are sparse, or in another file");
    if (binaryStart + (source.byteOffset ?? 0) + source.byteLength > buffer.byteLength) throw new Error("it is cut short");
    const { read, bytes, largest } = COMPONENTS[componentType];
    const length = { SCALAR: 1, VEC2: 2, VEC3: 3 }[type];
    const stride = source.byteStride ?? length * bytes;
    const data = new DataView(buffer, binaryStart + (source.byteOffset ?? 0) + byteOffset);
    const at = (element) => Array.from({ length }, (_, k) => data[read](element * stride + k * bytes, true) / (isFraction ? largest : 1));
    return { count, at };
  }
  return { gltf, accessor };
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

/** Yields each primitive of triangles under these nodes, with its transform to the world. */
function* primitivesUnder(gltf, indices, parent) {
  for (const node of indices.map((index) => gltf.nodes[index])) {
    const columns = columnsOf(node).map((column, k) => combined(parent, [...column, Number(k === 3)]));
    for (const primitive of gltf.meshes?.[node.mesh]?.primitives ?? []) {
      if ((primitive.mode ?? MODES.triangles) >= MODES.triangles) yield { primitive, columns };
    }
    yield* primitivesUnder(gltf, node.children ?? [], columns);
  }
}

function addPrimitive(corners, accessor, { primitive: { attributes, indices, mode = MODES.triangles }, columns }) {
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
      corners.push(...position, u, ...normal, v);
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

/** Returns the corners of the file's scene, and whether all of it has uvs. */
function readGlb(buffer) {
  const { gltf, accessor } = openGlb(buffer);
  const roots = gltf.scenes?.[gltf.scene ?? 0]?.nodes ?? [];
  const corners = [];
  let hasUvs = true;
  for (const placed of primitivesUnder(gltf, roots, columnsOf({}))) {
    addPrimitive(corners, accessor, placed);
    hasUvs &&= "TEXCOORD_0" in placed.primitive.attributes;
  }
  return { corners: fitIntoSphere(corners), hasUvs };
}
