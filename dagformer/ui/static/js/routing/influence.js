// Fetches the colours and the ranked list once edits pause; where that is slow, on request.
import { $ } from "../dom.js";
import { packMatrix, unpackMatrix } from "../packing.js";
import { recalls, stream } from "../server.js";
import { guarded } from "../shell.js";
import { set, show, state, watch } from "../store.js";
import { latest, sleep } from "../timing.js";
import { restored } from "./graph.js";
import { current, experiment, request } from "./outcome.js";

const PAUSE = 350;
const SLOW_SECONDS = { refresh: 1.5, first: 5 }; // a gradient cannot be interrupted, and edits wait for it
const UNMEASURED = 0.03; // seconds a token, as for OLMo-2-1B on two cores
const secondsPerToken = {}; // by model, as last measured
const newest = latest();

export async function influenceRequest(scene) {
  const gates = scene.gates.map((gate, cell) => (gate ? 1 : restored(cell, scene)));
  return { scene: await request(scene), restored: gates.some((gate) => gate < 1) ? await packMatrix(gates) : null };
}

// Colours for another prompt or goal would mislead; those for slightly other gates still guide.
export function influence() {
  const fields = ["model", "prompt", "ids", "contrast", "target", "against", "norm"];
  const held = state.influence;
  return held && fields.every((field) => held.scene[field] === state.routing[field]) ? held : null;
}

const refresh = guarded(async (asked) => {
  const signal = newest();
  const scene = state.routing;
  $("#recolour").hidden = true;
  if (!current(state.outcome)) return;
  const tokens = state.outcome.tokens.length;
  const payload = await influenceRequest(scene);
  if (!asked && !recalls("influence", payload)) {
    await sleep(influence() ? PAUSE : 0, signal);
    const expected = (secondsPerToken[scene.model] ?? UNMEASURED) * tokens;
    if (expected > SLOW_SECONDS[influence() ? "refresh" : "first"]) return void ($("#recolour").hidden = false);
  }
  for await (const update of stream("influence", payload, { signal, remember: true })) {
    if (update.gradient) {
      const gradient = await unpackMatrix(update.gradient);
      signal.throwIfAborted();
      secondsPerToken[scene.model] = update.seconds / Math.max(tokens, 16); // under 16, the weights set the time
      set({ influence: { ...update, gradient, scene } });
      if (!state.routing.edge && update.ranked.length) show({ edge: update.ranked[0].edge });
    } else {
      const { ranked } = state.influence;
      const row = { ...ranked[update.rank], measured: update.measured };
      set({ influence: { ...state.influence, ranked: ranked.with(update.rank, row) } });
    }
  }
});

$("#recolour").onclick = () => refresh(true);
watch(() => state.routing && [...experiment(state.routing), current(state.outcome)], () => refresh(false));
