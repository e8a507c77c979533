// The conversation: each answer with its own meter.
import { $, fill, h } from "../dom.js";
import { signed, whole } from "../format.js";
import { call } from "../server.js";
import { set, state, watch } from "../store.js";
import { drafts, handOff, low } from "./asking.js";

const log = $("#conversation");
const views = []; // one for each turn, kept so that its meter can slide

function makeView(index) {
  const part = (tag, className, ...children) => h(tag, { className }, ...children);
  const view = {
    question: part("p", "question"),
    thought: part("p", "thought"),
    text: part("div", "text"),
    gauge: h("div", { className: "gauge", role: "meter", ariaLabel: "Confidence", ariaValueMin: 0, ariaValueMax: 100 }, h("span"), h("i")),
    share: part("b", "share"),
    verdict: part("span", "verdict"),
    send: h("button", { className: "small handoff", onclick: () => handOff(index) }),
    from: part("h3", "from"),
    remoteText: part("div", "text"),
  };
  view.fold = h("details", {}, h("summary", {}, "Thinking"), view.thought);
  view.answer = part("div", "answer", view.fold, view.text, part("div", "meter", view.gauge, view.share, view.verdict), view.send);
  view.remote = part("div", "remote", view.from, view.remoteText);
  view.root = part("article", "turn", view.question, view.answer, view.remote);
  view.answer.tabIndex = 0;
  view.answer.onfocus = () => set({ charted: index });
  return view;
}

// The only HTML that enters the page is what the server has just rendered, with raw HTML and images off.
function showHtml(element, html) {
  element.innerHTML = html;
  element.classList.add("formatted");
  for (const link of element.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
}

function showPlain(element, ...content) {
  fill(element, ...content);
  element.classList.remove("formatted");
}

async function drawText(element, text, key) {
  const shown = element.shown;
  if (state.answering === key) {
    element.shown = null;
    return drafts.has(key) ? showHtml(element, drafts.get(key)) : showPlain(element, text);
  }
  if (shown === text) return;
  element.shown = text;
  if (shown !== null) showPlain(element, text); // a draft can stay until its last words are formatted
  const reply = text && (await call("render", { text }, { remember: true }).catch(() => null));
  if (element.shown === text) reply ? showHtml(element, reply.html) : showPlain(element, text);
}

// The first token has no earlier score to have moved.
function drawTinted(element, tokens) {
  element.shown = undefined;
  const words = tokens.map(([text, confidence, thinking], at) => {
    const move = at ? confidence - tokens[at - 1][1] : 0;
    const style = `background: color-mix(in srgb, var(--${move < 0 ? "rival" : "target"}) ${Math.min(55, 500 * Math.abs(move))}%, transparent)`;
    return !thinking && h("span", { className: "tinted", style, title: `${whole(confidence)}, ${signed(100 * move, 1)} points` }, text);
  });
  showPlain(element, words);
}

function drawTurn(view, turn, index) {
  const { threshold, tint } = state.chat;
  const { confidence, finished, remote } = turn;
  const [streaming, handing] = ["local", "remote"].map((side) => state.answering === `${index}:${side}`);
  const endpoint = state.status?.handoff;

  view.question.textContent = turn.question;
  view.fold.hidden = !turn.thought;
  view.thought.textContent = turn.thought;
  if (tint) drawTinted(view.text, turn.tokens);
  else drawText(view.text, turn.answer, `${index}:local`);

  view.answer.className = `answer ${low(turn) ? "low" : "high"} ${finished ? "final" : "provisional"}${streaming ? " streaming" : ""}`;
  view.gauge.style.cssText = `--confidence: ${confidence ?? 0}; --threshold: ${threshold}`;
  view.gauge.ariaValueNow = 100 * (confidence ?? 0);
  view.share.textContent = confidence === null ? "" : whole(confidence);
  view.verdict.textContent =
    finished ? (low(turn) ? "Hand off" : "Keep")
    : streaming ? "provisional"
    : confidence === null ? "not answered yet"
    : "provisional: the answer is unfinished";

  view.send.hidden = !endpoint || streaming || confidence === null || !low(turn) || !!remote?.finished;
  view.send.disabled = !!state.answering;
  view.send.textContent = endpoint ? `Send this conversation to ${endpoint.model} at ${endpoint.host}` : "";
  view.remote.hidden = !remote && !handing;
  view.from.textContent = `${remote?.model ?? endpoint?.model}, the larger model${remote && !remote.finished && !handing ? " (unfinished)" : ""}`;
  view.remote.classList.toggle("streaming", handing);
  drawText(view.remoteText, remote?.answer ?? "", `${index}:remote`);
}

let settings = "";

function draw() {
  const { turns, threshold, tint } = state.chat;
  const grown = turns.length > views.length;
  const following = grown || log.scrollHeight - log.scrollTop - log.clientHeight < 60;
  const before = settings;
  settings = JSON.stringify([threshold, tint, state.answering, state.status?.handoff]);
  for (const view of views.splice(turns.length)) view.root.remove();
  turns.forEach((turn, index) => {
    const view = (views[index] ??= makeView(index));
    if (!view.root.isConnected) $("#turns").append(view.root);
    if (view.turn !== turn || settings !== before) drawTurn(view, turn, index);
    view.turn = turn;
  });
  if (following) log.scrollTop = log.scrollHeight;
  if (grown) set({ charted: null });
}

watch(() => state.chat && [state.chat, state.answering, state.status], draw);
