// Text only ever enters the page through `append` and `textContent`, so it stays text.

export const $ = (selector) => document.querySelector(`#lab ${selector}`);
export const $$ = (selector) => [...document.querySelectorAll(`#lab ${selector}`)];

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...children.flat().filter(Boolean));

// Sets only the properties that differ from the last update, which spares the browser a restyle.
export function update(element, properties) {
  for (const [name, value] of Object.entries(properties)) if (element.last?.[name] !== value) element[name] = value;
  element.last = properties;
}

export function icon(name) {
  return document.createRange().createContextualFragment(`<svg aria-hidden="true"><use href="#i-${name}"/></svg>`);
}

// Remembered for each theme, because asking makes the browser work out every style there and then.
const colours = {};
export const colour = (name) => (colours[document.body.className + name] ||= getComputedStyle($("#masthead")).getPropertyValue(`--${name}`).trim());
export const typing = (element) => element.matches("textarea, input:not([type=range], [type=checkbox])");

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
