// Links out, with their QR codes; and links in.
import { $, download } from "../dom.js";
import { currentScene, openScene, tabOf } from "../scenes.js";
import { call } from "../server.js";
import { guarded, toast } from "../shell.js";
import { set, state } from "../store.js";

export async function saveWork(name, work) {
  download(name, JSON.stringify(await call("saved", { work }), null, 1));
}

export async function share(scene, slide = null) {
  const { url, qr, local } = await call("link", { scene, slide, page: location.origin + location.pathname });
  $("#qr").hidden = !qr;
  if (qr) $("#qr").src = qr;
  $("#link-row").hidden = !url;
  $("#link").value = url ?? "";
  $("#copy").textContent = "Copy";
  $("#link-about").textContent = [
    !url && "This scene is too large for a link, so it was saved as a file. Open that under Talk.",
    url && !qr && "This link is too long for a QR code.",
    local && "Other devices cannot reach this address. Start the app with --host and --public-url to let them.",
  ].filter(Boolean).join(" ");
  $("#save-scene").onclick = guarded(() => saveWork("scene.json", scene));
  $("#share-dialog").showModal();
  if (!url) await saveWork("scene.json", scene);
}

$("#share").onclick = guarded(async () => share(await currentScene()));
$("#copy").onclick = async () => {
  $("#link").select();
  // The clipboard is closed to pages served over plain HTTP.
  const copied = await navigator.clipboard?.writeText($("#link").value).then(() => true, () => false);
  $("#copy").textContent = copied ? "Copied" : "Press Ctrl+C";
};

// Opens a scene over the visitor's work, and offers that back.
export async function visit(scene) {
  const tab = tabOf(scene);
  const before = state[tab] && (await currentScene(tab));
  const worked = tab === "routing" ? state.past.length || state.parked.routing[before?.routing.model] : state.chat?.turns.length;
  await openScene(scene);
  set({ tab });
  if (before && worked) toast(`Opened ${scene.title ? `“${scene.title}”` : "the scene"}.`, { undo: guarded(() => openScene(before)) });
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
