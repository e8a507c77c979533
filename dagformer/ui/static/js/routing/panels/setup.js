// The contrast prompt and the input norm.
import { $, fill, h } from "../../dom.js";
import { guarded } from "../../shell.js";
import { about, state, watch } from "../../store.js";
import { attempt } from "../outcome.js";
import { example } from "../prompt.js";

const useContrast = (contrast) => attempt({ contrast });
const offers = [$("#contrast-example"), $("#circuit-contrast")];

$("#contrast-form").onsubmit = guarded(() => useContrast($("#contrast").value));
$("#contrast-clear").onclick = guarded(() => useContrast(($("#contrast").value = "")));
for (const button of offers) button.onclick = guarded(() => useContrast(example().contrast));
$("#norm").onchange = guarded(({ target }) => attempt({ norm: target.value }).finally(draw));

function draw() {
  const { norm, contrast } = state.routing;
  const { norms, trained_norms } = about();
  $("#contrast").value = contrast;
  for (const button of offers) button.hidden = !example() || example().contrast === contrast || norm !== "none";
  fill($("#norm"), Object.keys(norms).map((name) => h("option", { selected: name === norm }, name)));
  const weights = trained_norms.includes(norm) ? " It uses the trained weights that this server was given." : "";
  const warning = norm === "none" ? "" : " This norm changes the model even with every edge on.";
  $("#norm-about").textContent = norms[norm] + weights + warning;
}

watch(() => state.routing && [about(), state.routing.norm, state.routing.contrast, state.routing.prompt], draw);
