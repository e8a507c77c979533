// The edges that matter most, with the estimate beside the measurement.
import { $, fill, h, icon } from "../dom.js";
import { quoted, signed } from "../format.js";
import { show, state, watch } from "../store.js";
import { cellOf, edgeName, toggle } from "./graph.js";
import { influence } from "./influence.js";
import { barOf, current, outcome } from "./outcome.js";

function makeRow() {
  const row = h("tr");
  const name = h("button", { className: "link", onclick: () => show({ edge: row.edge }) });
  const action = h("button", { className: "small", onclick: () => toggle([cellOf(row.edge)], { edge: row.edge }) });
  fill(row, h("th", { scope: "row" }, name), h("td"), h("td"), h("td", {}, action));
  return row;
}

// Rows are kept and refilled, so that the keyboard's focus survives a refresh.
function draw() {
  const body = $("#ranked");
  const ranked = influence()?.ranked ?? [];
  while (body.rows.length > ranked.length) body.deleteRow(-1);
  ranked.forEach(({ edge, predicted, measured }, at) => {
    const row = Object.assign(body.rows[at] ?? body.appendChild(makeRow()), { edge });
    const [name, action] = row.querySelectorAll("button");
    const on = state.routing.gates[cellOf(edge)] > 0;
    name.textContent = edgeName(edge);
    [predicted, measured].forEach((value, column) => {
      const className = value < 0 ? "rival" : "target";
      Object.assign(row.cells[1 + column], { textContent: value === undefined ? "…" : signed(value), className });
    });
    fill(action, icon(on ? "cut" : "undo"), on ? "Cut" : "Restore");
    action.ariaLabel = `${on ? "Cut" : "Restore"} ${edgeName(edge)}`;
  });
  $("#ranked-card").classList.toggle("stale", !current(influence()));
}

function drawMetric() {
  const { target, against, metric } = outcome();
  const name = (id) => quoted(barOf(id).text);
  const what = against === null ? `the log-probability of ${name(target)}` : `the logit lead of ${name(target)} over ${name(against)}`;
  $("#metric").textContent = `Change in ${what}, now ${signed(metric)}`;
}

watch(() => state.routing && [influence(), state.routing.gates, current(influence())], draw);
watch(() => state.routing && outcome() && [outcome()], drawMetric);
