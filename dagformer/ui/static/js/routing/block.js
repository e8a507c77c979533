// One layer-to-layer block, large enough to click, and the selected edge's controls.
import { $, fill, h, update } from "../dom.js";
import { choice, menu, tooltip } from "../shell.js";
import { edit, show, state, watch } from "../store.js";
import { describe, looks, painter } from "./colours.js";
import { allCells, cellOf, edgeName, edgeOf, isEdge, layerOf, nodeName, selected, shape, shownGate, switchCells, toggle } from "./graph.js";
import { ARROWS } from "./map.js";

const grid = $("#block");
let cells = []; // buttons, row by row
let labels = []; // [the sources' buttons, the targets' buttons]
let stroke = null; // while dragging: { on, first }

const corner = () => selected().map((node) => layerOf(node) * shape().heads);
const edgeFor = ({ place }) => corner().map((first, axis) => first + place[axis]);

function build() {
  const range = [...Array(shape().heads).keys()];
  const label = (axis, head) => {
    const onclick = () => toggle(allCells().filter((cell) => edgeOf(cell)[axis] === corner()[axis] + head));
    return h("button", { className: "label", tabIndex: -1, onclick }, `${head}`);
  };
  const rows = range.map((row) => range.map((column) => h("button", { className: "cell", place: [row, column] })));
  const onclick = () => toggle(cells.map((button) => cellOf(edgeFor(button))));
  const title = "Toggle the whole block";
  cells = rows.flat();
  labels = [0, 1].map((axis) => range.map((head) => label(axis, head)));
  grid.style.setProperty("--heads", range.length);
  fill(grid, h("button", { className: "label", title, ariaLabel: title, onclick }, "all"), labels[1], rows.flatMap((row, at) => [labels[0][at], ...row]));
}

function draw() {
  if (cells.length !== shape().heads ** 2) build();
  const [paint, chosen] = [painter(), cellOf(selected())];
  const focused = cells.includes(document.activeElement);
  for (const button of cells) {
    const edge = edgeFor(button);
    const cell = cellOf(edge);
    const gate = shownGate(cell);
    update(button, {
      style: `--paint: rgb(${paint(cell)}); --gate: ${gate}`,
      className: `cell${gate ? (gate < 1 ? " weak" : "") : " cut"}${cell === chosen ? " chosen" : ""}`,
      ariaLabel: edgeName(edge),
      ariaPressed: gate > 0,
      tabIndex: cell === chosen ? 0 : -1,
    });
    if (focused && cell === chosen) button.focus({ preventScroll: true });
  }
  grid.classList.toggle("sparse", grid.querySelectorAll(".cut").length > cells.length / 3);
  labels.forEach((buttons, axis) =>
    buttons.forEach((button, head) => {
      const node = corner()[axis] + head;
      button.ariaLabel = button.title = `Toggle every edge ${axis ? "into" : "out of"} head ${nodeName(node)}`;
      button.classList.toggle("knocked", !state.comparing && node in state.routing.heads);
      button.classList.toggle("chosen", node === selected()[axis]);
    }),
  );
  const [from, to] = selected().map(layerOf);
  $("#block-title").textContent = `Layer ${from} → layer ${to}`;
  $("#edge-name").textContent = edgeName(selected());
  $("#gate").value = state.routing.gates[chosen];
  $("#gate-number").value = +state.routing.gates[chosen].toPrecision(3);
}

function paint(button) {
  const edge = edgeFor(button);
  if (state.routing.gates[cellOf(edge)] > 0 !== stroke.on) switchCells([cellOf(edge)], stroke.on, { edge }, stroke);
}

grid.onpointerdown = (event) => {
  if (!event.target.place || event.button) return;
  const edge = edgeFor(event.target);
  if (event.shiftKey) return show({ edge });
  stroke = { on: !state.routing.gates[cellOf(edge)], first: event.target };
  if (event.pointerType !== "touch") paint(event.target); // a finger may be about to scroll
};
grid.onpointerup = () => stroke && paint(stroke.first);
grid.onpointermove = (event) => {
  const button = document.elementFromPoint(event.clientX, event.clientY);
  const mayScroll = event.pointerType === "touch" && (button === stroke?.first || button?.place?.[0] !== stroke?.first.place[0]);
  if (stroke && button?.place && !mayScroll) paint(button);
  tooltip(event, ...(button?.place && !stroke ? describe(edgeFor(button)) : []));
};
grid.onpointerleave = (event) => tooltip(event);
for (const ending of ["pointerup", "pointercancel"]) addEventListener(ending, () => (stroke = null));

// A click with no pointer behind it is Space, Enter or a screen reader.
grid.onclick = ({ target, detail }) => target.place && !detail && toggle([cellOf(edgeFor(target))], { edge: edgeFor(target) });
grid.onkeydown = (event) => {
  if (!event.target.place) return;
  const label = { r: 0, c: 1 }[event.ctrlKey || event.metaKey ? "" : event.key];
  if (label !== undefined) labels[label][event.target.place[label]].click();
  if (!ARROWS[event.key]) return;
  event.preventDefault();
  const edge = selected().map((node, axis) => node + ARROWS[event.key][axis]);
  if (isEdge(edge)) show({ edge });
};

function setGate(input, gesture) {
  if (!input.reportValidity() || input.value === "") return;
  const cell = cellOf(selected());
  if (!input.valueAsNumber) return switchCells([cell], false, {}, gesture);
  edit({ gates: state.routing.gates.with(cell, input.valueAsNumber) }, gesture);
}

let slide = {};
$("#gate").oninput = ({ target }) => setGate(target, slide);
$("#gate").onchange = () => (slide = {});
$("#gate-number").onchange = ({ target }) => setGate(target, null);

$("#knock").onclick = ({ target }) => {
  const { heads } = state.routing;
  const option = (node) => {
    const { [node]: gate, ...others } = heads;
    const out = gate !== undefined;
    return choice(`${out ? "Bring back" : "Knock out"} head ${nodeName(node)}`, () => edit({ heads: out ? others : { ...heads, [node]: 0 } }));
  };
  const nodes = new Set([...selected(), ...Object.keys(heads).map(Number)]);
  menu(target, h("p", {}, "A head that is knocked out writes nothing at all. A cut only hides it from one later head."), [...nodes].map(option));
};

watch(() => state.routing && looks(), draw);
