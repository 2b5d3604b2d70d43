// The conversation: sending, stopping and starting again.
import { streamChat } from "./api.js";
import { announce, byId, element } from "./dom.js";
import { Reply } from "./reply.js";
import { withSettings } from "./settings.js";

const [prompt, turns, scroller, error] = ["prompt", "turns", "scroller", "error"].map(byId);
const touch = matchMedia("(pointer: coarse)"); // whose keyboard has no Shift+Enter

let messages = [];
let running = null; // the AbortController of the reply under way
let follows = true; // the end of the conversation, until the reader scrolls up

function setPrompt(text) {
  prompt.value = text;
  fitPrompt();
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight}px`;
}

function setRunning(controller) {
  const hadFocus = document.activeElement === byId(running ? "stop" : "send");
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
  if (hadFocus && !touch.matches) prompt.focus();
}

async function send(content) {
  const asked = [...messages, { role: "user", content }];
  const question = element("article", { className: "question" }, [
    element("h2", { className: "unseen" }, ["You"]),
    element("p", {}, [content]),
  ]);
  const reply = new Reply();
  const controller = new AbortController();
  turns.append(question, reply.node);
  follows = true;
  error.textContent = "";
  setRunning(controller);
  announce("Waiting for the reply");

  let failure = null;
  try {
    const fields = { model: byId("model").textContent, ...withSettings(asked) };
    for await (const chunk of streamChat(fields, controller.signal)) reply.add(chunk);
  } catch (thrown) {
    failure = thrown;
  }
  if (running !== controller) return; // a new chat has begun
  setRunning(null);
  const stopped = controller.signal.aborted;
  if (failure && !stopped) error.textContent = failure.message;
  if (failure && reply.isEmpty) {
    question.remove();
    reply.node.remove();
    setPrompt([content, prompt.value].filter(Boolean).join("\n\n"));
    announce("Your message is back in the box");
  } else {
    messages = [...asked, reply.message];
    reply.finish(failure && (stopped ? "Stopped" : "Cut short"));
    announce(reply.spoken);
  }
}

export function newChat() {
  running?.abort();
  setRunning(null);
  messages = [];
  turns.replaceChildren();
  error.textContent = "";
  announce("New chat");
  prompt.focus();
}

function followTheEnd() {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const { scrollHeight, scrollTop, clientHeight } = scroller;
    follows = scrollHeight - scrollTop - clientHeight < 8 || (follows && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  const observer = new ResizeObserver(() => {
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  });
  observer.observe(turns);
  observer.observe(scroller);
  turns.addEventListener("click", ({ target }) => (follows &&= !target.matches("summary")));
}

export function startChat(onSend) {
  followTheEnd();
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    const content = prompt.value;
    if (running || !content.trim()) return;
    setPrompt("");
    send(content);
    onSend();
  });
  prompt.addEventListener("input", fitPrompt);
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch.matches) return;
    event.preventDefault();
    prompt.form.requestSubmit();
  });
  byId("stop").addEventListener("click", () => running?.abort());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !document.querySelector("dialog[open]"))
      running?.abort();
  });
}
