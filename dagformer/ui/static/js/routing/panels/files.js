// Import and export.
import { $, $$, colour, download } from "../../dom.js";
import { count, percent, visible } from "../../format.js";
import { fromBase64, onFile, packScene, unpackScene } from "../../packing.js";
import { axis, plain, saveFigure } from "../../plots.js";
import { call } from "../../server.js";
import { guarded, toast } from "../../shell.js";
import { edit, state, watch } from "../../store.js";
import { ends, levels } from "../colours.js";
import { allCells, edgeOf, shape, tally } from "../graph.js";
import { outcome } from "../outcome.js";

function askWhatIsListed() {
  const dialog = $("#listed-dialog");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

async function importMatrix(read) {
  const payload = { scene: await packScene(state.routing), ...(await read()) };
  let reply = await call("import_matrix", payload);
  if (reply.ambiguous) {
    const listed = await askWhatIsListed();
    if (!listed) return;
    reply = await call("import_matrix", { ...payload, listed });
  }
  const scene = await unpackScene(reply.state);
  edit({ ...scene, imported: scene.gates, panel: "files" });
  const { cut, weakened } = tally(scene);
  const ignored = reply.ignored ? ` Ignored: ${count(reply.ignored, "non-zero cell")} outside the edges.` : "";
  toast(`${payload.name}: ${count(cut, "edge")} cut, ${weakened.toLocaleString("en")} weakened.${ignored}`);
}

onFile($("#import"), $("#import-file"), guarded(importMatrix));
$("#import-forget").onclick = () => edit({ imported: null, colour: "influence" });
watch(() => state.routing && [state.routing.imported], () => ($("#import-forget").hidden = !state.routing.imported));

for (const button of $$("[data-export]")) {
  const name = button.dataset.export;
  button.onclick = guarded(async () => {
    const { content } = await call("export", { scene: await packScene(state.routing), name });
    download(name, fromBase64(content));
  });
}

function matrixFigure() {
  const { layers, heads, nodes } = shape();
  const [level, { gates }] = [levels(), state.routing];
  const z = Array.from({ length: nodes }, () => Array(nodes).fill(null));
  for (const cell of allCells()) if (gates[cell]) z[edgeOf(cell)[0]][edgeOf(cell)[1]] = level(cell);
  const cut = allCells().filter((cell) => !gates[cell]).map(edgeOf);
  const marked = cut.length <= 400 ? cut : [];
  const [low, high] = ends().map(colour);
  const middle = colour("neutral");
  const range = [...Array(layers).keys()];
  const ticks = { tickvals: range.map((layer) => (layer + 0.5) * heads), ticktext: range.map(String), showgrid: false, constrain: "domain" };
  return {
    data: [
      { type: "heatmap", z, zmin: -1, zmax: 1, colorscale: [[0, low], [0.5, middle], [1, high]], showscale: false },
      { x: marked.map((edge) => edge[1]), y: marked.map((edge) => edge[0]), mode: "markers", marker: { symbol: "x", size: 11, color: colour("ink") } },
    ],
    layout: {
      xaxis: axis("to layer", { ...ticks, range: [-0.5, nodes], side: "top" }),
      yaxis: axis("from layer", { ...ticks, range: [nodes, -0.5], scaleanchor: "x" }),
    },
  };
}

function barsFigure() {
  const { bars, target, against } = outcome();
  const hues = bars.map(({ id }) => colour(id === target ? "target" : id === against ? "rival" : "other"));
  const trace = (side, name, marker) => ({ type: "bar", orientation: "h", x: bars.map((bar) => bar[side]), name, marker });
  const ticktext = bars.map(({ text, intact, routed }) => plain(`${visible(text)}   ${percent(intact)} → ${percent(routed)} `));
  return {
    data: [trace("routed", "Rewired", { color: hues }), trace("intact", "Intact", { color: "rgba(0,0,0,0)", line: { color: colour("ink"), width: 2 } })],
    layout: {
      barmode: "overlay",
      showlegend: true,
      xaxis: axis("probability of the next token", { tickformat: ".0%" }),
      yaxis: axis("", { tickvals: [...bars.keys()], ticktext, autorange: "reversed" }),
    },
  };
}

for (const button of $$("[data-figure]")) {
  const name = button.dataset.figure;
  button.onclick = () => saveFigure(name, name.startsWith("matrix") ? matrixFigure : barsFigure);
}
