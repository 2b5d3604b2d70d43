// Asks for the engine's state, one request at a time, while the tab can be seen.
import { getEngine, KeyNeeded } from "./api.js";
import { byId } from "./dom.js";
import { showEngine, showTrouble } from "./panel.js";
import { Rates } from "./rates.js";

const BUSY_MS = 250;
const IDLE_MS = 1000;
const calm = matchMedia("(prefers-reduced-motion: reduce)");

let wake = () => {};

// Ends the present pause early.
export const lookSoon = () => setTimeout(() => wake(), BUSY_MS);

function pause(ms) {
  let timer;
  return new Promise((resolve) => {
    wake = resolve;
    if (Number.isFinite(ms)) timer = setTimeout(resolve, ms);
  }).then(() => clearTimeout(timer));
}

export async function watchEngine() {
  document.addEventListener("visibilitychange", () => wake());
  byId("enter-key").addEventListener("click", () => wake());
  const rates = new Rates();
  for (;;) {
    const { state, failure } = await getEngine().then(
      (state) => ({ state }),
      (failure) => ({ failure }),
    );
    const needsKey = failure instanceof KeyNeeded;
    byId("enter-key").hidden = !needsKey;
    if (state) showEngine(state, rates.update(state));
    else showTrouble(needsKey ? "Locked" : "Not answering");
    const isBusy = state?.running && !calm.matches;
    await pause(needsKey || document.hidden ? Infinity : isBusy ? BUSY_MS : IDLE_MS);
  }
}
