// The camera and the lamp, and the gestures that move them.
const DISTANCES = [1.1, 20];
const ZOOM_PER_PIXEL = 0.001; // of the wheel. A mouse's notch is about 100 pixels
const WHEEL_UNITS = [1, 33, 400]; // in pixels, by a wheel event's deltaMode: pixels, lines or pages
const PINCH_GAIN = 10; // A trackpad's pinch comes as small wheel events with the control key.
const KEY_STEP = 0.04; // of the picture's side
const LAMP_ANGLE = 2.2; // between the eye and a lamp at the picture's edge, in radians

class View {
  constructor() { this.reset(); }

  /** The lamp's place is in the picture, from -1 to 1, and turns with the camera. */
  reset() { Object.assign(this, { azimuth: 0, elevation: 0.35, distance: 4.2, lampPlace: [-0.32, 0.32] }); }

  orbit(right, up) {
    this.azimuth -= 3 * right;
    this.elevation = clamp(this.elevation - 3 * up, -1.5, 1.5);
  }

  zoom(factor) { this.distance = clamp(this.distance * factor, ...DISTANCES); }

  placeLamp(place) { this.lampPlace = place.map((x) => clamp(x, -1, 1)); }

  get back() { return directionAt(this.azimuth, this.elevation); }

  get eye() { return scaled(this.back, this.distance); }

  get lamp() {
    const right = normalized(cross([0, 1, 0], this.back));
    const sideways = normalized(combined([right, cross(this.back, right)], this.lampPlace));
    const angle = LAMP_ANGLE * Math.hypot(...this.lampPlace);
    return combined([this.back, sideways], [Math.cos(angle), Math.sin(angle)]);
  }
}

/** Lets pointers, the wheel and keys move a view. `picture` holds the canvas and the lamp's handle. */
function attachGestures(view, picture, handle, onChange) {
  const pointers = new Map(); // each one's latest place
  let grip = null; // while the lamp is dragged, its place less the pointer's

  function placeOf({ clientX, clientY }) {
    const { left, top, width, height } = picture.getBoundingClientRect();
    return { x: (2 * (clientX - left)) / width - 1, y: 1 - (2 * (clientY - top)) / height, clientX, clientY };
  }

  function spread() {
    const [a, b] = pointers.values();
    return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) + 1;
  }

  picture.onpointerdown = (event) => {
    const place = placeOf(event);
    event.target.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place);
    const isOnLamp = event.target === handle && pointers.size === 1;
    grip = isOnLamp ? [view.lampPlace[0] - place.x, view.lampPlace[1] - place.y] : null;
  };
  picture.onpointerup = picture.onpointercancel = (event) => pointers.delete(event.pointerId);
  picture.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const place = placeOf(event);
    const isPinch = pointers.size > 1;
    const spreadBefore = isPinch ? spread() : 0;
    pointers.set(event.pointerId, place);
    if (isPinch) view.zoom(spreadBefore / spread());
    else if (grip) view.placeLamp([place.x + grip[0], place.y + grip[1]]);
    else view.orbit((place.x - last.x) / 2, (place.y - last.y) / 2);
    onChange();
  };

  picture.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * WHEEL_UNITS[event.deltaMode] * (event.ctrlKey ? PINCH_GAIN : 1);
    view.zoom(Math.exp(ZOOM_PER_PIXEL * clamp(pixels, -200, 200)));
    onChange();
  }, { passive: false });

  picture.onkeydown = (event) => {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = { "+": 0.9, "=": 0.9, "-": 1.1 }[event.key];
    if (!(step || factor) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (factor) view.zoom(factor);
    else if (event.target === handle) view.placeLamp(view.lampPlace.map((x, axis) => x + 2 * KEY_STEP * step[axis]));
    else view.orbit(KEY_STEP * step[0], KEY_STEP * step[1]);
    event.preventDefault();
    onChange();
  };
}
