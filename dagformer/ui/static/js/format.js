import { h } from "./dom.js";

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const whole = (share) => `${Math.round(100 * share)}%`.replace("-", "−");

export function percent(share) {
  if (share < 0.00005) return "<0.01%";
  return `${(100 * share).toFixed(share < 0.01 ? 2 : 1)}%`;
}

// Two significant digits where the usual decimals would print zero.
export function signed(number, decimals = 2) {
  const size = Math.abs(number);
  if (size < 5e-6) return "0";
  const digits = size < 10 ** -decimals ? size.toPrecision(1) : size.toFixed(decimals);
  return (number < 0 ? "−" : "+") + digits;
}

const MARKS = { " ": "·", "\n": "↵", "\t": "⇥" };
const UNSEEN = /([\p{White_Space}\p{Cc}\p{Cf}])/u;
const mark = (character) => MARKS[character] ?? `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;

// A token with its spaces and control characters made visible: as a string, and as an element.
export const visible = (text) => text.split(UNSEEN).map((part, at) => (at % 2 ? mark(part) : part)).join("");

export function token(text) {
  const parts = text.split(UNSEEN).map((part, at) => (at % 2 ? h("i", { ariaHidden: "true" }, mark(part)) : part));
  return h("span", { className: "token" }, parts);
}

// A token in a sentence.
export const quoted = (text) => `“${visible(text.trim() ? text.replace(/^ /, "") : text)}”`;
