// The visitor's work, kept in their browser. Each window has its own; a new one starts from the latest.
import { currentScene, openScene } from "./scenes.js";
import { complain, toast } from "./shell.js";
import { set, state, watch } from "./store.js";
import { aborted, throttled } from "./timing.js";

const KEY = "dagformer-lab, version 1";
const TABS = ["routing", "chat"];
let open = {}; // by tab, the model
let warned = false;

async function save() {
  const { tab, deck, served, slide, backstage } = state;
  const scenes = structuredClone(state.parked);
  for (const each of TABS.filter((name) => state[name])) {
    open[each] = state[each].model;
    scenes[each][open[each]] = (await currentScene(each))[each];
  }
  const text = JSON.stringify({ tab, deck, served, slide, backstage, open, scenes });
  try {
    sessionStorage[KEY] = localStorage[KEY] = text;
  } catch {
    if (!warned) toast("This browser will not keep your work over a reload. Save it with Share or Talk.", { problem: true });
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
  watch(() => [state.tab, state.routing, state.chat, state.deck, state.slide], throttled(save, 150));
  addEventListener("pagehide", save);
  return Object.fromEntries(TABS.map((tab) => [tab, reopen(tab)]));
}
