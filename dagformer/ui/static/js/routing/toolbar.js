// Presets, typed edges, undo, reset, hold to compare, and the controls of an imported matrix.
import { $, h, typing } from "../dom.js";
import { count } from "../format.js";
import { unpackMatrix } from "../packing.js";
import { call } from "../server.js";
import { guarded, menu, toast } from "../shell.js";
import { about, edit, redo, set, show, state, undo, watch } from "../store.js";
import { latest } from "../timing.js";
import { allCells, edgeOf, startingPoint, switchCells } from "./graph.js";

const newest = latest();
const rewire = (more, signal) => call("rewire", { scene: { model: state.routing.model }, ...more }, { signal, remember: true });

export async function applyPreset(name, parameters = {}) {
  const { model } = state.routing;
  const gates = await unpackMatrix((await rewire({ preset: { name, parameters } }, newest())).gates);
  if (state.routing.model === model) edit({ gates, cut_under: 0 });
}

function presetRow({ name, title, description, parameters }) {
  const inputs = Object.entries(parameters).map(([key, { default: value, minimum: min, maximum: max, step }]) =>
    h("input", { type: "number", name: key, min, max, step, value, required: true }),
  );
  const apply = guarded(async (event) => {
    if (!form.reportValidity()) return;
    if (event.type === "submit") $("#menu").hidePopover();
    await applyPreset(name, Object.fromEntries(inputs.map((input) => [input.name, input.valueAsNumber])));
  });
  const button = h("button", {}, h("b", {}, title), h("small", {}, description));
  const form = h("form", { className: "preset", onsubmit: apply, onchange: apply }, button, inputs.map((input) => h("label", {}, input.name, input)));
  return form;
}

$("#presets").onclick = ({ target }) => menu(target, about().presets.map(presetRow));

$("#typed").onsubmit = guarded(async ({ submitter }) => {
  const action = submitter.value;
  const { cells } = await rewire({ edges: $("#typed-edges").value, action });
  switchCells(cells, action === "restore", { edge: edgeOf(cells[0]) });
  if (cells.length > 1) toast(`${count(cells.length, "edge")} ${action === "cut" ? "cut" : "restored"}.`);
});

$("#undo").onclick = undo;
$("#redo").onclick = redo;
$("#reset").onclick = () => edit(startingPoint());
addEventListener("keydown", (event) => {
  if (state.tab !== "routing" || typing(event.target) || !(event.ctrlKey || event.metaKey)) return;
  const action = { z: event.shiftKey ? redo : undo, y: redo }[event.key.toLowerCase()];
  if (action) event.preventDefault(), action();
});

const compare = $("#compare");
compare.onpointerdown = () => set({ comparing: true });
compare.onkeydown = ({ key }) => void ([" ", "Enter"].includes(key) && set({ comparing: true }));
compare.oncontextmenu = (event) => event.preventDefault();
for (const ending of ["pointerup", "pointerleave", "pointercancel", "keyup", "blur"]) {
  compare.addEventListener(ending, () => set({ comparing: false }));
}

let slide = {};
$("#colour").onchange = ({ target }) => show({ colour: target.value });
$("#cut-under").onchange = () => (slide = {});
$("#cut-under").oninput = ({ target: { valueAsNumber: cut_under } }) => {
  const { imported, cut_under: before } = state.routing;
  const [low, high] = [Math.min(before, cut_under), Math.max(before, cut_under)].map(Math.fround);
  const crossed = allCells().filter((cell) => imported[cell] && imported[cell] >= low && imported[cell] < high);
  switchCells(crossed, cut_under < before, { cut_under }, slide);
};

watch(
  () => state.routing && [state.past, state.future, state.routing.imported, state.routing.cut_under, state.routing.colour],
  () => {
    const { imported, cut_under, colour } = state.routing;
    $("#undo").disabled = !state.past.length;
    $("#redo").disabled = !state.future.length;
    $("#imported").hidden = !imported;
    $("#colour").value = colour;
    $("#cut-under").value = cut_under;
    $("#cut-under-value").value = cut_under.toFixed(2);
  },
);
