// What a cell looks like, and what its tooltip says. The map and the block share both.
import { colour, h } from "../dom.js";
import { signed } from "../format.js";
import { state } from "../store.js";
import { allCells, cellOf, edgeName, restored, shownGate } from "./graph.js";
import { influence } from "./influence.js";

const SHADES = 128; // on either side of neutral
const scales = new WeakMap();

export const rgb = (name) => colour(name).match(/\w\w/g).map((pair) => parseInt(pair, 16));

// The estimated change in the metric if this cell were toggled.
export function effect(cell, gradient) {
  const gate = shownGate(cell);
  return gradient[cell] * (gate ? -gate : restored(cell));
}

// Linear among ordinary edges and logarithmic above them, so that a few huge ones wash nothing out.
function scaleOf(gradient) {
  if (!scales.has(gradient)) {
    const sizes = Float32Array.from(allCells(), (cell) => Math.abs(gradient[cell])).filter(Boolean).sort();
    const at = (share) => sizes[Math.floor(share * (sizes.length - 1))] ?? 1;
    const knee = at(0.8);
    const top = Math.asinh(at(0.998) / knee);
    scales.set(gradient, (value) => Math.max(-1, Math.min(1, Math.asinh(value / knee) / top)));
  }
  return scales.get(gradient);
}

// Gives a function from a cell to its place on the scale: −1 to 1 for effects, 0 to 1 for gates.
export function levels() {
  if (state.routing.colour === "gate") return shownGate;
  const gradient = influence()?.gradient;
  const scale = gradient && scaleOf(gradient);
  return gradient ? (cell) => scale(effect(cell, gradient)) : () => 0;
}

export const ends = () => (state.routing.colour === "gate" ? ["neutral", "gate"] : ["rival", "target"]);

// Gives a function from a cell to [red, green, blue].
export function painter() {
  const [level, middle, [low, high]] = [levels(), rgb("neutral"), ends().map(rgb)];
  const shades = Array.from({ length: 2 * SHADES + 1 }, (_, shade) => {
    const [end, share] = [shade < SHADES ? low : high, Math.abs(shade / SHADES - 1)];
    return middle.map((channel, at) => Math.round(channel + share * (end[at] - channel)));
  });
  return (cell) => shades[Math.round(SHADES * (1 + level(cell)))];
}

export const looks = () => {
  const { gates, heads, colour, edge, model } = state.routing;
  return [model, gates, heads, colour, edge, influence()?.gradient, state.comparing, state.dark];
};

export function describe(edge) {
  const [cell, gradient] = [cellOf(edge), influence()?.gradient];
  const gate = shownGate(cell);
  const estimate = gradient && `${gate ? "cutting" : "restoring"} it: about ${signed(effect(cell, gradient))}`;
  return [h("b", {}, edgeName(edge)), ` gate ${+gate.toFixed(3)}`, estimate && h("div", {}, estimate)];
}
