// The other end of packing.py.
import { state } from "./store.js";

const packed = new WeakMap();

// A Blob or a Response would be shorter, but waits for the next frame, and an edit's request with it.
async function through(bytes, { readable, writable }) {
  const [writer, reader, parts] = [writable.getWriter(), readable.getReader(), []];
  writer.write(bytes);
  writer.close();
  for (let part; !(part = await reader.read()).done; ) parts.push(part.value);
  const joined = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((at, part) => (joined.set(part, at), at + part.length), 0);
  return joined.buffer;
}

function toBase64(buffer) {
  return btoa(Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join(""));
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

async function deflated(matrix) {
  const text = toBase64(await through(matrix, new CompressionStream("deflate")));
  return text.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

export async function packMatrix(matrix) {
  if (!matrix) return null;
  if (!packed.has(matrix)) packed.set(matrix, deflated(matrix));
  return packed.get(matrix);
}

export async function unpackMatrix(text) {
  if (!text) return null;
  const bytes = fromBase64(text.replaceAll("-", "+").replaceAll("_", "/"));
  const matrix = new Float32Array(await through(bytes, new DecompressionStream("deflate")));
  packed.set(matrix, text);
  return matrix;
}

async function convert(scene, how) {
  return "gates" in scene ? { ...scene, gates: await how(scene.gates), imported: await how(scene.imported) } : scene;
}

// A tab's scene as the server, links and files have it; and back.
export const packScene = (scene) => convert(scene, packMatrix);
export const unpackScene = (scene) => convert(scene, unpackMatrix);

// Makes `button` open a file chooser, and hands `use` the file as the server takes it.
export function onFile(button, input, use) {
  button.onclick = () => input.click();
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) use(() => upload(file));
  };
}

async function upload(file) {
  const limit = state.status.max_upload_bytes;
  if (file.size > limit) throw new Error(`${file.name} is over the limit of ${limit / 1e6} MB.`);
  return { name: file.name, content: toBase64(await file.arrayBuffer()) };
}
