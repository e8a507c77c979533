import { $, fill, h } from "../../dom.js";
import { request } from "../outcome.js";

export default {
  call: "continuation",
  inputs: (scene) => [scene.new_tokens],
  request: async (scene) => ({ scene: await request(scene, "new_tokens") }),
  draw(updates, scene) {
    for (const side of ["intact", "routed"]) fill($(`#continue-${side}`), scene.prompt, h("b", {}, updates.at(-1)[side]));
  },
};
