// Making, opening and saving a deck.
import { $, fill, h } from "../dom.js";
import { onFile } from "../packing.js";
import { currentScene, prepare, tabOf } from "../scenes.js";
import { call } from "../server.js";
import { guarded, toast } from "../shell.js";
import { set, state, watch } from "../store.js";
import { leave, present } from "./presenter.js";
import { saveWork } from "./share.js";
import { visit } from "./visiting.js";

const dialog = $("#deck-dialog");
const setScenes = (scenes) => set({ deck: { ...state.deck, scenes } });

function replaceDeck(deck, message) {
  const before = state.deck;
  set({ deck: { title: deck.title ?? "", scenes: deck.scenes }, resumeAt: 0 });
  draw();
  if (before.scenes.length) toast(message, { undo: () => (set({ deck: before }), draw()) });
}

function sceneRow(scene, index) {
  const scenes = () => state.deck.scenes;
  const field = (tag, key, label) => {
    const oninput = ({ target }) => setScenes(scenes().with(index, { ...scenes()[index], [key]: target.value }));
    return h(tag, { value: scene[key] ?? "", placeholder: label, ariaLabel: `Scene ${index + 1}: ${label}`, oninput });
  };
  const action = (text, label, onclick, disabled = false) =>
    h("button", { className: "small", title: label, ariaLabel: `Scene ${index + 1}: ${label}`, onclick: guarded(onclick), disabled }, text);
  const move = (to) => () => {
    setScenes(scenes().with(index, scenes()[to]).with(to, scenes()[index]));
    draw();
    $("#deck-scenes").children[to].querySelector("input").focus();
  };
  const controls = [
    h("small", {}, tabOf(scene)),
    action("Show", "Show", () => (dialog.close(), visit(scenes()[index]))),
    action("▶", "Present from here", () => (dialog.close(), present(index))),
    action("↑", "Move up", move(index - 1), index === 0),
    action("↓", "Move down", move(index + 1), index === scenes().length - 1),
    action("×", "Remove", () => replaceDeck({ ...state.deck, scenes: scenes().toSpliced(index, 1) }, "The scene was removed.")),
  ];
  const problem = h("p", { className: "problem" });
  if (dialog.open) prepare(scene).catch((error) => (problem.textContent = error.message)); // now, not on stage
  return h("li", {}, h("div", { className: "row" }, field("input", "title", "Title"), controls), field("textarea", "note", "A note for yourself"), problem);
}

function draw() {
  const { title, scenes } = state.deck;
  $("#deck-title").value = title;
  fill($("#deck-scenes"), scenes.map(sceneRow));
  $("#present").textContent = state.resumeAt ? `Resume at scene ${state.resumeAt + 1}` : "Present";
  $("#present").disabled = $("#deck-save").disabled = !scenes.length;
  const shipped = Object.entries(state.status?.shipped_decks ?? {}).map(([value, label]) => h("option", { value }, label));
  fill($("#deck-shipped"), h("option", { value: "", hidden: true }, "Ready-made decks"), shipped);
}

$("#talk").onclick = () => (dialog.showModal(), draw());
$("#deck-title").oninput = ({ target }) => set({ deck: { ...state.deck, title: target.value } });
$("#deck-save").onclick = guarded(() => saveWork("deck.json", state.deck));
$("#present").onclick = () => (dialog.close(), present(state.resumeAt));
$("#deck-add").onclick = guarded(async () => {
  setScenes([...state.deck.scenes, await currentScene()]);
  draw();
  $("#deck-scenes li:last-child input").focus();
});
$("#deck-shipped").onchange = guarded(async ({ target }) => replaceDeck(await call("deck", { name: target.value }), "The deck was replaced."));

onFile(
  $("#deck-open"),
  $("#deck-file"),
  guarded(async (read) => {
    const file = await call("deck", await read());
    if (file.routing || file.chat) return dialog.close(), visit(file);
    replaceDeck(file, "The deck was replaced.");
  }),
);

// The served deck is taken up once, and again when its file has changed; edits to it are kept until then.
watch(
  () => state.status?.served_deck && [state.status.served_deck],
  guarded(async () => {
    if (state.served === state.status.served_deck) return;
    const deck = await call("deck", {});
    await leave();
    set({ served: state.status.served_deck });
    replaceDeck(deck, "This server's deck has replaced yours.");
  }),
);
