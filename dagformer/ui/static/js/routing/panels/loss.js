import { $, colour, fill, h } from "../../dom.js";
import { count, signed, visible } from "../../format.js";
import { axis, plain, plot } from "../../plots.js";
import { request } from "../outcome.js";

const LABELS = 60;
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

function figure({ tokens, intact, routed }) {
  const names = tokens.map((text) => plain(visible(text)));
  const text = names.map((name, at) => `${name}: ${intact[at].toFixed(3)} → ${routed[at].toFixed(3)}`);
  const bars = (y, name, hue) => ({ type: "bar", y, name, marker: { color: colour(hue) }, hovertext: text, hoverinfo: "text" });
  const labelled = names.length <= LABELS;
  return {
    data: [bars(intact, "Intact", "other"), bars(routed, "Rewired", "gate")],
    layout: {
      showlegend: true,
      xaxis: labelled ? axis("", { tickvals: [...names.keys()], ticktext: names, tickangle: -45 }) : axis("token"),
      yaxis: axis("loss, in nats"),
    },
  };
}

export default {
  call: "loss",
  inputs: (scene) => [scene.passage],
  request: async (scene) => (scene.passage.trim() ? { scene: await request(scene, "passage") } : null),
  draw([result], scene) {
    const [intact, routed] = [mean(result.intact), mean(result.routed)];
    const figures = ["Mean loss: intact ", h("b", {}, intact.toFixed(4)), ", rewired ", h("b", {}, routed.toFixed(4))];
    const aside = scene.contrast && " The contrast prompt plays no part here.";
    fill($("#loss-means"), figures, ` (${signed(routed - intact, 4)}) over ${count(result.tokens.length, "token")}.`, aside);
    plot($("#loss"), () => figure(result));
  },
};
