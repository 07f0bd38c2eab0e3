// Joining the panel, the view and the renderer.
const settings = JSON.parse(byId("settings").textContent);
const canvas = byId("view");
const view = new View();
const MAX_PIXELS = 1e6;
const MAX_PASSES = 2048; // after which the page rests
const MAX_PASSES_A_FRAME = 32;
const FRAME_TIME = 70; // in milliseconds, that the passes of one frame may take. A drag waits for them
const PLANE_LEAN = 2.1; // how much more the plane faces the eye than the lamp. At 1, the highlight would fill it

let renderer = null;
let programs = null; // until they are compiled, and after a failure
let assetTracer = null; // which takes the place of the first of those, while an asset shows its own materials
let isFrameRequested = false;
let hasChanged = false; // since the last frame
let passesAFrame = 1;
let frameStart = 0; // of the last one that drew, in milliseconds

function requestFrame() {
  if (programs && !isFrameRequested) requestAnimationFrame(frame);
  isFrameRequested ||= Boolean(programs);
}

/** Starts the picture again from one sample a pixel. */
function restart() {
  byId("lamp").style.left = `${50 + 50 * view.lampPlace[0]}%`;
  byId("lamp").style.top = `${50 - 50 * view.lampPlace[1]}%`;
  renderer.passes = 0;
  redisplay();
}

function redisplay() {
  hasChanged = true;
  requestFrame();
}

function frame() {
  isFrameRequested = false;
  if (!programs) return;
  if (renderer.isBusy) return requestFrame();
  Object.assign(byId("progress"), { max: MAX_PASSES, value: renderer.passes });
  byId("samples").textContent = renderer.passes;
  if (renderer.passes >= MAX_PASSES && !hasChanged) return;

  // A frame does as many passes as fit its time. Only a clock can tell, since a slow device also holds frames back.
  const now = performance.now();
  const affordable = Math.floor((passesAFrame * FRAME_TIME) / Math.max(now - frameStart, 1));
  passesAFrame = hasChanged ? 1 : clamp(affordable, 1, Math.min(passesAFrame + 1, MAX_PASSES_A_FRAME));
  frameStart = now;
  hasChanged = false;
  const scale = Math.min(devicePixelRatio, Math.sqrt(MAX_PIXELS / (canvas.clientWidth * canvas.clientHeight)));
  renderer.setSize(...[canvas.clientWidth, canvas.clientHeight].map((side) => Math.max(Math.ceil(scale * side), 1)));
  Object.assign(renderer.uniforms, { eye: view.eye, lamp: view.lamp });
  const [ownTracer, display] = programs;
  renderer.advance(assetTracer ?? ownTracer, display, Math.min(passesAFrame, MAX_PASSES - renderer.passes));
  requestFrame();
}

function setUniform(name, value, channel = 0) {
  (renderer.uniforms[name] ??= [])[channel] = value;
  restart();
}

function addModelControls() {
  if (settings.members.length) {
    addList("Member", settings.members.map((name, index) => [name, index]), (index) => {
      showFigures(settings.memberFigures[index]);
      setUniform("member", index);
    });
  }
  for (const { key, low, high, initial, is_logarithmic: isLogarithmic, uniform } of settings.ranges) {
    low.forEach((_, channel) => {
      const range = { low: low[channel], high: high[channel], initial: initial[channel], isLogarithmic };
      addSlider(low.length > 1 ? `${key} ${"RGB"[channel]}` : key, range, (value) => setUniform(uniform, value, channel));
    });
  }
  setUniform("least_level", 0);
  if (settings.texture?.sizes.length > 1) {
    const range = { low: 0, high: settings.texture.sizes.length - 1, initial: 0 };
    addSlider("Finest MIP level", range, (level) => setUniform("least_level", level));
  }
}

/** Returns the path tracer's source, around the functions of a material. */
const tracerOf = (...material) => [settings.shaders.scene, ...material, settings.shaders.path].join("\n");

