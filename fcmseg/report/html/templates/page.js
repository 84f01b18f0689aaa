"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

const data = JSON.parse(one("#data").textContent);
const area = data.width * data.height;
const stage = one("#stage");
const sliders = all(".slice input");
const switches = all("#switches input");

// From clear to tied. Lightness rises all the way, so the scale needs no colour vision.
const SCALE = [[12, 10, 40], [92, 22, 110], [190, 56, 82], [246, 140, 20], [252, 250, 170]];
// A class that is switched off lets the original show through, dimmed.
const VEIL = [12, 14, 18, 170];
const CLEAR = [0, 0, 0, 0];

// For each plane: the labels' low bytes, their high bytes and, in a fuzzy fit, the uncertainty.
let layers;
let plane = data.start;

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function loadPicture(url) {
  const picture = new Image();
  await new Promise((loaded) => Object.assign(picture, { onload: loaded, src: url }));
  return picture;
}

function currentLayers() {
  const size = layers.length / data.originals.length;
  const layer = (rank) => layers.subarray(plane * size, (plane + 1) * size).subarray(rank * area);
  const [low, high, uncertainty] = [0, 1, 2].map(layer);
  return { labelAt: (pixel) => low[pixel] | (high[pixel] << 8), uncertainty };
}

function scaleColour(share) {
  const position = share * (SCALE.length - 1);
  const stop = Math.min(Math.floor(position), SCALE.length - 2);
  return SCALE[stop].map((from, k) => from + (SCALE[stop + 1][k] - from) * (position - stop));
}

// One 32-bit word for each colour, in the byte order of a canvas.
function pack(colours) {
  const bytes = colours.flatMap(([red, green, blue, alpha = 255]) => [red, green, blue, alpha]);
  return new Uint32Array(Uint8ClampedArray.from(bytes).buffer);
}

function paint(canvas, colourAt) {
  const image = new ImageData(data.width, data.height);
  const words = new Uint32Array(image.data.buffer);
  for (let pixel = 0; pixel < area; pixel++) words[pixel] = colourAt(pixel);
  Object.assign(canvas, { width: data.width, height: data.height });
  const context = canvas.getContext("2d");
  context.putImageData(image, 0, 0);
  return context;
}

function isOnBorder(labelAt, pixel) {
  const differs = (other) => labelAt(other) !== 0 && labelAt(other) !== labelAt(pixel);
  const column = pixel % data.width;
  return (
    (column > 0 && differs(pixel - 1)) ||
    (column + 1 < data.width && differs(pixel + 1)) ||
    (pixel >= data.width && differs(pixel - data.width)) ||
    (pixel + data.width < area && differs(pixel + data.width))
  );
}

function drawOverlay() {
  const view = one("[name=view]:checked").value;
  const { labelAt, uncertainty } = currentLayers();
  const isOn = [false, ...switches.map((box) => box.checked)];
  const bordered = view === "borders";
  const fills = (data[view] ?? data.colours).map((colour) => (bordered ? CLEAR : colour));
  const byLabel = pack([CLEAR, ...fills.map((colour, k) => (isOn[k + 1] ? colour : VEIL))]);
  const [line] = pack([data.line]);
  const byStep = pack(Array.from({ length: data.steps + 1 }, (_, k) => scaleColour(k / data.steps)));
  const uncertain = view === "uncertainty";
  paint(one("#overlay"), (pixel) => {
    const label = labelAt(pixel);
    if (bordered && label && isOnBorder(labelAt, pixel)) return line;
    return uncertain && isOn[label] ? byStep[uncertainty[pixel]] : byLabel[label];
  });
  one("#scale").hidden = !uncertain;
}

async function drawPlane() {
  const wanted = sliders.reduce((sum, slider, k) => sum * data.picks[k].length + +slider.value, 0);
  const request = (drawPlane.latest = Symbol());
  stage.ariaBusy = "true";
  const picture = await loadPicture(data.originals[wanted]);
  if (request !== drawPlane.latest) return;
  plane = wanted;
  all(".slice output").forEach((output, k) => (output.value = data.picks[k][sliders[k].value] + 1));
  const { labelAt } = currentLayers();
  const context = paint(one("#original"), (pixel) => (labelAt(pixel) ? 0xffffffff : 0));
  context.globalCompositeOperation = "source-in";
  context.drawImage(picture, 0, 0);
  drawOverlay();
  stage.ariaBusy = "false";
}

function applySwitches() {
  for (const element of all("[data-label]")) {
    element.classList.toggle("off", !switches[element.dataset.label - 1].checked);
  }
  drawOverlay();
}

function describePixel(event) {
  const box = stage.getBoundingClientRect();
  const index = (share, count) => Math.max(0, Math.min(Math.floor(share * count), count - 1));
  const row = index((event.clientY - box.top) / box.height, data.height);
  const pixel = row * data.width + index((event.clientX - box.left) / box.width, data.width);
  const { labelAt, uncertainty } = currentLayers();
  const doubt = pixel in uncertainty ? `, uncertainty ${(uncertainty[pixel] / data.steps).toFixed(2)}` : "";
  const number = data.numbers[labelAt(pixel) - 1];
  one("#readout").textContent = labelAt(pixel) ? `${data.noun} ${number}${doubt}` : "Left out";
}

function connectControls() {
  one("#split").oninput = (event) => stage.style.setProperty("--split", `${event.target.value}%`);
  one(".tabs").onchange = drawOverlay;
  one("#switches").onchange = applySwitches;
  stage.onpointermove = describePixel;
  stage.onpointerleave = () => (one("#readout").textContent = "");
  for (const slider of sliders) slider.oninput = drawPlane;
  for (const button of all("#switches button")) {
    button.onclick = () => {
      for (const box of switches) box.checked = button.value === "all";
      applySwitches();
    };
  }
  one("#channel")?.addEventListener("change", (event) => {
    all("#histogram figure").forEach((figure, k) => (figure.hidden = k !== event.target.selectedIndex));
  });
  new ResizeObserver(() => {
    stage.classList.toggle("enlarged", stage.clientWidth * devicePixelRatio >= 2 * data.width);
  }).observe(stage);
}

async function start() {
  one("#scale i").style.background = `linear-gradient(90deg, ${SCALE.map((c) => `rgb(${c})`)})`;
  sliders.reduceRight((rest, slider, k) => {
    slider.value = rest % data.picks[k].length;
    return Math.floor(rest / data.picks[k].length);
  }, data.start);
  layers = await inflate(data.layers);
  connectControls();
  await drawPlane();
}

start();
