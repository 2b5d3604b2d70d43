// The settings dialog, whose values the browser keeps.
import { byId } from "./dom.js";

const dialog = byId("settings");
const form = dialog.querySelector("form");
const { system, thinking, temperature } = form.elements;

export function startSettings() {
  for (const field of [system, thinking, temperature]) {
    field.value = localStorage.getItem(field.name) ?? "";
    field.addEventListener("input", () => {
      if (field.validity.valid) localStorage.setItem(field.name, field.value);
    });
  }
  byId("open-settings").addEventListener("click", () => dialog.showModal());
  dialog.addEventListener("cancel", (event) => form.reportValidity() || event.preventDefault());
}

// The fields of a request for these messages. What is left empty is left to the server.
export function withSettings(messages) {
  const opening = system.value.trim() ? [{ role: "system", content: system.value }] : [];
  return {
    messages: [...opening, ...messages],
    reasoning_effort: thinking.value || undefined,
    temperature: temperature.value ? temperature.valueAsNumber : undefined,
  };
}
