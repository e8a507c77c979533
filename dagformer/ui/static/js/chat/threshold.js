// Beside the chat: the confidence line, the threshold with what it costs and buys, and the calibration.
import { $, colour, fill, h } from "../dom.js";
import { count, visible, whole } from "../format.js";
import { axis, plain, plot } from "../plots.js";
import { about, changeChat, state, watch } from "../store.js";
import { throttled } from "../timing.js";

const shares = { range: [-0.02, 1.02], tickformat: ".0%", dtick: 0.25 };
const charted = () => state.chat.turns[state.charted] ?? state.chat.turns.at(-1);

function lineFigure() {
  const tokens = charted()?.tokens ?? [];
  const { threshold } = state.chat;
  const y = tokens.map(([, confidence]) => confidence);
  const line = {
    y,
    x0: 1,
    mode: tokens.length > 60 ? "lines" : "lines+markers",
    line: { color: colour("other"), width: 2.5 },
    marker: { size: 8, color: y.map((confidence) => colour(confidence < threshold ? "rival" : "target")) },
    hovertext: tokens.map(([text, confidence]) => `${plain(visible(text)) || "(no text)"}  ${whole(confidence)}`),
    hoverinfo: "text",
  };
  const zone = { xref: "paper", x0: 0, x1: 1, y1: threshold, layer: "below" };
  const shapes = [
    { ...zone, type: "rect", y0: 0, fillcolor: colour("rival"), opacity: 0.08, line: { width: 0 } },
    { ...zone, type: "line", y0: threshold, line: { color: colour("rival"), width: 1.5, dash: "dash" } },
  ];
  const xaxis = axis("token", { range: [0.5, Math.max(tokens.length, 10) + 0.5], showgrid: false });
  return { data: [line], layout: { xaxis, yaxis: axis("", shares), shapes, hovermode: "x" } };
}

function calibrationFigure() {
  const bins = about("chat").evaluation.calibration;
  const most = Math.max(...bins.map((bin) => bin.count));
  const points = {
    x: bins.map((bin) => bin.confidence),
    y: bins.map((bin) => bin.accuracy),
    mode: "lines+markers",
    line: { color: colour("target"), width: 2.5 },
    marker: { size: bins.map((bin) => 7 + 16 * Math.sqrt(bin.count / most)), opacity: 1 },
    hovertext: bins.map((bin) => `${count(bin.count, "answer")} near ${whole(bin.confidence)}: ${whole(bin.accuracy)} right`),
    hoverinfo: "text",
  };
  const ideal = { x: [0, 1], y: [0, 1], mode: "lines", line: { color: colour("other"), dash: "dash", width: 1.5 }, hoverinfo: "skip" };
  return { data: [ideal, points], layout: { xaxis: axis("what the meter said", shares), yaxis: axis("how often the answer was right", shares) } };
}

function drawThreshold() {
  const { threshold, model } = state.chat;
  const { evaluation } = about("chat");
  $("#threshold").value = threshold;
  $("#threshold-value").value = whole(threshold);
  $("#calibration-open").hidden = !evaluation;
  const training = evaluation?.trained_on ? ` It was trained on ${evaluation.trained_on}.` : "";
  $("#meaning").textContent = `The number is a probe's estimate of the chance that the answer is right.${training}`;
  if (!evaluation) {
    const command = h("code", {}, `python -m probe evaluate questions.csv --model ${model} --out evaluation`);
    return fill($("#trade"), h("p", {}, "What a threshold costs and buys is not measured for this model. To measure it, run ", command, " and start the app with ", h("code", {}, `--chat-model ${model} --probe evaluation/probe.safetensors`), "."));
  }
  const { handed_off, kept_accuracy } = evaluation.thresholds[Math.round(100 * threshold)];
  const tile = (hue, value, words) => h("p", { className: "tile" }, h("b", { className: hue }, value), words);
  fill(
    $("#trade"),
    tile("rival", whole(handed_off), `of ${count(evaluation.questions, "held-out question")} are handed off`),
    kept_accuracy === null
      ? tile("target", "–", "no answer is kept")
      : tile("target", whole(kept_accuracy), `of the kept answers are right, against ${whole(evaluation.accuracy)} of all`),
  );
}

$("#threshold").oninput = ({ target }) => changeChat({ threshold: target.valueAsNumber });
$("#calibration-open").onclick = () => {
  const { questions, auroc, calibration_error } = about("chat").evaluation;
  $("#calibration-figures").textContent =
    `Measured on ${count(questions, "held-out question")}: AUROC ${auroc.toFixed(3)}, expected calibration error ` +
    `${calibration_error.toFixed(3)}. On the dashed line the meter is exactly right. Larger dots hold more answers.`;
  $("#calibration-dialog").showModal();
  plot($("#calibration"), calibrationFigure);
};

watch(() => state.chat && [about("chat"), state.chat.threshold], drawThreshold);
watch(() => state.chat && [charted(), state.chat.threshold], throttled(() => plot($("#line"), lineFigure), 200));
watch(
  () => state.status && [state.status.handoff?.host],
  () => {
    $("#auto").checked = false;
    const endpoint = state.status.handoff;
    $("#auto-label").hidden = !endpoint;
    if (endpoint) $("#auto-label span").textContent = `Send low answers to ${endpoint.host} without asking`;
  },
);
