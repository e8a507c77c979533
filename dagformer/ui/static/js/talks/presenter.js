// Presenter mode: large type, a clicker's keys, notes in a window of their own, the next scene ready.
import { answerOpenQuestion, answerRequest, unanswered } from "../chat/asking.js";
import { $, fill, h, typing } from "../dom.js";
import { flipRequest } from "../routing/flip.js";
import { influenceRequest } from "../routing/influence.js";
import { outcomeOf } from "../routing/outcome.js";
import { circuitRequest } from "../routing/panels/circuit.js";
import { LIVE } from "../routing/panels/index.js";
import { work } from "../saving.js";
import { currentScene, openScene, prepare, tabOf } from "../scenes.js";
import { call } from "../server.js";
import { guarded } from "../shell.js";
import { TABS, set, state, watch } from "../store.js";
import { latest, sleep } from "../timing.js";
import { share } from "./share.js";

const STEPS = { PageDown: 1, PageUp: -1, ArrowRight: 1, ArrowLeft: -1 };
const newest = latest();
let notes = null;
let ownHistory = { past: [], future: [] };

export const present = (slide) => {
  if (!state.backstage) ownHistory = { past: state.past, future: state.future };
  set({ backstage: state.backstage ?? work() });
  go(slide);
};

async function go(slide) {
  const scene = state.deck.scenes[slide];
  if (!scene) return;
  const signal = newest();
  $("#share-dialog").close();
  $("#slide-problem").textContent = "";
  set({ slide, tab: tabOf(scene) });
  try {
    await openScene(scene);
    signal.throwIfAborted();
  } catch (error) {
    if (!signal.aborted) $("#slide-problem").textContent = error.message;
    return;
  }
  set({ past: [], future: [] });
  if (scene.chat) await answerOpenQuestion();
  const next = state.deck.scenes[slide + 1];
  // This scene's own colours and panel go first. A refusal is shown when its scene is.
  if (next) await sleep(500, signal).then(() => computeAhead(next, signal)).catch(() => {});
}

// The replies are remembered, so the scene finds them when it asks.
async function computeAhead(scene, signal) {
  const ready = await prepare(scene, signal);
  const fetch = async (name, payload) => (await payload) && call(name, await payload, { signal, remember: true });
  if (scene.chat) return fetch("answer", unanswered(ready) && answerRequest(ready, ...unanswered(ready)));
  const { metric, against } = await outcomeOf(ready, signal);
  const panel = LIVE[ready.panel];
  if (panel) await fetch(panel.call, panel.request(ready));
  if (ready.panel === "circuit") await fetch("circuit", circuitRequest(ready));
  await fetch("influence", influenceRequest(ready));
  if (!ready.panel && against !== null && metric > 0) await fetch("flip", flipRequest(ready));
}

export const leave = guarded(async () => {
  if (state.slide === null) return;
  const { tab, open, scenes } = state.backstage;
  newest();
  notes?.close();
  $("#slide-problem").textContent = "";
  set({ resumeAt: state.slide + 1 < state.deck.scenes.length ? state.slide : 0, slide: null, tab });
  const reopen = (each) => openScene({ [each]: scenes[each][open[each] ?? state[each].model] ?? {} });
  await Promise.allSettled(TABS.filter((each) => state[each]).map(reopen));
  if (state.slide === null) set({ parked: scenes, backstage: null, ...ownHistory });
});

function onKey(event) {
  if (state.slide === null) return;
  if (event.key === "Escape" && !document.querySelector("#lab :is(dialog[open], :popover-open)")) return leave();
  const moves = STEPS[event.key] && !(event.key.startsWith("Arrow") && typing(event.target));
  if (!moves || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  event.stopPropagation();
  go(state.slide + STEPS[event.key]);
}

addEventListener("keydown", onKey, { capture: true });
$("#slide-back").onclick = () => go(state.slide - 1);
$("#slide-next").onclick = () => go(state.slide + 1);
$("#slide-exit").onclick = leave;
$("#slide-share").onclick = guarded(async () => {
  const slide = state.deck.scenes[state.slide];
  await share(state.past.length ? { title: slide.title, ...(await currentScene()) } : slide, state.slide);
});
$("#slide-notes").onclick = guarded(() => {
  notes = open("", "dagformer-notes", "popup,width=640,height=480");
  if (!notes) throw new Error("The browser blocked the notes window. Allow pop-ups for this page.");
  notes.document.title = "Notes";
  notes.document.body.style = "font: 24px/1.45 system-ui; margin: 1.2em; white-space: pre-wrap";
  notes.onkeydown = onKey;
  draw();
});

function draw() {
  const { slide, deck } = state;
  document.documentElement.classList.toggle("presenting", slide !== null);
  if (slide === null) return;
  const [scene, next] = deck.scenes.slice(slide);
  const position = `${slide + 1} / ${deck.scenes.length}`;
  $("#slide-title").textContent = scene.title || deck.title;
  $("#slide-count").textContent = position;
  if (!notes || notes.closed) return;
  const following = next ? `Next: ${next.title ?? ""}` : "This is the last scene.";
  fill(notes.document.body, h("h3", {}, `${position}  ${scene.title ?? ""}`), h("p", {}, scene.note), h("small", {}, following));
}

watch(() => [state.slide, state.deck], draw);
