// Plotly, fetched when the first chart is needed, in the page's own type and colours.
import { colour, download, h } from "./dom.js";
import { guarded } from "./shell.js";
import { state, watch } from "./store.js";

const figures = new Map(); // element: the function that describes its chart
let loading;

function plotly() {
  loading ??= new Promise((resolve, reject) => {
    const onerror = () => ((loading = null), reject(new Error("The charts could not be loaded.")));
    document.head.append(h("script", { src: new URL("../plotly.js", import.meta.url), onload: resolve, onerror }));
  });
  return loading.then(() => window.Plotly);
}

// Plotly reads tags and entities in any label.
export const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function axis(title, more = {}) {
  const line = colour("line");
  return { title: { text: title, standoff: 8 }, gridcolor: line, linecolor: line, zeroline: false, automargin: true, fixedrange: true, ...more };
}

function themed({ data, layout }, size, background = "rgba(0,0,0,0)") {
  const font = { family: "IBM Plex Sans, system-ui, sans-serif", size, color: colour("soft") };
  const base = {
    font,
    paper_bgcolor: background,
    plot_bgcolor: background,
    margin: { l: 8, r: 12, t: 2 * size, b: 8 },
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: colour("ink"), bordercolor: colour("ink"), font: { ...font, color: colour("card") } },
  };
  return { data, layout: { ...base, ...layout } };
}

// `describe` gives { data, layout }. It is called again when the theme or the size changes.
export const plot = guarded(async (element, describe) => {
  if (!figures.has(element)) {
    const button = (format) =>
      h("button", { className: "small", onclick: () => saveFigure(`${element.id}.${format}`, figures.get(element)) }, format.toUpperCase());
    element.append(h("div", { className: "chart" }), h("figcaption", {}, button("svg"), button("png")));
    resizing.observe(element);
  }
  figures.set(element, describe);
  if (!element.offsetWidth) return;
  const Plotly = await plotly();
  const { data, layout } = themed(figures.get(element)(), 0.92 * parseFloat(getComputedStyle(element).fontSize));
  const size = { width: element.clientWidth, height: element.clientHeight };
  await Plotly.react(element.firstChild, data, { ...layout, ...size }, { displayModeBar: false });
});

const resizing = new ResizeObserver((entries) => entries.forEach(({ target }) => plot(target, figures.get(target))));
watch(() => [state.dark], () => figures.forEach((describe, element) => plot(element, describe)));

// At a slide's size and in type that reads on one.
export const saveFigure = guarded(async (name, describe) => {
  const format = name.split(".").at(-1);
  const options = { format, width: 1280, height: 720, scale: format === "png" ? 2 : 1 };
  const url = await (await plotly()).toImage(themed(describe(), 22, colour("card")), options);
  download(name, await (await fetch(url)).blob());
});
