// Text only ever enters the page through `append` and `textContent`, so it stays text.

export const $ = (selector) => document.querySelector(`#lab ${selector}`);
export const $$ = (selector) => [...document.querySelectorAll(`#lab ${selector}`)];

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...children.flat().filter(Boolean));

export function icon(name) {
  return document.createRange().createContextualFragment(`<svg aria-hidden="true"><use href="#i-${name}"/></svg>`);
}

export const colour = (name) => getComputedStyle($("#masthead")).getPropertyValue(`--${name}`).trim();
export const typing = (element) => element.matches("textarea, input:not([type=range], [type=checkbox])");

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
