import { $, colour, fill, h } from "../../dom.js";
import { visible } from "../../format.js";
import { axis, plain, plot } from "../../plots.js";
import { nodeName, selected } from "../graph.js";
import { request } from "../outcome.js";

const LABELS = 32;

function figure({ tokens, intact, routed }) {
  const names = tokens.map((text) => plain(visible(text)));
  const first = tokens.length - intact.length;
  const ticks = (from) => {
    const every = Math.ceil((tokens.length - from) / LABELS);
    const tickvals = [...names.keys()].filter((at) => at >= from && (tokens.length - 1 - at) % every === 0);
    return { tickvals, ticktext: tickvals.map((at) => names[at]), showgrid: false };
  };
  const heatmap = (rows, xaxis) => ({
    type: "heatmap",
    z: rows.map((row, query) => row.map((weight, key) => (key > first + query ? null : weight))),
    text: rows.map((row, query) => row.map((weight, key) => `${names[first + query]} looks at ${names[key]}: ${weight.toFixed(3)}`)),
    hoverinfo: "text",
    hoverongaps: false,
    y0: first,
    xaxis,
    zmin: 0,
    zmax: 1,
    xgap: tokens.length > LABELS ? 0 : 1,
    ygap: tokens.length > LABELS ? 0 : 1,
    colorscale: [[0, colour("neutral")], [1, colour("gate")]],
    showscale: xaxis === "x2",
    colorbar: { thickness: 10, outlinewidth: 0 },
  });
  const caption = (text, x) => ({ text: `<b>${text}</b>`, x, y: 1, xref: "paper", yref: "paper", xanchor: "center", yanchor: "bottom", showarrow: false });
  return {
    data: [heatmap(intact, "x"), heatmap(routed, "x2")],
    layout: {
      xaxis: axis("", { ...ticks(0), domain: [0, 0.48], tickangle: -45 }),
      xaxis2: axis("", { ...ticks(0), domain: [0.52, 1], tickangle: -45 }),
      yaxis: axis("", { ...ticks(first), autorange: "reversed" }),
      annotations: [caption("Intact", 0.24), caption("Rewired", 0.76)],
    },
  };
}

export default {
  call: "attention",
  inputs: () => [selected()[1]],
  request: async (scene) => ({ scene: { ...(await request(scene)), edge: scene.edge ?? selected() } }),
  draw([result]) {
    const rows = result.intact.length < result.tokens.length ? `the last ${result.intact.length} tokens, a row each` : "each row is a token, looking back";
    fill($("#attention-title"), `Where head ${nodeName(selected()[1])} looks `, h("small", {}, rows));
    plot($("#attention"), () => figure(result));
  },
};
