// Calls to calls.py, through Gradio's HTTP API.
import { set, state } from "./store.js";
import { aborted, sleep } from "./timing.js";

const API = new URL("gradio_api/", document.baseURI);
const REMEMBERED_CHARACTERS = 30_000_000;
const remembered = new Map(); // request: its updates, as text
const idleSessions = []; // reused, because the server keeps a little for each session that it has seen

// Not the request's fault: it is worth sending again.
class Passing extends Error {}
const gone = () => new Passing("The server is not answering. Your work is safe.");

// "loading": a model is on its way. "restarted": another process is answering, perhaps with other models.
export const events = new EventTarget();
let server = null;

function recognise(identity) {
  const restarted = server !== null && server !== identity;
  server = identity;
  if (!restarted) return;
  remembered.clear();
  events.dispatchEvent(new Event("restarted"));
}

// Yields a call's updates. Until the first arrives, it waits out a restart, a full queue or a loading model.
export async function* stream(name, payload, { signal, remember = false, patient = true } = {}) {
  const body = JSON.stringify(payload);
  const key = name + body;
  if (remember && remembered.has(key)) {
    for (const text of remembered.get(key)) {
      signal?.throwIfAborted();
      yield JSON.parse(text)[1];
    }
    return;
  }
  const seen = [];
  for (let started = false; ; await sleep(500, signal)) {
    try {
      for await (const text of exchange(name, body, signal)) {
        const [identity, update] = JSON.parse(text);
        recognise(identity);
        if (update.loading) events.dispatchEvent(new Event("loading"));
        if (update.busy) throw new Passing(update.error);
        if (update.error) throw update.loading ? new Passing() : new Error(update.error);
        started = true;
        if (remember) seen.push(text);
        signal?.throwIfAborted();
        yield update;
      }
      if (remember) keep(key, seen);
      return;
    } catch (error) {
      if (!(error instanceof Passing)) throw error;
      if (started) throw new Error("The connection to the server was lost.");
      if (!patient) throw new Error(error.message);
      if (error.message) set({ connection: `${error.message} Trying again…` });
    }
  }
}

export async function call(name, payload, options) {
  let last;
  for await (last of stream(name, payload, options));
  return last;
}

export const recalls = (name, payload) => remembered.has(name + JSON.stringify(payload));

function keep(key, updates) {
  remembered.set(key, updates);
  let size = 0;
  for (const [request, texts] of [...remembered].reverse()) {
    size += texts.reduce((sum, text) => sum + text.length, request.length);
    if (size > REMEMBERED_CHARACTERS) remembered.delete(request);
  }
}

async function* exchange(name, payload, signal) {
  try {
    if (name === "outcome") yield (await (await send(`run/${name}`, { data: [payload] })).json()).data[0];
    else yield* queued(name, payload, signal);
  } catch (error) {
    throw error instanceof TypeError && !aborted(error) ? gone() : error;
  }
}

async function send(path, content, more = {}) {
  const headers = { "Content-Type": "application/json", ...more };
  const reply = await fetch(new URL(path, API), content && { method: "POST", headers, body: JSON.stringify(content) });
  if (reply.status === 503) throw new Passing("The server is busy.");
  if (reply.status === 413) throw new Error("That is over the server's size limit.");
  if (reply.status === 401) throw new Error("Reload the page to sign in again. Your work is kept.");
  if (!reply.ok) throw gone();
  if (state.connection) set({ connection: "" });
  return reply;
}

async function* queued(name, payload, signal) {
  const session = idleSessions.pop() ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  // Never abandoned half-way: a job that was queued but not listened to could not be stopped.
  const ticket = await send(`call/${name}`, { data: [payload], session_hash: session }, await zeroGpuHeaders(name));
  const reply = await send(`call/${name}/${(await ticket.json()).event_id}`);
  const lines = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => lines.cancel().catch(() => {}), { once: true });
    let [buffer, streamed, complete] = ["", false, false];
    for (let read; !(read = await lines.read()).done; ) {
      const messages = (buffer + read.value).split("\n\n");
      buffer = messages.pop();
      for (const message of messages) {
        const [, event, data] = message.match(/^event: (\w+)\ndata: (.*)$/s);
        if (event === "error") throw gone();
        streamed ||= event === "generating";
        complete ||= event === "complete";
        // A stream's closing message repeats its last update.
        const text = event === "generating" || (event === "complete" && !streamed) ? JSON.parse(data)[0] : null;
        if (typeof text === "string") yield text;
      }
    }
    signal?.throwIfAborted();
    if (!complete) throw gone();
    idleSessions.push(session);
  } finally {
    lines.cancel().catch(() => {}); // hanging up is what stops the job
  }
}

// On ZeroGPU the page around the Space says whose quota pays. Gradio has already shaken hands with it.
function zeroGpuHeaders(name) {
  if (name !== "answer" || !window.supports_zerogpu_headers) return {};
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  });
}
