// The circuit search, its scores, and the kept or cut edges as a layered graph.
import { $, colour, fill, h } from "../../dom.js";
import { count, whole } from "../../format.js";
import { unpackMatrix } from "../../packing.js";
import { axis, plot } from "../../plots.js";
import { stream } from "../../server.js";
import { guarded } from "../../shell.js";
import { edit, same, state, watch } from "../../store.js";
import { latest } from "../../timing.js";
import { allCells, edgeOf, layerOf, nodeName, shape } from "../graph.js";
import { experiment, request } from "../outcome.js";
import { offeredContrast } from "../prompt.js";

const DRAWN = 2000; // more edges than this are a smear
const NAMED = 18;
const newest = latest();
let search = null; // { scene, done } while one runs

// The search starts from all edges, so the gates on screen play no part in it.
const subject = (scene) => experiment({ ...scene, gates: null });

const contrastFor = (scene) => ($("#circuit-contrast input").checked && offeredContrast(scene)) || scene.contrast;

export async function circuitRequest(scene) {
  return { scene: await request({ ...scene, gates: null, contrast: contrastFor(scene) }, "unseen", "circuit_edges") };
}

$("#circuit-form").onsubmit = guarded(async () => {
  const [signal, scene] = [newest(), state.routing];
  const progress = (done) => ((search = done === null ? null : { scene, done }), draw());
  if (search) return progress(null);
  const contrast = contrastFor(scene);
  progress(0);
  try {
    for await (const update of stream("circuit", await circuitRequest(scene), { signal, remember: true })) {
      if (!update.gates) progress(update.done);
      else {
        const gates = await unpackMatrix(update.gates);
        signal.throwIfAborted();
        edit({ gates, contrast, circuit: update.circuit });
      }
    }
  } finally {
    if (!signal.aborted) progress(null);
  }
});

function graphFigure(edges, hue) {
  const { layers, heads } = shape();
  const at = (node) => [layerOf(node), node % heads];
  const degrees = new Map();
  const [x, y] = [[], []];
  for (const edge of edges) {
    const [[x0, y0], [x1, y1]] = edge.map(at);
    for (let step = 0; step <= 12; step++) {
      const along = step / 12;
      x.push(x0 + (x1 - x0) * along);
      y.push(y0 + (y1 - y0) * along * along * (3 - 2 * along) - 0.3 * Math.min(x1 - x0 - 1, 4) * along * (1 - along));
    }
    x.push(null), y.push(null);
    for (const node of edge) degrees.set(node, (degrees.get(node) ?? 0) + 1);
  }
  const nodes = [...degrees.keys()].sort((a, b) => degrees.get(b) - degrees.get(a));
  const dots = (list, more) => ({ x: list.map((node) => at(node)[0]), y: list.map((node) => at(node)[1]), mode: "markers", ...more });
  const bare = { showgrid: false, showline: false, dtick: heads > 12 ? 2 : 1 };
  return {
    data: [
      dots([...Array(layers * heads).keys()], { marker: { size: 4, color: colour("line") }, hoverinfo: "skip" }),
      { x, y, mode: "lines", line: { color: colour(hue), width: edges.length > 30 ? 1 : 2.5 }, opacity: edges.length > 30 ? 0.4 : 0.9, hoverinfo: "skip" },
      dots(nodes, {
        mode: "markers+text",
        text: nodes.map((node, rank) => (rank < NAMED ? `<b>${nodeName(node)}</b>` : "")),
        textposition: nodes.map((node) => (layerOf(node) === layers - 1 ? "top left" : "top right")),
        textfont: { color: colour("ink"), shadow: "auto" },
        cliponaxis: false,
        hovertext: nodes.map((node) => `${nodeName(node)}: ${count(degrees.get(node), "edge")}`),
        hoverinfo: "text",
        marker: { size: nodes.map((node) => 5 + 2.5 * Math.sqrt(degrees.get(node))), color: colour(hue), opacity: 1, line: { color: colour("card"), width: 1.5 } },
      }),
    ],
    layout: { xaxis: axis("layer", { ...bare, dtick: 1, range: [-0.4, layers - 0.6] }), yaxis: axis("head", { ...bare, range: [heads - 0.5, -0.8] }) },
  };
}

function curveFigure({ curve, edges, score }) {
  const points = curve.filter(([size]) => size > 0);
  return {
    data: [
      { x: points.map(([size]) => size), y: points.map(([, kept]) => kept), mode: "lines+markers", line: { color: colour("other"), width: 2.5 }, hoverinfo: "x+y" },
      { x: [edges], y: [score], mode: "markers", marker: { size: 13, color: colour("gate") }, hoverinfo: "x+y" },
    ],
    layout: { xaxis: axis("edges kept", { type: "log", dtick: 1 }), yaxis: axis("effect kept", { tickformat: ".0%" }) },
  };
}

function drawScores(result) {
  const tile = (value, words, title = "") => h("p", { className: "tile", title }, h("b", {}, value), words);
  const { score, edges, unseen } = result;
  const lines = state.routing.unseen.split("\n").filter((line) => line.trim());
  const others = same(lines, unseen.map(([line]) => line)) ? unseen.map(([, kept]) => kept) : [];
  const listing = unseen.map(([line, kept]) => `${whole(kept)}  ${line}`).join("\n");
  const average = others.reduce((sum, each) => sum + each, 0) / others.length;
  fill(
    $("#circuit-scores"),
    tile(whole(score), `of the effect is kept by ${count(edges, "edge")}, on this prompt`),
    others.length
      ? tile(whole(average), `on ${count(others.length, "unseen prompt")} (${others.map(whole).join(", ")})`, listing)
      : tile("?", lines.length ? "on the new unseen prompts: search again" : "on unseen prompts: add some, or the score may flatter"),
  );
  plot($("#circuit-curve"), () => curveFigure(result));
}

function draw() {
  const scene = state.routing;
  if (search && !same(subject(search.scene), subject(scene))) newest(), (search = null);
  $("#circuit-find").textContent = search ? `${whole(search.done)} done… Stop` : "Find the circuit";
  $("#circuit-find").classList.toggle("busy", !!search);
  if (scene.panel !== "circuit" || search) return;
  $("#circuit-contrast").hidden = !offeredContrast(scene);
  $("#circuit-curve").hidden = !scene.circuit;
  if (scene.circuit) drawScores(scene.circuit);
  else fill($("#circuit-scores"), h("p", {}, "The search cuts all but a few edges, and measures how much of the answer they keep: 0% is no edges, 100% is all of them. With a contrast prompt it tends to find how the task is done; without one, it tends to memorise this prompt."));

  const cut = allCells().filter((cell) => !scene.gates[cell]);
  const kept = allCells().filter((cell) => scene.gates[cell]);
  const [cells, kind, hue] = cut.length <= kept.length ? [cut, "cut", "rival"] : [kept, "kept", "gate"];
  const many = cells.length > DRAWN;
  $("#graph-title").textContent = `${count(cells.length, `${kind} edge`)}${many ? ": too many to draw" : ""}`;
  plot($("#graph"), () => graphFigure(many ? [] : cells.map(edgeOf), hue));
}

watch(() => state.routing && [state.routing.panel, state.routing.unseen, state.routing.circuit, ...experiment(state.routing)], draw);
