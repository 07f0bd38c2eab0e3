// Printing a network's program, which docs/gltf.md defines, as GLSL that `inWgsl` can also translate.
// A program is data from a file. So all text comes from this printer, and only checked numbers come from the program.
const MAX_PRINTED_NUMBERS = 2 ** 22;
const SELECT = "#define neuralSelect(ifFalse, ifTrue, condition) ((condition) ? (ifTrue) : (ifFalse))";

// For each op of one result: its type, those of its operands, and its spelling.
const infix = (result, type, sign) => [result, [type, type], (a, b) => `${a} ${sign} ${b}`];
const OPS = new Map([
  ...Object.entries({ add: "+", sub: "-", mul: "*", truediv: "/" }).map(([op, sign]) => [op, infix("float", "float", sign)]),
  ...Object.entries({ lt: "<", le: "<=", gt: ">", ge: ">=" }).map(([op, sign]) => [op, infix("bool", "float", sign)]),
  ...["abs", "sqrt", "log", "exp", "sin", "cos", "tanh", "floor"].map((op) => [op, ["float", ["float"], (x) => `${op}(${x})`]]),
  ["and_", infix("bool", "bool", "&&")],
  ["or_", infix("bool", "bool", "||")],
  ["not_", ["bool", ["bool"], (x) => `!${x}`]],
  ["neg", ["float", ["float"], (x) => `-${x}`]],
  ["relu", ["float", ["float"], (x) => `max(${x}, 0.0)`]],
  ["select", ["float", ["bool", "float", "float"], (condition, a, b) => `neuralSelect(${b}, ${a}, ${condition})`]],
]);

const listOf = (length, item) => Array.from({ length }, (_, index) => item(index));
const isIndex = (x, count = 2 ** 31) => Number.isInteger(x) && x >= 0 && x < count;
const vectorsFor = (count) => Math.ceil(count / 4);
const componentsOf = (name, length) => (length === 1 ? [name] : listOf(length, (k) => `${name}.${"xyzw"[k]}`));
/** Returns four of these texts as a vector, with zeros past their end. */
const fourOf = (texts, index) => `vec4(${listOf(4, (k) => texts[4 * index + k] ?? "0.0").join(", ")})`;

function expect(isSo, what) {
  if (!isSo) throw new Error(`a network is damaged: ${what}`);
}

function literal(number) {
  expect(typeof number === "number" && Number.isFinite(Math.fround(number)), "it has a number that is not finite");
  const text = Math.abs(number) < 1e-37 ? "0.0" : number.toExponential(8); // Compilers refuse what is nearly too small.
  return text.startsWith("-") ? `(${text})` : text;
}

/**
 * Prints the functions of one use of a network: "raster" or "path".
 *
 * The caller writes each function's head, in which wi, wo, uv, level, choice and square have those names. `settings`
 * maps the other arguments to their texts. `lookUp(index, st, level)` gives the text of a look-up in one RGBA texture.
 * What `prepare` gives is kept in the caller's array `vec4[hitLength] neuralHit`.
 */
class ProgramPrinter {
  #activations = new Map(); // the name and the source of each, by its name in the program
  #printedNumbers = 0;

  constructor(network, use, { prefix, settings, lookUp }) {
    Object.assign(this, { network, prefix, lookUp, functions: network.program?.[use] });
    expect(Array.isArray(this.functions?.prepare?.results), "it has no function `prepare`");
    this.hitLength = vectorsFor(this.functions.prepare.results.length);
    const plain = Object.entries({ wi: 3, wo: 3, uv: 2, level: 1, choice: 1, square: 2 });
    this.arguments = new Map([
      ...settings,
      ...plain.map(([name, length]) => [name, componentsOf(name, length)]),
      ["prepared", listOf(this.hitLength, (index) => componentsOf(`neuralHit[${index}]`, 4)).flat()],
    ]);
  }

