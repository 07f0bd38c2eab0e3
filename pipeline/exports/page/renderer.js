// WebGL2: compiling the shaders, keeping the textures, and adding passes to the picture.
const TABLE_WIDTH = 2048; // as in shapes.glsl
const POOL_WIDTH = 4096; // as in standard.glsl
const LARGEST_HALF_FLOAT = 65000;
const WHOLE_SCREEN = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID >> 1, 0.25, 0.5) * 4.0 - 1.0; }`;

const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

class Renderer {
  uniforms = { two: [2] }; // lists of numbers, by their names in the shaders
  passes = 0;
  #textures = {}; // by the same names
  #spare = null; // the texture that the next pass writes
  #fence = null;

  constructor(canvas) {
    this.gl = canvas.getContext("webgl2", { antialias: false, alpha: false, depth: false, preserveDrawingBuffer: true });
    if (!this.gl) throw new Error("it needs WebGL2, which this browser lacks or has switched off");
    if (!this.gl.getExtension("EXT_color_buffer_float")) throw new Error("this device cannot draw in floating point");
    this.framebuffer = this.gl.createFramebuffer();
  }

  /** Where the browser can compile on another thread, the page stays alive meanwhile. */
  async compiled(fragmentSource) {
    const { gl } = this;
    const parallel = gl.getExtension("KHR_parallel_shader_compile");
    const program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, WHOLE_SCREEN], [gl.FRAGMENT_SHADER, fragmentSource]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    do await pause(30);
    while (parallel && !gl.getProgramParameter(program, parallel.COMPLETION_STATUS_KHR));
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = gl.getAttachedShaders(program).map((shader) => gl.getShaderInfoLog(shader));
      throw new Error([gl.getProgramInfoLog(program), ...logs].join(" ").trim());
    }
    const count = gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS);
    const uniforms = Array.from({ length: count }, (_, index) => gl.getActiveUniform(program, index));
    return { program, uniforms: uniforms.map(({ name, type }) => ({ name, type, place: gl.getUniformLocation(program, name) })) };
  }

  /** Binds a new texture, in place of any of this name. */
  #replace(name, { minify = "NEAREST", magnify = minify, wrapS = "CLAMP_TO_EDGE", wrapT = wrapS } = {}) {
    const { gl } = this;
    gl.deleteTexture(this.#textures[name] ?? null);
    this.#textures[name] = gl.createTexture();
    gl.bindTexture(gl.TEXTURE_2D, this.#textures[name]);
    const settings = { TEXTURE_MIN_FILTER: minify, TEXTURE_MAG_FILTER: magnify, TEXTURE_WRAP_S: wrapS, TEXTURE_WRAP_T: wrapT };
    for (const [key, value] of Object.entries(settings)) gl.texParameteri(gl.TEXTURE_2D, gl[key], gl[value]);
  }

  /** Stores numbers for the shaders' `entry`, four at each index. */
  #setTable(name, numbers) {
    const { gl } = this;
    const rows = Math.max(Math.ceil(numbers.length / (4 * TABLE_WIDTH)), 1);
    const padded = new Float32Array(4 * TABLE_WIDTH * rows);
    padded.set(numbers);
    this.#replace(name);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, TABLE_WIDTH, rows, 0, gl.RGBA, gl.FLOAT, padded);
  }

  async setLatents({ sizes, wrap, count, bytes }) {
    const { gl } = this;
    if (Math.max(...sizes[0]) > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("its texture is too large for this device");
    const text = atob(bytes);
    const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    const texels = new Uint8Array(await new Response(stream).arrayBuffer());
    const wrapS = { repeat: "REPEAT", mirror: "MIRRORED_REPEAT", clamp: "CLAMP_TO_EDGE" }[wrap];
    for (let index = 0, start = 0; index < count; index++) {
      this.#replace(`latents${index}`, { minify: "LINEAR_MIPMAP_LINEAR", magnify: "LINEAR", wrapS });
      sizes.forEach(([width, height], level) => {
        gl.texImage2D(gl.TEXTURE_2D, level, gl.RGBA8, width, height, 0, gl.RGBA, gl.UNSIGNED_BYTE, texels, start);
        start += 4 * width * height;
      });
    }
  }

  /** Half floats are the widest that every device filters, so a map with a sun is scaled into their range. */
  setEnvironment(map) {
    const { gl } = this;
    const scale = Math.max(map.rgb.reduce((a, b) => Math.max(a, b)) / LARGEST_HALF_FLOAT, 1);
    this.#replace("environment", { minify: "LINEAR", wrapS: "REPEAT", wrapT: "CLAMP_TO_EDGE" });
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB16F, map.width, map.height, 0, gl.RGB, gl.FLOAT, map.rgb.map((x) => x / scale));
    this.uniforms.environment_scale = [scale];
    const { cells, probabilities } = samplingTables(map);
    this.#setTable("cells", cells);
    this.#setTable("cell_probabilities", probabilities);
  }

  /** With no corners, the shape is the sphere. */
  setShape(corners) {
    const nodes = corners.length ? treeOf(corners) : [];
    this.#setTable("corners", corners);
    this.#setTable("nodes", nodes);
    this.uniforms.node_count = [nodes.length / 8];
  }

  /** Returns an image's RGBA bytes. A 2D canvas would multiply them by their alpha. */
  texelsOf(bitmap) {
    const { gl } = this;
    const texels = new Uint8Array(4 * bitmap.width * bitmap.height);
    this.#replace("image");
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, bitmap);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, this.#textures.image, 0);
    gl.readPixels(0, 0, bitmap.width, bitmap.height, gl.RGBA, gl.UNSIGNED_BYTE, texels);
    return texels;
  }

  /** A device has few samplers, so all of an asset's images and latents share one texture. */
  setAsset({ materials, table, pool }) {
    const { gl } = this;
    const rowsOf = ({ data }) => data.length / (4 * POOL_WIDTH);
    const rows = pool.reduce((sum, block) => sum + rowsOf(block), 1);
    if (rows > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("its textures are too large for this device");
    this.#setTable("triangle_materials", materials);
    this.#setTable("materials", table);
    this.#replace("pool");
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA8, POOL_WIDTH, rows);
    for (const block of pool) gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, block.row, POOL_WIDTH, rowsOf(block), gl.RGBA, gl.UNSIGNED_BYTE, block.data);
  }

  setSize(width, height) {
    const { gl } = this;
    if (this.#spare && gl.canvas.width === width && gl.canvas.height === height) return;
    Object.assign(gl.canvas, { width, height });
    this.uniforms.size = [width, height];
    this.passes = 0;
    gl.viewport(0, 0, width, height);
    for (let turn = 0; turn < 2; turn++) {
      this.#swapMeans();
      this.#replace("earlier_mean");
      gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA32F, width, height);
    }
  }

  #swapMeans() {
    [this.#textures.earlier_mean, this.#spare] = [this.#spare, this.#textures.earlier_mean];
  }

  #draw({ program, uniforms }) {
    const { gl } = this;
    gl.useProgram(program);
    let unit = 0;
    for (const { name, type, place } of uniforms) {
      if (type === gl.SAMPLER_2D) {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, this.#textures[name]);
        gl.uniform1i(place, unit++);
      } else {
        const values = this.uniforms[name];
        gl[`uniform${values.length}${type === gl.INT ? "i" : "f"}v`](place, values); // such as uniform3fv
      }
    }
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  /** Adds this many passes, and shows their mean. */
  advance(tracer, display, passes) {
    const { gl } = this;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    for (let pass = 0; pass < passes; pass++) {
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, this.#spare, 0);
      this.uniforms.earlier_passes = [this.passes++];
      this.#draw(tracer);
      this.#swapMeans();
    }
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    this.#draw(display);
    gl.deleteSync(this.#fence);
    this.#fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
  }

  /** Tells whether the device is still drawing. Work that is queued behind it would delay the next drag. */
  get isBusy() {
    return Boolean(this.#fence) && this.gl.getSyncParameter(this.#fence, this.gl.SYNC_STATUS) !== this.gl.SIGNALED;
  }
}
