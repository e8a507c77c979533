// The folded-away panels. One is open at a time, and only that one asks the server for anything.
import { $, $$ } from "../../dom.js";
import { stream } from "../../server.js";
import { retype, show, state, watch } from "../../store.js";
import { aborted, latest, sleep } from "../../timing.js";
import { experiment } from "../outcome.js";
import attention from "./attention.js";
import "./circuit.js";
import continuation from "./continuation.js";
import "./files.js";
import loss from "./loss.js";
import "./setup.js";
import sweep from "./sweep.js";

// Each gives: its `call`; the `inputs` that it follows; a `request` (null for none); and `draw`.
export const LIVE = { continue: continuation, attention, sweep, loss };

const INPUTS = { passage: "passage", unseen: "unseen", "continue-tokens": "new_tokens", "circuit-edges": "circuit_edges" };
const PAUSE = 300;
const newest = latest();
let following = null; // the panel that was last refreshed

for (const button of $$("#folds button")) {
  button.onclick = () => {
    show({ panel: state.routing.panel === button.dataset.panel ? null : button.dataset.panel });
    $("#panel").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
}

function unfold() {
  const { panel } = state.routing;
  $("#panel").hidden = !panel;
  for (const button of $$("#folds button")) {
    button.ariaExpanded = button.dataset.panel === panel;
    $(`#${button.dataset.panel}-panel`).hidden = button.dataset.panel !== panel;
  }
}

async function refresh() {
  const [signal, scene] = [newest(), state.routing];
  const [panel, justOpened] = [LIVE[scene.panel], scene.panel !== following];
  following = scene.panel;
  const settle = (problem) => {
    $("#panel").classList.remove("stale");
    $("#panel").classList.toggle("empty", problem !== null);
    $("#panel-problem").textContent = problem ?? "";
  };
  if (!panel) return settle(null);
  $("#panel").classList.add("stale");
  try {
    await sleep(justOpened ? 0 : PAUSE, signal); // edits come in bursts
    const request = await panel.request(scene);
    if (!request) return settle("");
    const updates = [];
    for await (const update of stream(panel.call, request, { signal, remember: true })) {
      updates.push(update);
      settle(null);
      panel.draw(updates, scene);
    }
  } catch (error) {
    if (!aborted(error)) settle(error.message);
  }
}

for (const [id, field] of Object.entries(INPUTS)) {
  const input = $(`#${id}`);
  if (input.type === "number") input.onchange = () => input.reportValidity() && retype(field, input.valueAsNumber);
  else input.oninput = () => retype(field, input.value);
  watch(() => state.routing && [state.routing[field]], () => (input.value = state.routing[field]));
}

watch(() => state.routing && [state.routing.panel], unfold);
watch(() => state.routing && [state.routing.panel, ...experiment(state.routing), ...(LIVE[state.routing.panel]?.inputs(state.routing) ?? [])], refresh);
