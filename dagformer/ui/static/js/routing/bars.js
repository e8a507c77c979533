// The next-token distribution: intact as an outline, rewired filled.
import { $, fill, h } from "../dom.js";
import { count, percent, signed, token } from "../format.js";
import { call } from "../server.js";
import { choice, guarded, menu } from "../shell.js";
import { state, watch } from "../store.js";
import { nodeName, tally } from "./graph.js";
import { attempt, outcome, outcomeOf, request } from "./outcome.js";

const SCALES = [0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1];
const rows = new Map(); // by token id, in the order in which they appeared
let subject; // the prompt that the order and the scale belong to
let scale;

function makeRow(id) {
  const track = h("span", { className: "track" }, h("span", { className: "fill" }), h("span", { className: "outline" }));
  const cells = ["name", "was", "now", "change"].map((className) => h("span", { className }));
  const row = h("button", { className: "bar", ariaHasPopup: "true" }, cells[0], track, cells.slice(1));
  row.dataset.id = id;
  row.onclick = () => menu(row, options(outcome().bars.find((bar) => bar.id === id)));
  return row;
}

function draw() {
  const { bars, tokens, target, against, scene } = outcome();
  const about = JSON.stringify([scene.model, tokens]);
  if (about !== subject) [subject, scale] = [about, 0];
  const longest = Math.max(...bars.flatMap((bar) => [bar.intact, bar.routed]));
  for (const [id, row] of rows) {
    if (scale && bars.some((bar) => bar.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  scale = Math.max(scale, SCALES.find((size) => size >= longest) ?? 1);

  for (const { id, text, intact, ...bar } of bars) {
    if (!rows.has(id)) rows.set(id, $("#bars").appendChild(makeRow(id)));
    const row = rows.get(id);
    const routed = state.comparing ? intact : bar.routed;
    const [name, track, was, now, change] = row.children;
    const points = 100 * (routed - intact);
    const moved = Math.abs(points) >= 0.001;
    const twin = bars.some((other) => other.id !== id && other.text === text);
    row.className = `bar ${id === target ? "target" : id === against ? "rival" : ""}`;
    row.title = `Token ${id}${id === target ? ", the target" : id === against ? ", the rival" : ""}`;
    Object.assign(row.dataset, { intact, routed });
    fill(name, token(text), twin && h("small", {}, ` #${id}`));
    track.style.cssText = `--intact: ${intact / scale}; --routed: ${routed / scale}`;
    was.textContent = moved ? `${percent(intact)} →` : "";
    now.textContent = percent(routed);
    change.textContent = moved ? signed(points, 1) : "";
  }
  $("#bars").style.setProperty("--rows", bars.length);
}

export function changes(scene, { ofAll = false } = {}) {
  const { cut, weakened, edges } = tally(scene);
  const knocked = Object.keys(scene.heads).map(Number);
  return [
    cut && (ofAll ? `${cut.toLocaleString("en")} of ${count(edges, "edge")} cut` : `${count(cut, "edge")} cut`),
    weakened && `${count(weakened, "edge")} weakened`,
    knocked.length && `${knocked.length > 2 ? count(knocked.length, "head") : knocked.map(nodeName).join(" and ")} knocked out`,
    scene.norm !== "none" && `the ${scene.norm} norm`,
  ].filter(Boolean);
}

function drawSummary() {
  const { scene, kl, milliseconds } = outcome();
  const made = changes(scene).join(" · ") || "Intact";
  const divergence = kl < 1e-8 ? "0" : kl.toPrecision(2);
  $("#summary").textContent = state.comparing ? "Showing the intact model" : `${made} · KL ${divergence} · ${Math.ceil(milliseconds)} ms`;
}

function options({ id, text, routed }) {
  const { target, against, tokens, scene } = outcome();
  const aim = (goal) => () => attempt({ target, against, ...goal });
  const ids = [...tokens.map((each) => each.id), id];
  const longer = { ids, target: null, against: null };
  const append = async () => attempt({ ...longer, prompt: (await outcomeOf({ ...scene, ...longer })).text });
  return [
    h("p", {}, token(text), ` ${percent(routed)}`),
    id !== target && choice("Make it the target", aim({ target: id, against: id === against ? target : against })),
    id !== against && (id !== target || against !== null) &&
      choice("Make it the rival", aim({ target: id === target ? against : target, against: id })),
    id === against && choice("Use no rival", aim({ against: null })),
    !scene.contrast && choice("Append it to the prompt", append),
  ];
}

$("#track").onsubmit = guarded(async () => {
  const { tokens } = await call("spellings", { scene: await request(state.routing), text: $("#track-text").value });
  $("#track-text").value = "";
  menu($("#track"), tokens.flatMap(options));
});

watch(() => state.routing && outcome() && [outcome(), state.comparing], () => (draw(), drawSummary()));
