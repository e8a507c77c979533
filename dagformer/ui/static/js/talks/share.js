// Links out, with their QR codes.
import { $, download } from "../dom.js";
import { currentScene } from "../scenes.js";
import { call } from "../server.js";
import { guarded } from "../shell.js";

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
