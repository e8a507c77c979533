// The model pickers, and what is shown while a model downloads or loads.
import { $, fill, h } from "./dom.js";
import { whole } from "./format.js";
import { openModel } from "./scenes.js";
import { call, events } from "./server.js";
import { guarded } from "./shell.js";
import { TABS, set, state, watch } from "./store.js";
import { sleep } from "./timing.js";

const ON_ITS_WAY = { asking: "Looking for", downloading: "Downloading", loading: "Loading" };
let polling = false;

function unsettled({ searching, ...status }) {
  const busy = (tab) => state.opening[tab]?.model !== undefined || status[tab].models.some((m) => ON_ITS_WAY[m.state]);
  return searching.length || TABS.some(busy);
}

const poll = guarded(async () => {
  if (polling) return;
  polling = true;
  try {
    do {
      const status = await call("status", {});
      if (JSON.stringify(status) !== JSON.stringify(state.status)) set({ status });
      await sleep(400);
    } while (unsettled(state.status));
  } finally {
    polling = false;
  }
});
for (const name of ["loading", "restarted"]) events.addEventListener(name, poll);
watch(() => [state.opening], poll);

function draw(tab) {
  const { models, opening, notice } = state.status[tab];
  const awaited = state.opening[tab];
  const name = awaited?.model ?? state[tab]?.model ?? opening;
  const model = models.find((each) => each.name === name) ?? models[0];
  const label = ({ title, state }) => (state === "failed" ? `${title} (not available)` : title);
  fill($(`#${tab} .picker`), models.map((each) => h("option", { value: each.name, selected: each === model }, label(each))));

  const why = notice && name === opening ? `This is ${model.title}. ${notice}` : "";
  Object.assign($(`#${tab} .notice`), { textContent: why, title: why });

  $(`#${tab}`).classList.toggle("waiting", !state[tab] || (!!awaited && !!ON_ITS_WAY[model.state]));
  const downloading = model.state === "downloading";
  const progress = $(`#${tab} .loading progress`);
  progress.hidden = !!awaited?.problem;
  if (downloading) progress.value = model.progress;
  else progress.removeAttribute("value");
  $(`#${tab} .loading p`).textContent =
    awaited?.problem ?? `${ON_ITS_WAY[model.state] ?? "Opening"} ${model.title}… ${downloading ? whole(model.progress) : ""}`;
}

for (const tab of TABS) {
  $(`#${tab} .picker`).onchange = guarded(({ target }) => openModel(tab, target.value));
  watch(() => state.status && [state.status, state.opening[tab], state[tab]?.model], () => draw(tab));
}
