"use strict";
const byId = (id) => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const canvas = byId("view");
const dot = byId("lamp");
const notice = byId("notice");
const MAX_PIXELS = 1e6;
const SKY_SAMPLES = 4;
// The lamp is a point on the unit disc, seen from the camera: its rim is a little behind the shape.
const view = { azimuth: 0.4, elevation: 0.6, distance: 4.2, lamp: [-0.3, 0.3] };
const uniforms = { exposure: [1], least_level: [0], shape: [0], member: [0], sky_samples: [SKY_SAMPLES] };
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
let draw = () => {}; // until the shader is compiled
let isPending = false; // whether a frame has been asked for

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function redraw() {
  dot.style.left = `${50 + 45 * view.lamp[0]}%`;
  dot.style.top = `${50 - 45 * view.lamp[1]}%`;
  if (!isPending) requestAnimationFrame(() => { isPending = false; draw(); });
  isPending = true;
}

function addList(name, choices, uniform) {
  const label = add(byId("controls"), "label");
  add(label, "span", { textContent: name });
  const list = add(label, "select", { name: uniform });
  for (const textContent of choices) add(list, "option", { textContent });
  list.oninput = () => { uniforms[uniform] = [list.selectedIndex]; redraw(); };
}

// `use` takes the slider's position, from 0 to 1, and returns the number to show.
function addSlider(name, position, use) {
  const label = add(byId("controls"), "label");
  add(label, "span", { textContent: name });
  const shown = add(label, "span");
  const slider = add(label, "input", { type: "range", name, min: 0, max: 1, step: 0.01, value: position });
  slider.oninput = () => {
    slider.ariaValueText = shown.textContent = Number(use(slider.valueAsNumber).toPrecision(3));
    redraw();
  };
  slider.oninput();
}

// A slider for a number of the model, or one for each channel of a colour.
function addRange({ key, low, high, is_logarithmic, uniform, initial }) {
  uniforms[uniform] = [...initial];
  low.forEach((from, channel) => {
    const to = high[channel];
    const name = low.length > 1 ? `${key} ${"RGB"[channel]}` : key;
    const scale = is_logarithmic ? Math.log : (x) => x;
    const position = (scale(initial[channel]) - scale(from)) / (scale(to) - scale(from));
    addSlider(name, position, (x) => {
      uniforms[uniform][channel] = is_logarithmic ? from * (to / from) ** x : from + (to - from) * x;
      return uniforms[uniform][channel];
    });
  });
}

function addControls() {
  document.title = byId("name").textContent = settings.name;
  for (const [name, figure] of Object.entries(settings.figures)) {
    add(byId("figures"), "dt", { textContent: name });
    add(byId("figures"), "dd", { textContent: figure });
  }
  addList("Shape", ["Sphere", "Plane", "Ring"], "shape");
  if (settings.members) addList("Member", settings.members, "member");
  addSlider("Exposure", 0.5, (x) => (uniforms.exposure[0] = 2 ** (8 * x - 4)));
  if (settings.texture) {
    const coarsest = settings.texture.sizes.length - 1;
    addSlider("Finest MIP level", 0, (x) => (uniforms.least_level[0] = x * coarsest));
  }
  settings.ranges.forEach(addRange);
}

function orbit(right, up) {
  view.azimuth -= 3 * right;
  view.elevation = clamp(view.elevation - 3 * up, -1.5, 1.5);
}

function zoom(factor) {
  view.distance = clamp(view.distance * factor, 1.1, 20);
}

function moveLamp(right, up) {
  const [x, y] = [view.lamp[0] + right / 0.45, view.lamp[1] + up / 0.45];
  view.lamp = [x, y].map((part) => part / Math.max(Math.hypot(x, y), 1));
}

// `move` takes fractions of the picture's width and height.
function makeDraggable(element, move) {
  const pointers = new Map();
  const spread = () => { const [a, b] = pointers.values(); return Math.hypot(a.x - b.x, a.y - b.y) + 1; };
  element.onpointerdown = (event) => { element.setPointerCapture(event.pointerId); pointers.set(event.pointerId, event); };
  element.onpointerup = element.onpointercancel = (event) => pointers.delete(event.pointerId);
  element.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const isPinch = pointers.size > 1;
    const spreadBefore = isPinch ? spread() : 0;
    pointers.set(event.pointerId, event);
    if (isPinch) zoom(spreadBefore / spread());
    else move((event.x - last.x) / canvas.clientWidth, (last.y - event.y) / canvas.clientHeight);
    redraw();
  };
  element.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = { "+": 0.9, "=": 0.9, "-": 1.1 }[event.key];
    if (!(step || factor) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (step) move(0.04 * step[0], 0.04 * step[1]); else zoom(factor);
    event.preventDefault();
    redraw();
  };
}

