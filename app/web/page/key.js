// The API key, which is asked for when the server refuses a request, and lasts as long as the tab.
import { byId } from "./dom.js";

const dialog = byId("key");
const input = dialog.querySelector("input");
let asking = null;

export const currentKey = () => sessionStorage.getItem("key");

// Resolves to whether a key was given. Requests that are refused together share one question.
export function askForKey() {
  asking ??= new Promise((resolve) => {
    byId("key-reason").textContent = currentKey()
      ? "The server refused that key. Check it, and try again."
      : "It is the one that weir serve was given, with --api-key or WEIR_API_KEY.";
    input.value = dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "given";
      if (given) sessionStorage.setItem("key", input.value.trim());
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}
