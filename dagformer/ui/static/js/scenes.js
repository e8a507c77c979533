// Opening a scene, from wherever it came, and taking the one on screen.
import { packScene, unpackScene } from "./packing.js";
import { call, events } from "./server.js";
import { complain } from "./shell.js";
import { TABS, edit, set, state } from "./store.js";
import { latest } from "./timing.js";

const newest = { routing: latest(), chat: latest() };

export const tabOf = (scene) => (scene.routing ? "routing" : "chat");

export async function currentScene(tab = state.tab) {
  if (!state[tab]) throw new Error("This tab's model is not open yet.");
  return { [tab]: await packScene(state[tab]) };
}

// The server checks the scene and fills it in. A scene that names no model gets the open one.
export async function prepare(scene, signal) {
  const tab = tabOf(scene);
  const wanted = { ...scene[tab], model: scene[tab].model ?? state[tab]?.model ?? null };
  const reply = await call("prepare", { scene: { [tab]: wanted } }, { signal, remember: !!wanted.model });
  const { model } = reply.state;
  if (JSON.stringify(reply.about) !== JSON.stringify(state.about[model])) set({ about: { ...state.about, [model]: reply.about } });
  return unpackScene(reply.state);
}

export async function openScene(scene) {
  const tab = tabOf(scene);
  const signal = newest[tab]();
  const awaiting = (value) => signal.aborted || set({ opening: { ...state.opening, [tab]: value } });
  awaiting({ model: scene[tab].model ?? state[tab]?.model ?? null });
  try {
    const prepared = await prepare(scene, signal);
    const leaving = state[tab] && (await packScene(state[tab]));
    signal.throwIfAborted();
    if (leaving) set({ parked: { ...state.parked, [tab]: { ...state.parked[tab], [leaving.model]: leaving } } });
    if (tab === "routing") edit(prepared);
    else set({ chat: prepared });
    awaiting(null);
  } catch (error) {
    awaiting(state[tab] ? null : { problem: error.message });
    throw error;
  }
}

export const openModel = (tab, model) => openScene({ [tab]: state.parked[tab][model] ?? { model } });

events.addEventListener("restarted", () => {
  for (const tab of TABS.filter((each) => state[each])) prepare({ [tab]: {} }).catch(complain);
});
