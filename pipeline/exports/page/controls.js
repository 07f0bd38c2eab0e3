// The side panel. With autocomplete off, a browser does not restore choices that the picture knows nothing of.
const TOUCH_SLOP = 8; // in pixels, that a finger moves before it counts as dragging
const byId = (id) => document.getElementById(id);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Shows a text over the picture, or with none, hides it. */
function announce(text = "") {
  byId("message").hidden = !text;
  byId("notice").textContent = text;
}

/** Lets a click, a tap or Escape hide the message. */
function allowDismissal() {
  byId("message").onpointerdown = (event) => event.stopPropagation(); // or it would start to orbit
  byId("message").onclick = () => announce();
  document.addEventListener("keydown", (event) => event.key === "Escape" && announce());
}

function showFigures(figures) {
  byId("figures").replaceChildren();
  for (const [name, figure] of Object.entries(figures)) {
    add(byId("figures"), "dt", { textContent: name });
    add(byId("figures"), "dd", { textContent: figure });
  }
}

/** Adds a list of [name, value] choices, and uses the first. Returns a function that adds more, and uses the last. */
function addList(name, choices, use) {
  const label = add(byId("controls"), "label");
  add(label, "span", { textContent: name });
  const list = add(label, "select", { name: name.toLowerCase(), autocomplete: "off" });
  const values = [];
  function offer([textContent, value]) {
    add(list, "option", { textContent });
    values.push(value);
  }
  choices.forEach(offer);
  list.oninput = () => use(values[list.selectedIndex]);
  list.oninput();
  return (...more) => {
    more.forEach(offer);
    list.selectedIndex = values.length - 1;
    list.oninput();
  };
}

/**
 * Calls `use` when a slider is moved. A browser moves one as soon as a finger lands on it, even to scroll the panel.
 * So a touch counts only once it is a tap or a sideways drag, and is undone if it scrolls.
 */
function onSlide(slider, use) {
  let touch = null; // where an undecided one began, and the value before it
  const accept = () => {
    touch = null;
    use();
  };
  const undo = () => { if (touch) slider.value = touch.value; };
  slider.onpointerdown = ({ pointerType, x, y }) => { touch = pointerType === "touch" ? { x, y, value: slider.value } : null; };
  slider.onpointermove = ({ x, y }) => {
    if (touch && Math.abs(x - touch.x) > Math.max(Math.abs(y - touch.y), TOUCH_SLOP)) accept();
  };
  slider.onpointerup = () => { if (touch) accept(); };
  slider.onpointercancel = undo;
  for (const end of ["touchend", "touchcancel"]) {
    slider.addEventListener(end, () => {
      undo();
      touch = null;
    });
  }
  slider.oninput = () => { if (!touch) use(); };
}

/** Adds a slider over a range, and uses its first value. */
function addSlider(name, { low, high, initial, isLogarithmic = false }, use) {
  const label = add(byId("controls"), "label");
  add(label, "span", { textContent: name });
  const shown = add(label, "span");
  const scale = isLogarithmic ? Math.log : (x) => x;
  const value = (scale(initial) - scale(low)) / (scale(high) - scale(low));
  const slider = add(label, "input", { type: "range", name, autocomplete: "off", min: 0, max: 1, step: 0.01, value });
  onSlide(slider, () => {
    const position = slider.valueAsNumber;
    const number = isLogarithmic ? low * (high / low) ** position : low + (high - low) * position;
    slider.ariaValueText = shown.textContent = Number(number.toPrecision(3));
    use(number);
  });
  slider.oninput();
}

/** Passes `use` each file that is dropped on the page, or chosen with the button. */
function acceptFiles(use) {
  const input = byId("file");
  byId("open").onclick = () => input.click();
  input.onchange = () => {
    use([...input.files]);
    input.value = "";
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    use([...event.dataTransfer.files]);
  };
}