// Set the eye's position and the lamp's direction, in the world.
function aim() {
  const { azimuth, elevation, distance } = view;
  const [x, y] = view.lamp;
  const { sin, cos } = Math;
  const back = [sin(azimuth) * cos(elevation), sin(elevation), cos(azimuth) * cos(elevation)];
  const right = [cos(azimuth), 0, -sin(azimuth)];
  const up = [-sin(azimuth) * sin(elevation), cos(elevation), -cos(azimuth) * sin(elevation)];
  const radius = Math.hypot(x, y) + 1e-9;
  const angle = 2.4 * radius; // between the lamp and the eye
  uniforms.eye = back.map((part) => distance * part);
  uniforms.lamp = back.map((part, i) => cos(angle) * part + (sin(angle) * (x * right[i] + y * up[i])) / radius);
}

function link(gl) {
  const program = gl.createProgram();
  const triangle = "#version 300 es\nvoid main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID >> 1, 0.25, 0.5) * 4.0 - 1.0; }";
  for (const [kind, source] of [[gl.VERTEX_SHADER, triangle], [gl.FRAGMENT_SHADER, settings.shader]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
  return program;
}

async function upload(gl, { sizes, wrap, count, bytes }) {
  if (Math.max(...sizes[0]) > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("its texture is too large for this device");
  const text = atob(bytes);
  const packed = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const texels = new Uint8Array(await new Response(stream).arrayBuffer());
  const mode = { repeat: gl.REPEAT, mirror: gl.MIRRORED_REPEAT, clamp: gl.CLAMP_TO_EDGE }[wrap];
  for (let unit = 0, start = 0; unit < count; unit++) {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    sizes.forEach(([width, height], level) => {
      gl.texImage2D(gl.TEXTURE_2D, level, gl.RGBA8, width, height, 0, gl.RGBA, gl.UNSIGNED_BYTE, texels, start);
      start += 4 * width * height;
    });
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR_MIPMAP_LINEAR);
    for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, axis, mode);
    uniforms[`latents${unit}`] = [unit];
  }
}

function setUniforms(gl, program) {
  for (let i = 0; i < gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS); i++) {
    const { name, type } = gl.getActiveUniform(program, i);
    const values = uniforms[name];
    const isWhole = type === gl.INT || type === gl.SAMPLER_2D;
    const setter = `uniform${values.length}${isWhole ? "i" : "f"}v`; // such as uniform3fv
    gl[setter](gl.getUniformLocation(program, name), values);
  }
}

async function start() {
  const gl = canvas.getContext("webgl2", { antialias: false, alpha: false, preserveDrawingBuffer: true });
  if (!gl) throw new Error("it needs WebGL2, which this browser lacks or has switched off");
  const program = link(gl);
  if (settings.texture) await upload(gl, settings.texture);
  draw = () => {
    const scale = Math.min(devicePixelRatio, Math.sqrt(MAX_PIXELS / (canvas.clientWidth * canvas.clientHeight)));
    canvas.width = Math.ceil(scale * canvas.clientWidth);
    canvas.height = Math.ceil(scale * canvas.clientHeight);
    uniforms.size = [canvas.width, canvas.height];
    aim();
    setUniforms(gl, program);
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    notice.hidden = true;
  };
  redraw();
}

function fail(error) {
  draw = () => {};
  Object.assign(notice, { hidden: false, textContent: `This material cannot be shown: ${error.message}.` });
  dot.hidden = true;
}

addControls();
makeDraggable(canvas, orbit);
makeDraggable(dot, moveLamp);
canvas.addEventListener("wheel", (event) => { event.preventDefault(); zoom(1.1 ** Math.sign(event.deltaY)); redraw(); }, { passive: false });
canvas.addEventListener("webglcontextlost", () => fail(new Error("the graphics device was reset; reload the page")));
new ResizeObserver(redraw).observe(canvas);
setTimeout(() => start().catch(fail), 30); // after the notice has been painted
