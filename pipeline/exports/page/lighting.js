// Environment maps, and the tables from which light.glsl draws directions. A map is { width, height, rgb }.
const CELLS = { columns: 256, rows: 128, listed: 65536 }; // as in light.glsl
const MAX_MAP_WIDTH = 2048; // which every device takes. A wider file is averaged down
const MAX_HDR_PIXELS = 2 ** 27;

// Each has a centre (azimuth from +z towards +x, and elevation) and half a width and height, in radians.
const SOFT_BOXES = [
  { centre: [0.3, 1.15], halfSize: [0.5, 0.28], colour: [3.0, 3.0, 3.0] }, // above
  { centre: [1.35, 0.3], halfSize: [0.13, 0.5], colour: [3.6, 4.0, 4.6] }, // a cool strip on the right
  { centre: [-2.2, 0.35], halfSize: [0.16, 0.45], colour: [4.6, 4.0, 3.3] }, // a warm one behind, on the left
  { centre: [0.1, 0.2], halfSize: [0.9, 0.3], colour: [0.25, 0.25, 0.25] }, // a faint one behind the camera
];

const directionAt = (azimuth, elevation) =>
  [Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation), Math.cos(azimuth) * Math.cos(elevation)];

function smoothstep(from, to, x) {
  const t = clamp((x - from) / (to - from), 0, 1);
  return t * t * (3 - 2 * t);
}

/** Returns a grey room with soft boxes. Its floor is tiled, so that reflection and refraction have a pattern to show. */
function studio() {
  const [width, height] = [1024, 512];
  const boxes = SOFT_BOXES.map((box) => {
    const axis = directionAt(...box.centre);
    const right = normalized(cross([0, 1, 0], axis));
    return { ...box, axis, right, up: cross(axis, right) };
  });

  function room([x, y, z]) {
    const wall = 0.05 + 0.2 * smoothstep(-0.1, 0.9, y);
    if (y >= 0) return wall;
    const tiles = clamp(25 * y * y * Math.sin((8 * x) / y) * Math.sin((8 * z) / y), -1, 1);
    return wall + smoothstep(0, 0.6, -y) * (0.14 + 0.07 * tiles);
  }

  const rgb = new Float32Array(3 * width * height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const u = ((pixel % width) + 0.5) / width;
    const v = (Math.floor(pixel / width) + 0.5) / height;
    const w = directionAt(Math.PI * (1 - 2 * u), Math.PI * (0.5 - v));
    rgb.fill(room(w), 3 * pixel, 3 * pixel + 3);
    for (const { axis, right, up, halfSize, colour } of boxes) {
      const depth = dot(w, axis);
      const within = (side, half) => smoothstep(half + 0.03, half - 0.03, Math.abs(dot(w, side)) / depth);
      const coverage = depth > 0 ? within(right, halfSize[0]) * within(up, halfSize[1]) : 0;
      for (let channel = 0; channel < 3; channel++) rgb[3 * pixel + channel] += coverage * colour[channel];
    }
  }
  return { width, height, rgb };
}

/** Yields each row of a Radiance file's pixels, as bytes of red, green, blue and a shared exponent. */
function* hdrRows(bytes, width, height) {
  const row = new Uint8Array(4 * width);
  let position = 0;
  const next = () => {
    if (position >= bytes.length) throw new Error("it is cut short");
    return bytes[position++];
  };
  for (let y = 0; y < height; y++) {
    const [first, second, high, low] = bytes.subarray(position, position + 4);
    const hasRuns = first === 2 && second === 2 && 256 * high + low === width;
    if (!hasRuns) {
      yield row.map(next);
      continue;
    }
    position += 4;
    for (let channel = 0; channel < 4; channel++) {
      for (let x = 0; x < width;) {
        const code = next(); // over 128 it repeats one byte, and otherwise it counts the bytes that follow
        const repeated = code > 128 ? next() : null;
        for (let left = code > 128 ? code - 128 : code; left > 0; left--) row[4 * x++ + channel] = repeated ?? next();
      }
    }
    yield row;
  }
}

function readHdr(buffer) {
  const start = new TextDecoder("latin1").decode(buffer.slice(0, 2 ** 16));
  const header = start.match(/^#\?[^]*?\n\r?\n-Y (\d+) \+X (\d+)\r?\n/);
  if (!header || header[0].includes("xyze")) throw new Error("it is not a Radiance file of RGB with its top row first");
  const [fileHeight, fileWidth] = header.slice(1).map(Number);
  if (!(fileWidth * fileHeight > 0 && fileWidth * fileHeight <= MAX_HDR_PIXELS)) throw new Error("it is empty, or larger than 16,384 × 8,192");

  const step = Math.ceil(Math.max(fileWidth, fileHeight) / MAX_MAP_WIDTH);
  const [width, height] = [fileWidth, fileHeight].map((side) => Math.ceil(side / step));
  const rgb = new Float32Array(3 * width * height);
  const blockSide = (block, side) => Math.min(step, side - block * step);
  const factors = Array.from({ length: 256 }, (_, exponent) => 2 ** (exponent - 136));
  let y = 0;
  for (const row of hdrRows(new Uint8Array(buffer, header[0].length), fileWidth, fileHeight)) {
    const blockRow = Math.floor(y++ / step);
    for (let x = 0; x < fileWidth; x++) {
      const column = Math.floor(x / step);
      const factor = factors[row[4 * x + 3]] / (blockSide(column, fileWidth) * blockSide(blockRow, fileHeight));
      for (let channel = 0; channel < 3; channel++) rgb[3 * (blockRow * width + column) + channel] += factor * row[4 * x + channel];
    }
  }
  return { width, height, rgb };
}

/** Returns the power of each cell: the sum of its pixels, or its nearest pixel if the map is the coarser. */
function cellPowers({ width, height, rgb }) {
  const powers = new Float64Array(CELLS.columns * CELLS.rows);
  const columns = Math.max(width, CELLS.columns);
  const rows = Math.max(height, CELLS.rows);
  for (let row = 0; row < rows; row++) {
    const v = (row + 0.5) / rows;
    const sine = Math.sin(Math.PI * v);
    for (let column = 0; column < columns; column++) {
      const u = (column + 0.5) / columns;
      const first = 3 * (Math.floor(v * height) * width + Math.floor(u * width));
      const cell = Math.floor(v * CELLS.rows) * CELLS.columns + Math.floor(u * CELLS.columns);
      powers[cell] += sine * (rgb[first] + rgb[first + 1] + rgb[first + 2] + 1e-9);
    }
  }
  return powers;
}

/** Returns a list in which each cell appears in proportion to its power, and each cell's exact part of that list. */
function samplingTables(map) {
  const powers = cellPowers(map);
  const perEntry = powers.reduce((a, b) => a + b) / CELLS.listed;
  const cells = new Float32Array(4 * CELLS.listed);
  const probabilities = new Float32Array(4 * powers.length);
  let passed = 0;
  let entry = 0;
  powers.forEach((power, cell) => {
    for (passed += power; (entry + 0.5) * perEntry < passed; entry++) {
      cells.set([cell % CELLS.columns, Math.floor(cell / CELLS.columns)], 4 * entry);
      probabilities[4 * cell] += 1 / CELLS.listed;
    }
  });
  return { cells, probabilities };
}
