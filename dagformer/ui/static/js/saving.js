// The visitor's work, kept in their browser. Each window has its own; a new one starts from the latest.
import { packScene } from "./packing.js";
import { openScene } from "./scenes.js";
import { complain, toast } from "./shell.js";
import { TABS, set, state, watch } from "./store.js";
import { aborted, throttled } from "./timing.js";

const KEY = "dagformer-lab, version 1";
let open = {}; // by tab, the model
const onScreen = {}; // by tab, the packed scene
let lastShared = null;
let warned = false;

// Packing takes a moment that a closing page does not have, so it is done at each change.
async function take(tab) {
  const scene = state[tab];
  const packed = await packScene(scene);
  if (state[tab] === scene) onScreen[tab] = packed;
}

// Each tab's model, and every model's scene.
export function work() {
  const scenes = { ...state.parked };
  for (const [tab, scene] of Object.entries(onScreen)) {
    open[tab] = scene.model;
    scenes[tab] = { ...scenes[tab], [scene.model]: scene };
  }
  return { tab: state.tab, open: { ...open }, scenes };
}

function save() {
  const { deck, served, theme, slide, backstage } = state;
  const shared = JSON.stringify({ deck, served, theme, ...(backstage ?? work()) }); // a talk stays in its window
  try {
    sessionStorage[KEY] = JSON.stringify({ deck, served, theme, slide, backstage, ...work() });
    if (shared !== lastShared) localStorage[KEY] = lastShared = shared; // an idle window overwrites nothing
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
    const { tab, deck, served, theme, slide = null, backstage = null, scenes } = saved;
    open = saved.open;
    set({ tab, deck, served, theme, slide, backstage, parked: scenes });
  }
  for (const tab of TABS) watch(() => state[tab] && [state[tab]], () => take(tab));
  watch(() => [state.tab, state.routing, state.chat, state.deck, state.theme, state.slide, state.backstage], throttled(save, 150));
  addEventListener("pagehide", save);
  return Object.fromEntries(TABS.map((tab) => [tab, reopen(tab)]));
}
