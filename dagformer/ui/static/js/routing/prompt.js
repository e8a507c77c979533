// The prompt, its tokens and the examples.
import { $, fill, h } from "../dom.js";
import { token } from "../format.js";
import { guarded } from "../shell.js";
import { about, state, watch } from "../store.js";
import { aborted, latest, sleep } from "../timing.js";
import { startingPoint } from "./graph.js";
import { attempt, outcome } from "./outcome.js";

const PAUSE = 300;
const input = $("#prompt");
const newest = latest();
let typingRun = {};

const example = (scene = state.routing) => about().examples.find(({ prompt }) => prompt === scene.prompt);
export const offeredContrast = (scene) => (!scene.contrast && scene.norm === "none" && example(scene)?.contrast) || "";

async function run(prompt, pause, more = {}) {
  const signal = newest();
  try {
    await sleep(pause, signal);
    if (prompt !== state.routing.prompt) {
      const unseen = state.routing.unseen === example()?.unseen ? "" : state.routing.unseen; // those were of another task
      await attempt({ prompt, ids: null, target: null, against: null, unseen, ...more }, { signal, gesture: typingRun });
    }
    fill($("#prompt-problem"));
  } catch (error) {
    const drop = h("button", { className: "small", onclick: () => run(input.value, 0, { contrast: "" }) }, "Drop the contrast prompt");
    if (!aborted(error)) fill($("#prompt-problem"), `${error.message} `, state.routing.contrast && prompt.trim() && drop);
  }
}

function grow() {
  input.style.height = "";
  input.style.height = `${input.scrollHeight + 2}px`;
}

input.oninput = () => (grow(), run(input.value, PAUSE));
input.onblur = () => (typingRun = {});
input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  run(input.value, 0);
};
$("#trim").onclick = () => run((input.value = state.routing.prompt.replace(/ +$/, "")), 0);

// An example starts from the import, or from the intact model; undo brings back what was there.
$("#examples").onchange = guarded(async ({ target: select }) => {
  const { prompt, target, against, unseen } = about().examples[select.value];
  select.value = "";
  await attempt({ prompt, ids: null, contrast: "", target, against, unseen, edge: null, ...startingPoint() }, { signal: newest() });
  drawPrompt();
});

function drawPrompt() {
  input.value = state.routing.prompt;
  grow();
  $("#prompt-problem").textContent = "";
  $("#trim").hidden = !state.routing.prompt.endsWith(" ");
}

function drawChips() {
  const { tokens, contrast } = outcome();
  const chip = ({ id, text }, differs) => h("span", { className: `chip${differs ? " differs" : ""}`, title: `Token ${id}` }, token(text));
  fill($("#chips"), tokens.map((each) => chip(each)), h("span", { className: "chip next", ariaHidden: "true" }, "?"));
  fill($("#contrast-chips"), contrast.map((each, at) => chip(each, each.id !== tokens[at].id)), h("small", {}, "contrast prompt"));
  $("#contrast-chips").hidden = !contrast.length;
  $("#chips").scrollTop = $("#chips").scrollHeight;
}

function drawExamples() {
  const options = about().examples.map(({ title }, value) => h("option", { value }, title));
  fill($("#examples"), h("option", { value: "", hidden: true }, "Examples"), options);
}

watch(() => state.routing && [state.routing.prompt, state.routing.model], drawPrompt);
watch(() => state.routing && outcome() && [JSON.stringify([outcome().tokens, outcome().contrast])], drawChips);
watch(() => state.routing && [state.routing.contrast], () => $("#prompt-problem").textContent && run(input.value, 0));
watch(() => state.routing && [about()], drawExamples);
