// The one store. Values in it are never changed in place, so "changed" means "not the same object".

export const TABS = ["routing", "chat"];

export const state = {
  tab: "routing",
  routing: null, // the two tabs' scenes, as scene.py defines them; gates are Float32Arrays here
  chat: null,
  past: [], // earlier and undone routing scenes
  future: [],
  parked: { routing: {}, chat: {} }, // by model, the scenes of those that are not open
  deck: { title: "", scenes: [] },
  served: null, // a digest of the server's deck, as last taken up
  slide: null, // the scene being presented
  resumeAt: 0, // where the talk was left
  backstage: null, // what was on screen before the talk

  status: null, // from the server
  about: {}, // by model
  opening: {}, // by tab: { model } while one is awaited, { problem } if none could be opened
  connection: "",
  outcome: null,
  influence: null,
  comparing: false,
  answering: null, // "turn:local" or "turn:remote" while one streams
  charted: null, // the turn that the confidence line shows; null for the last
  dark: false,
  theme: null, // "light" or "dark", once the visitor has chosen
};

const UNDO_STEPS = 200;
const watchers = [];
let notifying = false;
let dirty = false;
let gesture = null;

export function set(changes) {
  Object.assign(state, changes);
  dirty = true;
  if (notifying) return;
  notifying = true;
  try {
    while (dirty) {
      dirty = false;
      watchers.forEach((check) => check());
    }
  } finally {
    notifying = false;
  }
}

export const same = (a, b) => a.length === b.length && a.every((value, at) => value === b[at]);

// Calls `run` whenever a value in the list that `select` gives has changed. A null list means "not yet".
export function watch(select, run) {
  let seen = null;
  watchers.push(() => {
    const values = select();
    if (!values || (seen && same(values, seen))) return;
    seen = values;
    run();
  });
}

// An undoable change, which outdates a circuit's scores. Changes that name one gesture undo together.
export function edit(changes, partOf = null) {
  const continued = partOf !== null && partOf === gesture;
  const past = continued || !state.routing ? state.past : [...state.past, state.routing].slice(-UNDO_STEPS);
  gesture = partOf;
  set({ routing: { ...state.routing, circuit: null, ...changes }, past, future: [] });
}

// A change of view, which undo passes over.
export const show = (changes) => set({ routing: { ...state.routing, ...changes } });

// What is typed into a panel. Undo leaves it be, back to the step that brought in another value.
export function retype(field, value) {
  const follow = (scene) => (scene[field] === state.routing[field] ? { ...scene, [field]: value } : scene);
  set({ routing: follow(state.routing), past: state.past.map(follow), future: state.future.map(follow) });
}

export const changeChat = (changes) => set({ chat: { ...state.chat, ...changes } });

function travel(from, to) {
  if (!state[from].length) return;
  const { panel } = state.routing;
  gesture = null;
  set({
    routing: { ...state[from].at(-1), panel },
    [from]: state[from].slice(0, -1),
    [to]: [...state[to], state.routing],
  });
}

export const undo = () => travel("past", "future");
export const redo = () => travel("future", "past");

export const about = (tab = "routing") => state.about[state[tab]?.model];
