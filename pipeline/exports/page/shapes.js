// Meshes, and the tree in which shapes.glsl finds their triangles.
// A mesh is a flat list of corners, three to a triangle. A corner is its position, u, its normal and v.
const CORNER_LENGTH = 8;
const TRIANGLE_LENGTH = 3 * CORNER_LENGTH;
const BOX_MARGIN = 1e-5; // so that a flat box is not missed through rounding

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const scaled = (a, factor) => a.map((x) => x * factor);
const normalized = (a) => scaled(a, 1 / (Math.hypot(...a) || 1));
/** Returns the sum of the vectors, each times its weight. */
const combined = (vectors, weights) => [0, 1, 2].map((axis) => vectors.reduce((sum, w, k) => sum + weights[k] * w[axis], 0));

/** Returns a grid over the unit square of uv. `surface(u, v)` gives a position and a normal. */
function patch(columns, rows, surface) {
  const corners = [];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      for (const [right, down] of [[0, 0], [0, 1], [1, 1], [0, 0], [1, 1], [1, 0]]) {
        const u = (column + right) / columns;
        const v = (row + down) / rows;
        const [position, normal] = surface(u, v);
        corners.push(...position, u, ...normal, v);
      }
    }
  }
  return corners;
}

function ring() {
  const [radius, tube] = [0.7, 0.3];
  return [0, 1].flatMap((half) => patch(48, 40, (u, v) => {
    const around = Math.PI * (u + half - 0.5);
    const across = Math.PI * (1 - 2 * v);
    const outwards = [Math.sin(around), 0, Math.cos(around)];
    const normal = combined([outwards, [0, 1, 0]], [Math.cos(across), Math.sin(across)]);
    return [combined([outwards, normal], [radius, tube]), normal];
  }));
}

/** Returns an upright square that faces this way. Light that is refracted must leave again, so then it is a slab. */
function plane(normal, isSlab) {
  const [halfSide, halfThickness] = [0.8, isSlab ? 0.1 : 0];
  const right = normalized(cross([0, 1, 0], normal));
  const x = scaled(right, halfSide);
  const y = scaled(cross(normal, right), halfSide);
  const z = scaled(normal, halfThickness);
  const face = (centre, alongU, up) =>
    patch(1, 1, (u, v) => [combined([centre, alongU, up], [1, 2 * u - 1, 1 - 2 * v]), normalized(cross(alongU, up))]);
  if (!isSlab) return face(z, x, y);
  return [[z, x, y], [x, y, z], [y, z, x]].flatMap(([centre, alongU, up]) =>
    [...face(centre, alongU, up), ...face(scaled(centre, -1), scaled(alongU, -1), up)]);
}

/** Returns the nodes of a bounding volume hierarchy, in the order and the form that shapes.glsl describes. */
function treeOf(corners) {
  const order = Uint32Array.from({ length: corners.length / TRIANGLE_LENGTH }, (_, triangle) => triangle);
  const nodes = new Float32Array(8 * (2 * order.length - 1));
  const coordinate = (triangle, corner, axis) => corners[triangle * TRIANGLE_LENGTH + corner * CORNER_LENGTH + axis];
  const centre = (triangle, axis) => (coordinate(triangle, 0, axis) + coordinate(triangle, 1, axis) + coordinate(triangle, 2, axis)) / 3;

  function boxOf(triangles) {
    const low = [Infinity, Infinity, Infinity];
    const high = [-Infinity, -Infinity, -Infinity];
    for (const triangle of triangles) {
      for (let corner = 0; corner < 3; corner++) {
        for (let axis = 0; axis < 3; axis++) {
          low[axis] = Math.min(low[axis], coordinate(triangle, corner, axis) - BOX_MARGIN);
          high[axis] = Math.max(high[axis], coordinate(triangle, corner, axis) + BOX_MARGIN);
        }
      }
    }
    return { low, high };
  }

  // Moves the triangles in the lower half of the box's longest side to the front, and returns their count.
  function partition(triangles, { low, high }) {
    const sides = combined([high, low], [1, -1]);
    const axis = sides.indexOf(Math.max(...sides));
    let count = 0;
    triangles.forEach((triangle, index) => {
      if (centre(triangle, axis) >= low[axis] + sides[axis] / 2) return;
      triangles[index] = triangles[count];
      triangles[count++] = triangle;
    });
    return count % triangles.length || triangles.length >> 1; // if one half is empty, any even division will do
  }

  // A subtree of n triangles has 2n - 1 nodes.
  const pending = [{ node: 0, triangles: order }];
  while (pending.length) {
    const { node, triangles } = pending.pop();
    const box = boxOf(triangles);
    const isLeaf = triangles.length === 1;
    nodes.set([...box.low, node + 2 * triangles.length - 1, ...box.high, isLeaf ? triangles[0] : -1], 8 * node);
    if (isLeaf) continue;
    const count = partition(triangles, box);
    pending.push({ node: node + 1, triangles: triangles.subarray(0, count) });
    pending.push({ node: node + 2 * count, triangles: triangles.subarray(count) });
  }
  return nodes;
}
