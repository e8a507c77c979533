// Keeps `state.outcome` in step with the scene: one request at a time, always ending on the last state.
import { $ } from "../dom.js";
import { packScene } from "../packing.js";
import { call, events } from "../server.js";
import { complain } from "../shell.js";
import { edit, same, set, state, watch } from "../store.js";

// The fields that the model's answer depends on.
const FIELDS = ["model", "prompt", "ids", "contrast", "target", "against", "norm", "gates", "heads"];

export const experiment = (scene) => FIELDS.map((field) => scene[field]);
export const current = (result) => !!result && !result.outdated && same(experiment(result.scene), experiment(state.routing));

// A request's scene holds only what its answer depends on, so that the answer can be remembered.
export function request(scene, ...more) {
  return packScene(Object.fromEntries([...FIELDS, ...more].map((field) => [field, scene[field]])));
}

export async function outcomeOf(scene, signal) {
  return { ...(await call("outcome", { scene: await request(scene) }, { signal, remember: true })), scene };
}

// An edit that the server may refuse. If it does, nothing changes.
export async function attempt(changes, { signal, gesture } = {}) {
  const { model } = state.routing;
  await outcomeOf({ ...state.routing, ...changes }, signal);
  signal?.throwIfAborted();
  if (state.routing.model === model) edit(changes, gesture);
}

let running = false;

async function catchUp() {
  if (running) return;
  running = true;
  while (!current(state.outcome)) {
    const scene = state.routing;
    try {
      const outcome = await outcomeOf(scene);
      if (scene.model === state.routing.model) set({ outcome });
    } catch (error) {
      if (!current({ scene })) continue;
      complain(error);
      break;
    }
  }
  running = false;
}

// What is on show belongs to the open model.
export const outcome = () => (state.outcome?.scene.model === state.routing?.model ? state.outcome : null);
export const barOf = (id) => outcome().bars.find((bar) => bar.id === id);

watch(() => state.routing && experiment(state.routing), catchUp);
watch(
  () => state.routing && [current(state.outcome)],
  () => $("#bars-card").classList.toggle("stale", !current(state.outcome)),
);
events.addEventListener("restarted", () => {
  if (!state.outcome) return;
  set({ outcome: { ...state.outcome, outdated: true }, influence: null });
  catchUp();
});
