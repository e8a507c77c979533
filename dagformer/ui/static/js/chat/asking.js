// Streams an answer into the conversation, from the local model or the larger one.
import { $ } from "../dom.js";
import { whole } from "../format.js";
import { recalls, stream } from "../server.js";
import { changeChat, set, state, watch } from "../store.js";
import { aborted, latest, sleep } from "../timing.js";

const REPLAY_PACE = 70; // milliseconds a token, for an answer that was computed ahead of its scene
const newest = latest();
let ours = null; // the turns as the running answer last left them

export const drafts = new Map(); // "turn:side": the latest HTML of an answer that is still streaming
export const low = (turn) => turn.confidence < state.chat.threshold;

export function answerRequest({ model, temperature, thinking }, earlier, question) {
  const turns = [...earlier.map(({ question, answer, remote }) => ({ question, answer, remote })), { question }];
  return { scene: { model, temperature, thinking, turns } };
}

export function stop() {
  newest();
  drafts.clear();
  set({ answering: null });
}

function write(turns) {
  ours = turns;
  changeChat({ turns });
}

// Gives whether the job ran to its end.
async function run(key, job) {
  stop();
  const signal = newest();
  ours = state.chat.turns;
  $("#chat-problem").textContent = "";
  set({ answering: key });
  try {
    await job(signal);
    return true;
  } catch (error) {
    if (!aborted(error)) $("#chat-problem").textContent = error.message;
    return false;
  } finally {
    if (!signal.aborted) stop();
  }
}

// Gives whether the question was taken. If not, the conversation is as it was.
export async function ask(earlier, question) {
  const [before, index] = [state.chat.turns, earlier.length];
  const payload = answerRequest(state.chat, earlier, question);
  const ahead = recalls("answer", payload);
  let turn = { question, answer: "", thought: "", confidence: null, finished: false, tokens: [], remote: null };

  await run(`${index}:local`, async (signal) => {
    write([...earlier, turn]);
    for await (const { token, finished, html } of stream("answer", payload, { signal, remember: ahead })) {
      if (ahead) await sleep(REPLAY_PACE, signal);
      const [text, confidence, thinking] = token;
      const part = thinking ? "thought" : "answer";
      if (html !== null) drafts.set(`${index}:local`, html);
      turn = { ...turn, [part]: turn[part] + text, confidence, finished, tokens: [...turn.tokens, token] };
      write([...earlier, turn]);
      if (finished) set({ answering: null }); // the server may still be reading ahead for the next turn
    }
  });

  if (state.chat.turns[index] !== turn) return true; // the visitor has moved on
  if (!turn.tokens.length) return write(before), false;
  if (turn.finished) $("#spoken").textContent = `${turn.answer} Confidence ${whole(turn.confidence)}: ${low(turn) ? "hand off" : "keep"}.`;
  if (turn.finished && low(turn) && $("#auto").checked && !state.answering) handOff(index);
  return true;
}

// A scene that ends on a question is answered live. This gives the arguments for `ask`.
export function unanswered({ turns }) {
  const last = turns.at(-1);
  return last && !last.answer && !last.tokens.length ? [turns.slice(0, -1), last.question] : null;
}

export const answerOpenQuestion = () => unanswered(state.chat) && ask(...unanswered(state.chat));

export function handOff(index) {
  const { turns } = state.chat;
  const payload = answerRequest(state.chat, turns.slice(0, index), turns[index].question);
  const { model, host } = state.status.handoff;
  let remote = { model, answer: "", finished: false };
  return run(`${index}:remote`, async (signal) => {
    // Not sent again by itself: each try is a conversation leaving the machine.
    for await (const { text, finished, html } of stream("handoff", { ...payload, host }, { signal, patient: false })) {
      if (html !== null) drafts.set(`${index}:remote`, html);
      remote = { ...remote, answer: remote.answer + text, finished };
      if (remote.answer) write(turns.with(index, { ...turns[index], remote }));
    }
  });
}

// Another conversation has taken this one's place: a link, a scene or another model.
watch(() => state.chat && [state.chat.turns], () => state.answering && state.chat.turns !== ours && stop());
