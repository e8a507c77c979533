// The whole matrix, on a canvas. A click opens that block beside it.
import { $, colour } from "../dom.js";
import { count, quoted } from "../format.js";
import { tooltip } from "../shell.js";
import { show, state, watch } from "../store.js";
import { beforePaint } from "../timing.js";
import { describe, ends, looks, painter, rgb } from "./colours.js";
import { allCells, edgeOf, isEdge, layerOf, selected, shape, shownGate } from "./graph.js";
import { barOf, outcome } from "./outcome.js";

const MARGIN = 0.085; // of the side, for the layer numbers
const MARKED = 400; // up to this many cut edges, or kept ones, get a mark larger than their cell
const canvas = $("#map");

export const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// The matrix is a staircase, so the numbers of the source layers stand on its right.
function geometry(side) {
  const { nodes, heads } = shape();
  const margin = MARGIN * side;
  const cell = (side - margin - 2) / (nodes - heads);
  return { margin, cell, x: (target) => 2 + (target - heads) * cell, y: (source) => margin + source * cell };
}

function draw() {
  const side = canvas.clientWidth;
  if (!side || !state.routing) return;
  canvas.width = canvas.height = Math.round(side * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width / side, canvas.width / side);
  const place = geometry(side);
  const cut = drawCells(pen, place);
  drawLayers(pen, place, side);
  drawMarks(pen, place, cut);
}

function drawCells(pen, { cell: size, x, y }) {
  const { nodes } = shape();
  const [paint, blank, hatch] = [painter(), rgb("card"), rgb("line")];
  const image = new ImageData(nodes, nodes);
  const [bytes, cut] = [image.data, []];
  for (const cell of allCells()) {
    const on = shownGate(cell) > 0;
    if (!on) cut.push(cell);
    const stripe = (Math.floor(cell / nodes) + (cell % nodes)) % 4 === 0;
    const shade = on ? paint(cell) : stripe ? hatch : blank;
    for (let channel = 0; channel < 4; channel++) bytes[4 * cell + channel] = shade[channel] ?? 255;
  }
  const pixels = new OffscreenCanvas(nodes, nodes);
  pixels.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(pixels, x(0), y(0), nodes * size, nodes * size);
  return cut;
}

function drawLayers(pen, { margin, cell, x, y }, side) {
  const { layers, heads, nodes } = shape();
  const block = heads * cell;
  pen.strokeStyle = colour("card");
  pen.fillStyle = colour("soft");
  pen.font = `${0.031 * side}px ${getComputedStyle(canvas).fontFamily}`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  for (let layer = 1; layer < layers; layer++) {
    pen.strokeRect(x(layer * heads), y(0), block, layer * block);
    pen.strokeRect(x(layer * heads), y((layer - 1) * heads), (layers - layer) * block, block);
    pen.fillText(layer, x(layer * heads) + block / 2, 0.76 * margin);
    pen.fillText(layer - 1, x(nodes) + 0.3 * margin, y(layer * heads) - block / 2);
  }
  pen.fillText("to layer", (side - margin) / 2, 0.24 * margin);
  pen.save();
  pen.translate(side - 0.2 * margin, (side + margin) / 2);
  pen.rotate(Math.PI / 2);
  pen.fillText("from layer", 0, 0);
  pen.restore();

  const [source, target] = selected().map((node) => layerOf(node) * heads);
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 2;
  pen.beginPath();
  pen.roundRect(x(target) - 0.5, y(source) - 0.5, block + 1, block + 1, 3);
  pen.stroke();
}

function drawMarks(pen, { cell: size, x, y }, cut) {
  const { heads, nodes } = shape();
  const centre = (cell) => [x(edgeOf(cell)[1] + 0.5), y(edgeOf(cell)[0] + 0.5)];
  const fewKept = cut.length > MARKED && allCells().length - cut.length <= MARKED;
  const reach = canvas.clientWidth / (cut.length > 40 ? 170 : 95);
  const marks = new Path2D();
  for (const [across, down] of cut.length <= MARKED ? cut.map(centre) : []) {
    marks.addPath(new Path2D(`M${across - reach} ${down - reach}l${2 * reach} ${2 * reach}m0 ${-2 * reach}l${-2 * reach} ${2 * reach}`));
  }
  for (const node of state.comparing ? [] : Object.keys(state.routing.heads).map(Number)) {
    const start = x((layerOf(node) + 1) * heads);
    marks.addPath(new Path2D(node < nodes - heads ? `M${start} ${y(node + 0.5)}H${x(nodes)}` : `M${x(node + 0.5)} ${y(0)}V${y(nodes - heads)}`));
  }
  pen.lineCap = "round";
  for (const [name, width] of [["card", 3.6], ["ink", 1.6]]) {
    Object.assign(pen, { strokeStyle: colour(name), lineWidth: width });
    pen.stroke(marks);
  }
  const paint = painter();
  pen.lineWidth = 0.6;
  for (const cell of fewKept ? allCells().filter(shownGate) : []) {
    pen.fillStyle = `rgb(${paint(cell)})`;
    pen.beginPath();
    pen.arc(...centre(cell), Math.max(reach * 1.3, size / 2), 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
}

function drawLegend() {
  const byGate = state.routing.colour === "gate";
  const { target, against } = outcome();
  const name = (id) => quoted(barOf(id).text);
  const [low, high] = $("#legend-ends").children;
  $("#map-size").textContent = `${count(allCells().length, "edge")} between ${shape().nodes} heads`;
  $("#legend-title").textContent = byGate ? "Gate" : "Toggling it would favour";
  $("#legend-ramp").style.background = `linear-gradient(90deg, var(--${ends()[0]}), ${byGate ? "" : "var(--neutral),"} var(--${ends()[1]}))`;
  low.textContent = byGate ? "0" : against === null ? "others" : name(against);
  high.textContent = byGate ? "1" : name(target);
}

function edgeAt(event) {
  const { cell, x, y } = geometry(canvas.clientWidth);
  const edge = [Math.floor((event.offsetY - y(0)) / cell), Math.floor((event.offsetX - x(0)) / cell)];
  return isEdge(edge) ? edge : null;
}

canvas.onpointermove = (event) => {
  const edge = edgeAt(event);
  canvas.style.cursor = edge ? "pointer" : "";
  tooltip(event, ...(edge ? describe(edge) : []));
};
canvas.onpointerleave = (event) => tooltip(event);
canvas.onclick = (event) => edgeAt(event) && show({ edge: edgeAt(event) });
canvas.onkeydown = (event) => {
  if (!ARROWS[event.key]) return;
  event.preventDefault();
  const edge = selected().map((node, axis) => node + ARROWS[event.key][axis] * shape().heads);
  if (isEdge(edge)) show({ edge });
};

new ResizeObserver(draw).observe(canvas);
document.fonts.ready.then(draw);
watch(() => state.routing && looks(), beforePaint(draw));
watch(() => state.routing && outcome() && [outcome(), state.routing.colour], drawLegend);
