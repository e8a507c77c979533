// Scenes that come from outside: links, files and the deck's list.
import { answerOpenQuestion } from "../chat/asking.js";
import { currentScene, openScene, tabOf } from "../scenes.js";
import { call } from "../server.js";
import { guarded, toast } from "../shell.js";
import { set, state } from "../store.js";
import { leave } from "./presenter.js";

// Opens a scene over the visitor's work, and offers that back.
export async function visit(scene) {
  await leave();
  const tab = tabOf(scene);
  const before = state[tab] && (await currentScene(tab));
  const worked = tab === "routing" ? state.past.length || state.parked.routing[before?.routing.model] : state.chat?.turns.length;
  await openScene(scene);
  set({ tab });
  if (before && worked) toast(`Opened ${scene.title ? `“${scene.title}”` : "the scene"}.`, { undo: guarded(() => openScene(before)) });
  if (scene.chat) answerOpenQuestion();
}

async function linkedScene(kind, value) {
  if (kind === "scene") return call("unlink", { text: value });
  const scene = (await call("deck", {})).scenes?.[value - 1];
  if (!scene) throw new Error(`This server's deck has no scene ${value}.`);
  return scene;
}

// A Space hands its frame the link again at every reload, which must not undo the work done since.
function seenBefore(hash) {
  try {
    const seen = sessionStorage.link === hash && parent !== window;
    sessionStorage.link = hash;
    return seen;
  } catch {
    return false;
  }
}

export function openAddress(opened) {
  const follow = guarded(async () => {
    const { hash } = location;
    const [, kind, value] = hash.match(/^#(scene|slide)=(.*)/) ?? [];
    if (!kind) return;
    const forget = () => history.replaceState(null, "", location.pathname + location.search);
    if (seenBefore(hash)) return forget();
    try {
      const scene = await linkedScene(kind, value);
      if (!state[tabOf(scene)]) set({ tab: tabOf(scene) });
      await opened[tabOf(scene)];
      await visit(scene);
    } finally {
      forget();
    }
  });
  addEventListener("hashchange", follow);
  follow();
}
