import { $, colour, fill, h } from "../../dom.js";
import { quoted } from "../../format.js";
import { axis, plain, plot } from "../../plots.js";
import { edgeName, selected } from "../graph.js";
import { request } from "../outcome.js";

function figure(points) {
  const x = points.map(({ gate }) => gate);
  const line = (y, name, hue, more) => ({ x, y, name, mode: "lines+markers", line: { color: colour(hue), width: 3 }, hoverinfo: "x+y", ...more });
  const tokens = points[0].texts.map((text, at) =>
    line(points.map(({ probabilities }) => probabilities[at]), plain(quoted(text)), at ? "rival" : "target"),
  );
  const metric = line(points.map((point) => point.metric), "", "gate", { xaxis: "x2", yaxis: "y2", showlegend: false });
  const range = [-0.03, 1.03];
  return {
    data: [...tokens, metric],
    layout: {
      showlegend: true,
      xaxis: axis("gate", { range, domain: [0, 0.44] }),
      yaxis: axis("probability", { tickformat: ".1%", rangemode: "tozero" }),
      xaxis2: axis("gate", { range, domain: [0.56, 1], anchor: "y2" }),
      yaxis2: axis(tokens.length > 1 ? "logit lead" : "log-probability", { anchor: "x2" }),
    },
  };
}

export default {
  call: "sweep",
  inputs: selected,
  request: async (scene) => ({ scene: { ...(await request(scene)), edge: scene.edge ?? selected() } }),
  draw(points) {
    fill($("#sweep-title"), `${edgeName(selected())}, from shut to open `, h("small", {}, "every point is measured"));
    plot($("#sweep"), () => figure(points));
  },
};