function addSceneControls() {
  const ofOwnModel = [...byId("controls").children, byId("material"), byId("figures")];
  function show({ corners, asset, tracer = null }) {
    if (asset) renderer.setAsset(asset);
    renderer.setShape(corners);
    assetTracer = tracer;
    for (const element of ofOwnModel) element.hidden = Boolean(asset);
    restart();
  }

  const facing = normalized(combined([view.back, view.lamp], [PLANE_LEAN, 1]));
  const shapes = [["Sphere", []], ["Plane", plane(facing, settings.refracts)], ["Ring", ring()]];
  const addShape = addList("Shape", shapes.map(([name, corners]) => [name, { corners }]), show);
  const addMap = addList("Environment", [["Studio", studio()]], (map) => { renderer.setEnvironment(map); restart(); });
  addSlider("Lamp", { low: 0, high: 6, initial: 1.5 }, (irradiance) => setUniform("lamp_irradiance", irradiance));
  addSlider("Exposure", { low: 1 / 16, high: 16, initial: 1, isLogarithmic: true }, (exposure) => {
    renderer.uniforms.exposure = [exposure];
    redisplay();
  });
  byId("reset").onclick = () => { view.reset(); restart(); };

  /** Returns what the user should know of the file, if anything. */
  async function open(file) {
    if (/\.hdr$/i.test(file.name)) return addMap([file.name, readHdr(await file.arrayBuffer())]);
    if (!/\.glb$/i.test(file.name)) throw new Error("only .hdr and .glb files can");
    const buffer = await file.arrayBuffer();
    const { corners, hasUvs } = readGlb(buffer, settings.texture?.toUv);
    if (isOurAsset(openGlb(buffer).gltf)) {
      const { shader, note, ...shape } = await readAsset(buffer, renderer);
      const tracer = await renderer.compiled(tracerOf(settings.shaders.standard, shader));
      renderer.setAsset(shape.asset); // which throws if it is too large, before the list offers it
      addShape([`${file.name}, in this page's material`, { corners }], [file.name, { ...shape, tracer }]);
      return note;
    }
    addShape([file.name, { corners }]);
    return settings.texture && !hasUvs && `${file.name} lacks uvs, so the texture is projected from the front.`;
  }
  acceptFiles(async (files) => {
    const notes = [];
    for (const file of files) {
      announce(`Reading ${file.name}…`);
      notes.push(await open(file).catch((error) => `${file.name} cannot be used: ${error.message}.`));
    }
    announce(notes.filter(Boolean).join(" "));
  });
}

async function start() {
  renderer = new Renderer(canvas);
  const started = performance.now();
  const showProgress = () => announce(`Compiling the material… ${Math.floor((performance.now() - started) / 1000)} s`);
  const clock = setInterval(showProgress, 1000);
  showProgress();
  try {
    const compiling = Promise.all([tracerOf(settings.shaders.model), settings.shaders.display].map((source) => renderer.compiled(source)));
    addModelControls();
    addSceneControls();
    if (settings.texture) await renderer.setLatents(settings.texture);
    programs = await compiling;
  } finally {
    clearInterval(clock);
  }
  announce();
  byId("lamp").hidden = false;
  attachGestures(view, document.querySelector("main"), byId("lamp"), restart);
  new ResizeObserver(redisplay).observe(canvas);
  restart();
}

function fail(error) {
  programs = null;
  announce(`This material cannot be shown: ${error.message}.`);
  byId("lamp").hidden = byId("progress").hidden = true;
}

document.title = byId("name").textContent = settings.run;
byId("material").textContent = settings.material;
document.querySelector("aside").hidden = false;
showFigures(settings.figures);
allowDismissal();
canvas.addEventListener("webglcontextlost", () => fail(new Error("the graphics device was reset; reload the page")));
start().catch(fail);
