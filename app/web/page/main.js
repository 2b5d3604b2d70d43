import { newChat, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { startSettings } from "./settings.js";
import { lookSoon, watchEngine } from "./watch.js";

// A narrow window shows the chat or the engine.
function showEngine(shown) {
  document.body.classList.toggle("shows-engine", shown);
  byId("show-engine").ariaPressed = String(shown);
}

byId("show-engine").addEventListener("click", (event) => {
  showEngine(event.target.ariaPressed !== "true");
});
byId("new-chat").addEventListener("click", () => {
  showEngine(false);
  newChat();
});
startSettings();
startChat(lookSoon);
watchEngine();
