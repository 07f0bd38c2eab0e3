// The side panel. With autocomplete off, a browser does not restore choices that the picture knows nothing of.
const byId = (id) => document.getElementById(id);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

/** Shows a text over the picture, or with none, hides it. */
function announce(text = "") {
  Object.assign(byId("notice"), { hidden: !text, textContent: text });
}

function showFigures(figures) {
  byId("figures").replaceChildren();
  for (const [name, figure] of Object.entries(figures)) {
    add(byId("figures"), "dt", { textContent: name });
    add(byId("figures"), "dd", { textContent: figure });
  }
}

/** Adds a list of [name, value] choices, and uses the first. Returns a function that adds one more, and uses it. */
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
  return (choice) => {
    offer(choice);
    list.selectedIndex = values.length - 1;
    list.oninput();
  };
}

/** Adds a slider over a range, and uses its first value. */
function addSlider(name, { low, high, initial, isLogarithmic = false }, use) {
  const label = add(byId("controls"), "label");
  add(label, "span", { textContent: name });
  const shown = add(label, "span");
  const scale = isLogarithmic ? Math.log : (x) => x;
  const value = (scale(initial) - scale(low)) / (scale(high) - scale(low));
  const slider = add(label, "input", { type: "range", name, autocomplete: "off", min: 0, max: 1, step: 0.01, value });
  slider.oninput = () => {
    const position = slider.valueAsNumber;
    const number = isLogarithmic ? low * (high / low) ** position : low + (high - low) * position;
    slider.ariaValueText = shown.textContent = Number(number.toPrecision(3));
    use(number);
  };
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
