// The chat tab's controls.
import { $, fill, h } from "../dom.js";
import { choice, guarded, menu, toast } from "../shell.js";
import { about, changeChat, state, watch } from "../store.js";
import { saveWork } from "../talks/share.js";
import { currentScene } from "../scenes.js";
import { ask, stop } from "./asking.js";
import "./threshold.js";
import "./turns.js";

const input = $("#question");
let editing = null; // while the last question is being edited: { turns, draft }

function setEditing(next) {
  editing = next;
  $("#send").textContent = next ? "Ask instead" : "Ask";
  $("#edit").textContent = next ? "Cancel the edit" : "Edit";
}

function cancelEdit() {
  input.value = editing.draft;
  setEditing(null);
}

async function send(question, replacing) {
  const [{ turns }, edit] = [state.chat, editing];
  setEditing(null);
  if (!(await ask(replacing ? turns.slice(0, -1) : turns, question))) {
    input.value ||= question;
    return setEditing(edit);
  }
  if (edit) input.value ||= edit.draft;
  const [old, now] = [turns.at(-1), state.chat.turns.at(-1)];
  if (replacing && (old.remote || (old.finished && !now?.finished))) offerBack("The earlier answer was replaced.", turns);
}

const offerBack = (message, turns) => toast(message, { undo: () => (stop(), changeChat({ turns })) });

$("#ask").onsubmit = (event) => {
  event.preventDefault();
  if (state.answering) return;
  const question = input.value;
  input.value = "";
  send(question, editing);
};
input.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("#ask").requestSubmit();
};

$("#stop").onclick = stop;
$("#retry").onclick = () => send(state.chat.turns.at(-1).question, true);
$("#edit").onclick = () => {
  if (editing) return cancelEdit();
  setEditing({ turns: state.chat.turns, draft: input.value });
  input.value = state.chat.turns.at(-1).question;
  input.focus();
};
$("#clear").onclick = () => {
  stop();
  const { turns } = state.chat;
  changeChat({ turns: [] });
  $("#chat-problem").textContent = "";
  offerBack("The conversation was cleared.", turns);
};
$("#export-chat").onclick = guarded(async () => saveWork("conversation.json", await currentScene("chat")));
$("#thinking").onchange = ({ target }) => changeChat({ thinking: target.checked });
$("#tint").onchange = ({ target }) => changeChat({ tint: target.checked });
$("#temperature").onchange = ({ target }) => target.reportValidity() && changeChat({ temperature: target.valueAsNumber });

// With no measurement of the model, examples come with no word on how it fares.
const STARTERS = ["What is the capital of Japan?", "What is 47 times 83?", "Who won the Tour de France in 1931?"];
const measured = () => about("chat").evaluation?.examples ?? [];
const examples = () => (measured().length ? measured() : STARTERS.map((question) => ({ question })));

$("#more-questions").onclick = ({ target }) => menu(target, examples().map(({ question }) => choice(question, () => send(question))));

function drawExamples() {
  const column = (title, correct) => {
    const buttons = examples()
      .filter((example) => example.correct === correct)
      .map(({ question }) => h("button", { onclick: () => send(question) }, question));
    return buttons.length && h("div", {}, h("h3", {}, title), buttons);
  };
  fill($("#questions"), column("It gets these right", true), column("It gets these wrong", false), column("Try one", undefined));
  $("#welcome-about").textContent = measured().length ? "Can the meter tell which is which?" : "The meter moves as the answer is written.";
  $("#thinking-label").hidden = !about("chat").can_think;
}

function drawControls() {
  const { turns, thinking, tint, temperature } = state.chat;
  const stopHadFocus = document.activeElement === $("#stop");
  $("#send").hidden = !!state.answering;
  $("#stop").hidden = !state.answering;
  if (stopHadFocus && !state.answering) input.focus();
  for (const id of ["retry", "edit", "export-chat"]) $(`#${id}`).disabled = !turns.length || !!state.answering;
  $("#clear").disabled = !turns.length;
  $("#welcome").hidden = turns.length > 0;
  $("#thinking").checked = thinking;
  $("#tint").checked = tint;
  $("#temperature").value = temperature;
}

watch(() => state.chat && [state.chat.turns], () => editing && editing.turns !== state.chat.turns && cancelEdit());
watch(() => state.chat && [about("chat")], drawExamples);
watch(() => {
  const { chat, answering } = state;
  return chat && [chat.turns.length, chat.thinking, chat.tint, chat.temperature, answering];
}, drawControls);
