// What both tabs share: the tabs themselves, the theme, messages, the menu and the tooltip.
import { $, $$, fill, h } from "./dom.js";
import { set, state, watch } from "./store.js";
import { aborted } from "./timing.js";

document.documentElement.classList.toggle("framed", parent !== window);
$("#logo").src = new URL("../logo.svg", import.meta.url);

for (const button of $$("[role=tab]")) button.onclick = () => set({ tab: button.dataset.tab });
$("#tabs").onkeydown = ({ key }) => {
  if (key !== "ArrowLeft" && key !== "ArrowRight") return;
  set({ tab: state.tab === "routing" ? "chat" : "routing" });
  $(`#${state.tab}-tab`).focus();
};
watch(
  () => [state.tab],
  () => {
    for (const button of $$("[role=tab]")) {
      const chosen = button.dataset.tab === state.tab;
      button.ariaSelected = chosen;
      $(`#${button.dataset.tab}`).hidden = !chosen;
    }
  },
);

const followTheme = () => set({ dark: document.body.classList.contains("dark") });
new MutationObserver(followTheme).observe(document.body, { attributeFilter: ["class"] });
$("#theme").onclick = () => set({ theme: state.dark ? "light" : "dark" });
watch(() => state.theme && [state.theme], () => document.body.classList.toggle("dark", state.theme === "dark"));
followTheme();

watch(
  () => [state.connection],
  () => Object.assign($("#connection"), { textContent: state.connection, hidden: !state.connection }),
);

let fading;

export function toast(text, { undo, problem = false } = {}) {
  const element = $("#toast");
  const close = () => (element.hidden = true);
  const button = (label, action) => h("button", { className: "small", onclick: () => (close(), action?.()) }, label);
  (document.querySelector("#lab dialog[open]") ?? $("#messages")).append(element);
  fill(element, h("span", {}, text), undo && button("Undo", undo), button("Close"));
  element.classList.toggle("bad", problem);
  element.hidden = false;
  clearTimeout(fading);
  if (!undo) fading = setTimeout(close, 6000 + 50 * text.length);
}

// A complaint is over once something else has worked.
watch(() => [state.past.length > 0 && state.past, state.slide], () => $("#toast").matches(".bad") && ($("#toast").hidden = true));

export function complain(error) {
  if (!aborted(error)) toast(error.message, { problem: true });
}

// For event handlers: a refusal becomes a message.
export const guarded = (work) => async (...given) => {
  if (given[0]?.type === "submit") given[0].preventDefault();
  try {
    await work(...given);
  } catch (error) {
    complain(error);
  }
};

function place(element, x, y, above) {
  const { offsetWidth, offsetHeight } = element;
  element.style.left = `${Math.max(8, Math.min(x, innerWidth - offsetWidth - 8))}px`;
  element.style.top = `${y + offsetHeight < innerHeight ? y : Math.max(8, above - offsetHeight)}px`;
}

export function menu(anchor, ...content) {
  const element = $("#menu");
  const { left, top, bottom } = anchor.getBoundingClientRect();
  fill(element, ...content);
  element.showPopover();
  place(element, left, bottom + 4, top - 4);
  element.querySelector("button:enabled")?.focus({ preventScroll: true });
}

export function choice(label, action, properties = {}) {
  return h("button", { onclick: () => ($("#menu").hidePopover(), guarded(action)()), ...properties }, label);
}

export function tooltip(event, ...content) {
  const element = $("#tooltip");
  element.hidden = !content.length || event.pointerType === "touch";
  fill(element, ...content);
  place(element, event.clientX + 14, event.clientY + 16, event.clientY - 10);
}
