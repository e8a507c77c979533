// The contrast prompt and the input norm.
import { $, fill, h } from "../../dom.js";
import { guarded } from "../../shell.js";
import { about, state, watch } from "../../store.js";
import { attempt } from "../outcome.js";
import { offeredContrast } from "../prompt.js";

const useContrast = (contrast) => attempt({ contrast });

$("#contrast-form").onsubmit = guarded(() => useContrast($("#contrast").value));
$("#contrast-clear").onclick = guarded(() => useContrast(($("#contrast").value = "")));
$("#contrast-example").onclick = guarded(() => useContrast(offeredContrast(state.routing)));
$("#norm").onchange = guarded(({ target }) => attempt({ norm: target.value }).finally(draw));

function draw() {
  const { norm, contrast } = state.routing;
  const { norms, trained_norms } = about();
  $("#contrast").value = contrast;
  $("#contrast-example").hidden = !offeredContrast(state.routing);
  fill($("#norm"), Object.keys(norms).map((name) => h("option", { selected: name === norm }, name)));
  const weights = trained_norms.includes(norm) ? " It uses the trained weights that this server was given." : "";
  const warning = norm === "none" ? "" : " This norm changes the model even with every edge on.";
  $("#norm-about").textContent = norms[norm] + weights + warning;
}

watch(() => state.routing && [about(), state.routing.norm, state.routing.contrast, state.routing.prompt], draw);