  /** The source of the activations that the bodies call. It must come before them. */
  get activations() {
    return Array.from(this.#activations.values(), ({ source }) => source).join("\n");
  }

  /** Returns the body of `prepare`. */
  prepare() {
    const store = (results) => listOf(this.hitLength, (index) => `neuralHit[${index}] = ${fourOf(results, index)};`);
    return this.body("prepare", this.functions.prepare.results.length, store);
  }

  /** Returns the body of a function that has `count` results. `ending` gives its last lines, from their texts. */
  body(name, count, ending) {
    return this.#printed(this.functions[name], this.arguments, count, ending);
  }

  #printed(record, known, count, ending) {
    expect(Array.isArray(record?.steps) && record.results?.length === count, "a function is missing, or has other results");
    const lines = [];
    const values = []; // of each step: its type, and its text or the texts of its channels
    const read = (index, type) => {
      expect(isIndex(index, values.length) && values[index].type === type, `a step reads what is no earlier ${type}`);
      return values[index].text;
    };
    for (const step of record.steps) {
      expect(Array.isArray(step) && Array.isArray(step[1]), "a step has no operands");
      values.push(this.#step(step, `t${values.length}`, known, read, lines));
    }
    lines.push(...ending(record.results.map((index) => read(index, "float"))));
    return lines.join("\n    ");
  }

  #step([op, operands, detail], name, known, read, lines) {
    if (op === "constant") {
      return typeof detail === "boolean" ? { type: "bool", text: String(detail) } : { type: "float", text: literal(detail) };
    }
    if (op === "argument" || op === "channel") {
      const [texts, index] = op === "channel" ? [read(operands[0], "list"), detail] : [known.get(detail?.name), detail?.component];
      expect(texts && isIndex(index, texts.length), `a step reads an unknown ${op}`);
      return { type: "float", text: texts[index] };
    }
    if (OPS.has(op)) {
      const [type, types, spelled] = OPS.get(op);
      lines.push(`${type} ${name} = ${spelled(...types.map((its, index) => read(operands[index], its)))};`);
      return { type, text: name };
    }

    const inputs = operands.map((index) => read(index, "float"));
    let vectors;
    if (op === "layer" || op === "resumed") vectors = this.#layer(name, inputs, detail, op === "resumed", known, lines);
    else if (op === "row") vectors = this.#row(name, inputs, detail, lines);
    else if (op === "filtered") vectors = this.#filtered(inputs);
    expect(vectors, "it has an unknown op");
    vectors.forEach((text, index) => lines.push(`vec4 ${name}_${index} = ${text};`));
    return { type: "list", text: vectors.flatMap((_, index) => componentsOf(`${name}_${index}`, 4)) };
  }

  /** Returns the texts of a matrix, row by row. */
  #matrix({ offset, rows, columns } = {}) {
    const { weights } = this.network;
    const isInside = [offset, rows - 1, columns - 1].every((x) => isIndex(x)) && offset + rows * columns <= weights.length;
    expect(isInside, "a matrix lies outside the weights");
    this.#printedNumbers += rows * columns;
    expect(this.#printedNumbers <= MAX_PRINTED_NUMBERS, "it is too long for a shader");
    return listOf(rows, (row) => listOf(columns, (column) => literal(weights[offset + row * columns + column])));
  }

  /** Each vector of outputs is its bias, plus a 4×4 block of weights times each vector of inputs. */
  #layer(name, operands, detail, isResumed, known, lines) {
    const matrix = this.#matrix(detail);
    const lastRow = matrix.pop();
    expect(operands.length === matrix.length + (isResumed ? lastRow.length : 0), "a layer has other inputs than rows");
    const inputs = operands.slice(0, matrix.length);
    const bias = isResumed ? operands.slice(matrix.length) : lastRow;
    const blocks = vectorsFor(inputs.length);
    lines.push(...listOf(blocks, (block) => `vec4 ${name}_in${block} = ${fourOf(inputs, block)};`));

    return listOf(vectorsFor(bias.length), (index) => {
      const weightsOf = (block) => listOf(4, (row) => fourOf(matrix[4 * block + row] ?? [], index)).join(", ");
      const sum = [fourOf(bias, index), ...listOf(blocks, (block) => `mat4(${weightsOf(block)}) * ${name}_in${block}`)].join(" + ");
      if (!detail.activation) return sum;
      expect(known === this.arguments, "an activation has a layer");
      lines.push(`vec4 ${name}_sum${index} = ${sum};`);
      return `vec4(${componentsOf(`${name}_sum${index}`, 4).map((x) => `${this.#activation(detail.activation)}(${x})`).join(", ")})`;
    });
  }

  /** Returns the name of the function that applies an activation. */
  #activation(key) {
    if (!this.#activations.has(key)) {
      const name = `${this.prefix}Activation${this.#activations.size}`;
      const body = this.#printed(this.network.program.activations?.[key], new Map([["x", ["x"]]]), 1, ([y]) => [`return ${y};`]);
      this.#activations.set(key, { name, source: `float ${name}(float x) {\n    ${body}\n}` });
    }
    return this.#activations.get(key).name;
  }

  #row(name, [row], detail, lines) {
    expect(row, "a table has no row to read");
    const table = this.#matrix(detail);
    const type = `vec4[${table.length}]`;
    return listOf(vectorsFor(table[0].length), (index) => {
      lines.push(`${type} ${name}_rows${index} = ${type}(${table.map((entry) => fourOf(entry, index)).join(", ")});`);
      return `${name}_rows${index}[int(${row})]`;
    });
  }

  #filtered([level, s, t]) {
    expect(t && this.network.textureCount, "it reads latents, and has none");
    return listOf(this.network.textureCount, (index) => `255.0 * ${this.lookUp(index, `vec2(${s}, ${t})`, level)}`);
  }
}
