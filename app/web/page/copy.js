// A button that copies text.
import { announce, element } from "./dom.js";

// A page that another machine serves over plain HTTP has no navigator.clipboard.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (!copied) throw new Error("The browser refused to copy.");
}

export function copyButton(label, text) {
  const button = element("button", { className: "copy", ariaLabel: label }, ["Copy"]);
  button.addEventListener("click", async () => {
    button.textContent = await copy(text).then(() => "Copied", () => "Could not copy");
    announce(button.textContent);
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  return button;
}
