// Nodes, edges and gates of the open model. A cell is `source * nodes + target`.
import { about, edit, state } from "../store.js";

export function shape() {
  const { layers, heads } = about();
  return { layers, heads, nodes: layers * heads };
}

export const layerOf = (node) => Math.floor(node / about().heads);
export const nodeName = (node) => `${layerOf(node)}.${node % about().heads}`;
export const edgeName = ([source, target]) => `${nodeName(source)} → ${nodeName(target)}`;
export const cellOf = ([source, target]) => source * shape().nodes + target;
export const edgeOf = (cell) => [Math.floor(cell / shape().nodes), cell % shape().nodes];

export function isEdge([source, target]) {
  return source >= 0 && target < shape().nodes && layerOf(source) < layerOf(target);
}

const edgeLists = new WeakMap();

export function allCells() {
  if (!edgeLists.has(about())) {
    edgeLists.set(about(), [...Array(shape().nodes ** 2).keys()].filter((cell) => isEdge(edgeOf(cell))));
  }
  return edgeLists.get(about());
}

export const selected = () => state.routing.edge ?? [0, about().heads];
export const shownGate = (cell) => (state.comparing ? 1 : state.routing.gates[cell]);

// What a toggle brings a cut gate back to.
export function restored(cell, { remembered, imported } = state.routing) {
  return remembered[cell] ?? (imported?.[cell] || 1);
}

export function withGates(scene, cells, on) {
  const gates = scene.gates.slice();
  const remembered = { ...scene.remembered };
  for (const cell of cells) {
    if (on) gates[cell] ||= restored(cell, scene);
    else if (gates[cell]) {
      if (gates[cell] === (scene.imported?.[cell] || 1)) delete remembered[cell];
      else remembered[cell] = gates[cell];
      gates[cell] = 0;
    }
  }
  return { gates, remembered };
}

export function switchCells(cells, on, more = {}, gesture = null) {
  edit({ ...withGates(state.routing, cells, on), ...more }, gesture);
}

// Cuts them all, unless all are cut already.
export function toggle(cells, more) {
  switchCells(cells, cells.every((cell) => !state.routing.gates[cell]), more);
}

export const allOn = () => new Float32Array(shape().nodes ** 2).fill(1);

export const startingPoint = () => ({ gates: state.routing.imported ?? allOn(), heads: {}, remembered: {}, cut_under: 0 });

export function tally({ gates }) {
  let [cut, weakened] = [0, 0];
  for (const cell of allCells()) {
    if (!gates[cell]) cut++;
    else if (gates[cell] < 1) weakened++;
  }
  return { cut, weakened, edges: allCells().length };
}
