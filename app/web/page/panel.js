// Shows one answer from /engine, and the rates up to it.
import { byId, element, setText } from "./dom.js";
import { bytes, count, counted, rounded } from "./format.js";
import { ExpertMap } from "./map.js";

const PLACES = { m: "in memory", g: "on the device", d: "on disk", r: "being read" };

const panel = byId("engine");
const map = new ExpertMap(byId("map"));
let shown = null;
let pointer = null; // its last event over the map

function showFigure(id, value, spell) {
  const [number, unit] = Number.isFinite(value) ? spell(value) : ["–", ""];
  if (byId(id).textContent !== `${number} ${unit}`)
    byId(id).replaceChildren(`${number} `, element("small", {}, [unit]));
}

function showFigures(rates) {
  const speed = (value) => [rounded(value), "tokens/s"];
  showFigure("write-speed", rates.writeSpeed, speed);
  showFigure("read-speed", rates.readSpeed, speed);
  showFigure("hit-rate", rates.hitRate, (share) => [Math.floor(100 * share), "%"]);
  showFigure("disk-rate", rates.diskRate, (rate) => [bytes(rate)[0], `${bytes(rate)[1]}/s`]);
  if (Number.isFinite(rates.promptShare)) byId("prefill").value = rates.promptShare;
  else byId("prefill").removeAttribute("value");
}

function activityOf({ running, waiting, unread_tokens }) {
  const queue = waiting ? `, ${waiting} waiting` : "";
  if (unread_tokens) return `${counted(unread_tokens, "token")} to read${queue}`;
  if (running) return `Writing ${running === 1 ? "a reply" : `${running} replies`}${queue}`;
  return waiting ? `${waiting} waiting` : "Idle";
}

function showMapNote() {
  const cell = pointer && map.cellAt(pointer);
  const layers = counted(shown.places.length, "layer");
  const shape = shown.experts ? `${layers} down, ${shown.experts} across` : "No routed experts";
  const name = shown.experts ? `Layer ${cell?.row}, expert` : "Layer";
  setText(byId("map-note"), cell ? `${name} ${cell.column}: ${PLACES[cell.place]}` : shape);
}

// A dense model has one row, with a cell for each layer.
function showMap(state) {
  const { experts, layers, device_layers } = state;
  const grid = experts
    ? state
    : { places: ["m".repeat(layers - device_layers) + "g".repeat(device_layers)] };
  const totals = { m: 0, g: 0, d: 0, r: 0, ".": 0 };
  for (const row of grid.places) for (const place of row) totals[place]++;
  const applies = { m: true, g: Boolean(state.device), d: experts > 0, r: experts > 0 };
  for (const item of byId("legend").querySelectorAll("[data-place]")) {
    item.hidden = !applies[item.dataset.place];
    setText(item.querySelector("b"), count(totals[item.dataset.place]));
  }
  const title = experts ? "Experts" : "Layers";
  const parts = Object.keys(PLACES).filter((place) => totals[place]);
  setText(byId("map-title"), title);
  byId("map").ariaLabel = `${title}: ${parts.map((p) => `${totals[p]} ${PLACES[p]}`).join(", ")}`;
  map.show(grid);
  showMapNote();
}

function showMemory(state) {
  const size = (n) => bytes(n).join(" ");
  byId("dense-bar").style.width = `${(100 * state.resident_bytes) / state.memory_bytes}%`;
  byId("expert-bar").style.width = `${(100 * state.expert_memory_bytes) / state.memory_bytes}%`;
  setText(byId("ceiling"), `${size(state.memory_bytes)} ceiling`);
  setText(byId("dense-bytes"), size(state.resident_bytes));
  const experts = [state.expert_memory_bytes, state.routed_bytes];
  setText(byId("expert-bytes"), experts.map(size).join(" of "));
  const facts = [state.family, counted(state.threads, "thread"), `context ${count(state.context)}`];
  if (state.device) facts.push(`${size(state.device_bytes)} on ${state.device}`);
  setText(byId("facts"), facts.join(" · "));
}

export function showEngine(state, rates) {
  shown = state;
  panel.classList.remove("stale");
  panel.classList.toggle("busy", state.running > 0);
  panel.classList.toggle("dense", !state.experts);
  panel.classList.toggle("wide", state.experts > 128);
  byId("view").hidden = false;
  setText(byId("model"), state.model);
  setText(byId("activity"), activityOf(state));
  showFigures(rates);
  showMap(state);
  showMemory(state);
}

export function showTrouble(text) {
  panel.classList.add("stale");
  setText(byId("activity"), text);
}

for (const type of ["pointermove", "pointerdown", "pointerleave"]) {
  byId("map").addEventListener(type, (event) => {
    const { offsetX, offsetY } = event;
    pointer = type === "pointerleave" ? null : { offsetX, offsetY };
    showMapNote();
  });
}
