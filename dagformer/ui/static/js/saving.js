// The visitor's work, kept in their browser. Each window has its own; a new one starts from the latest.
import { packScene } from "./packing.js";
import { openScene } from "./scenes.js";
import { complain, toast } from "./shell.js";
import { set, state, watch } from "./store.js";
import { aborted, throttled } from "./timing.js";

const KEY = "dagformer-lab, version 1";
const TABS = ["routing", "chat"];
let open = {}; // by tab, the model
const onScreen = {}; // by tab, the packed scene
let warned = false;

// Packing takes a moment that a closing page does not have, so it is done at each change.
async function take(tab) {
  const scene = state[tab];
  const packed = await packScene(scene);
  if (state[tab] === scene) onScreen[tab] = packed;
}

function save() {
  const { tab, deck, served, slide, backstage } = state;
  const scenes = { ...state.parked };
  for (const [each, scene] of Object.entries(onScreen)) {
    open[each] = scene.model;
    scenes[each] = { ...scenes[each], [scene.model]: scene };
  }
  const text = JSON.stringify({ tab, deck, served, slide, backstage, open, scenes });
  try {
    sessionStorage[KEY] = localStorage[KEY] = text;
  } catch {
    // Storage is full, or closed to pages in frames. Say so once there is something to lose.
    if (warned || !(state.past.length || state.chat?.turns.length)) return;
    const advice = parent === window ? "" : `, or open ${location.origin} itself`;
    toast(`This browser will not let the page keep your work over a reload. Save it with Share${advice}.`);
    warned = true;
  }
}

function read() {
  try {
    return JSON.parse(sessionStorage[KEY] ?? localStorage[KEY]);
  } catch {
    return null; // a first visit, or storage is blocked
  }
}

async function reopen(tab) {
  const scene = state.parked[tab][open[tab]];
  try {
    if (scene) return await openScene({ [tab]: scene });
  } catch (error) {
    if (aborted(error)) return;
    complain(new Error(`Your earlier work was not reopened. ${error.message}`));
  }
  await openScene({ [tab]: {} }).catch(() => {}); // the tab itself says why
}

// Gives, for each tab, a promise of its being open.
export function restore() {
  const saved = read();
  if (saved) {
    const { tab, deck, served, slide, backstage, scenes } = saved;
    open = saved.open;
    set({ tab, deck, served, slide, backstage, parked: scenes });
  }
  for (const tab of TABS) watch(() => state[tab] && [state[tab]], () => take(tab));
  watch(() => [state.tab, state.routing, state.chat, state.deck, state.slide], throttled(save, 150));
  addEventListener("pagehide", save);
  return Object.fromEntries(TABS.map((tab) => [tab, reopen(tab)]));
}
