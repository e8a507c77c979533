// Making, opening and saving a deck.
import { $, fill, h } from "../dom.js";
import { onFile } from "../packing.js";
import { currentScene, tabOf } from "../scenes.js";
import { call } from "../server.js";
import { guarded, toast } from "../shell.js";
import { set, state, watch } from "../store.js";
import { present } from "./presenter.js";
import { saveWork, visit } from "./share.js";

const dialog = $("#deck-dialog");
const setScenes = (scenes) => set({ deck: { ...state.deck, scenes } });

function replaceDeck(deck, message) {
  const before = state.deck;
  set({ deck: { title: deck.title ?? "", scenes: deck.scenes ?? [] } });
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
    action("↑", "Move up", move(index - 1), index === 0),
    action("↓", "Move down", move(index + 1), index === scenes().length - 1),
    action("×", "Remove", () => replaceDeck({ ...state.deck, scenes: scenes().toSpliced(index, 1) }, "The scene was removed.")),
  ];
  return h("li", {}, h("div", { className: "row" }, field("input", "title", "Title"), controls), field("textarea", "note", "A note for yourself"));
}

function draw() {
  const { title, scenes } = state.deck;
  $("#deck-title").value = title;
  fill($("#deck-scenes"), scenes.map(sceneRow));
  $("#present").disabled = $("#deck-save").disabled = !scenes.length;
  const shipped = Object.entries(state.status?.shipped_decks ?? {}).map(([value, label]) => h("option", { value }, label));
  fill($("#deck-shipped"), h("option", { value: "", hidden: true }, "Ready-made decks"), shipped);
}

$("#talk").onclick = () => (draw(), dialog.showModal());
$("#deck-title").oninput = ({ target }) => set({ deck: { ...state.deck, title: target.value } });
$("#deck-save").onclick = guarded(() => saveWork("deck.json", state.deck));
$("#present").onclick = () => (dialog.close(), present());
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
    set({ served: state.status.served_deck, slide: null });
    replaceDeck(deck, "This server's deck has replaced yours.");
  }),
);
