// The main button: find few cuts that change the answer, play them, and say what happened.
import { $, fill, h } from "../dom.js";
import { count, percent, quoted } from "../format.js";
import { stream } from "../server.js";
import { guarded, toast } from "../shell.js";
import { about, edit, state, watch } from "../store.js";
import { latest, sleep } from "../timing.js";
import { changes } from "./bars.js";
import { allOn, cellOf, switchCells } from "./graph.js";
import { barOf, current, experiment, outcome, outcomeOf, request } from "./outcome.js";
import { applyPreset } from "./toolbar.js";

const BEAT = 650; // milliseconds for each cut that is played
const BEATS = 8; // more cuts than this are played several at a time
const button = $("#flip");
const newest = latest();
let activity = null; // { label, scene } while searching or playing

const flipped = () => outcome().against !== null && outcome().metric < 0;

// Until the opening example's flip is found, a preset that changes the answer stands in for it.
function standIn() {
  const { scene, target, against } = outcome();
  const [first] = about().examples;
  const opening = scene.prompt === first.prompt && target === first.target && against === first.against;
  return opening && !scene.contrast && !changes(scene).length && !!state.status?.stand_ins.includes(scene.model);
}

export const flipRequest = async (scene) => ({ scene: await request(scene) });

function doing(label) {
  activity = label && { label, scene: state.routing };
  draw();
}

async function flip(signal) {
  const rival = quoted(barOf(outcome().against).text);
  const stand_in = standIn();
  doing("Searching… Stop");
  let last;
  const payload = { ...(await flipRequest(state.routing)), ...(stand_in && { stand_in }) };
  for await (last of stream("flip", payload, { signal, remember: !stand_in })) {
    if (last.tried) doing(`${count(last.tried, "cut")} so far… Stop`);
  }
  if (last.cuts) return play(last.cuts, signal);
  doing(null);
  if (last.limit) return toast(`No set of up to ${last.limit} cuts was found that puts ${rival} ahead. Nothing was changed.`);
  await applyPreset(last.preset);
  toast(`This is the preset “${about().presets.find(({ name }) => name === last.preset).title}”, which was measured to change the top token.`);
}

async function play(cuts, signal) {
  const stride = Math.ceil(cuts.length / BEATS);
  for (let done = 0; done < cuts.length; done += stride) {
    const batch = cuts.slice(done, done + stride);
    activity = null; // this edit is ours, and must not read as an interruption
    switchCells(batch.map(cellOf), false, { edge: batch.at(-1) }, signal);
    if (done + stride >= cuts.length) return;
    doing(`Cut ${done + batch.length} of ${cuts.length}… Stop`);
    await sleep(BEAT, signal);
    await outcomeOf(state.routing, signal);
  }
}

button.onclick = guarded(async ({ detail }) => {
  if (detail > 1) return; // the second half of a double click is not a wish to stop
  const signal = newest();
  if (activity) return doing(null);
  if (flipped() && changes(state.routing).length) return edit({ gates: allOn(), heads: {}, norm: "none", cut_under: 0 });
  try {
    await flip(signal);
  } finally {
    if (!signal.aborted) doing(null);
  }
});

function draw() {
  if (!outcome()) return;
  const { against, target, bars, scene } = outcome();
  const made = changes(scene, { ofAll: true });
  const undoing = flipped() && made.length > 0;
  const favourite = (side) => bars.reduce((best, bar) => (bar[side] > best[side] ? bar : best));
  const [before, after] = [favourite("intact"), favourite("routed")];

  button.classList.toggle("busy", !!activity);
  button.classList.toggle("calm", undoing && !activity);
  button.disabled = !activity && !undoing && (against === null || flipped());
  button.textContent =
    activity?.label ??
    (undoing ? "Put it back"
    : against === null ? "Click a bar to pick a rival"
    : flipped() ? `${quoted(barOf(against).text)} is ahead already`
    : standIn() ? "Change its answer"
    : `Make it say ${quoted(barOf(against).text)}`);

  const word = (bar) => h("b", { className: bar.id === target ? "target" : bar.id === against ? "rival" : "" }, quoted(bar.text));
  const cause = `With ${made.join(", ")}, `;
  const effect =
    after !== before ? ["the model says ", word(after), " instead of ", word(before), "."]
    : ["the model still says ", word(before), `: ${percent(before.intact)} before, ${percent(before.routed)} now.`];
  const aside = flipped() && after.id !== against && [" ", word(barOf(against)), " has passed ", word(barOf(target)), "."];
  if (state.comparing) fill($("#verdict"), "Intact, the model says ", word(before), `: ${percent(before.intact)}.`);
  else fill($("#verdict"), cause, effect, aside);
  $("#verdict").hidden = !made.length;
  $("#story").hidden = made.length > 0;
}

watch(() => state.routing && outcome() && [outcome(), state.status, state.comparing], draw);

// The visitor's own edit ends a search: its result would belong to another matrix.
watch(
  () => state.routing && experiment(state.routing),
  () => activity && !current(activity) && (newest(), doing(null)),
);
