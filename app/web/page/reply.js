// One reply, as it arrives.
import { copyButton } from "./copy.js";
import { element, setText } from "./dom.js";
import { counted } from "./format.js";
import { MarkdownView } from "./markdown.js";

export class Reply {
  content = "";
  reasoning = "";
  #notes = []; // for the footer
  #thoughts = element("p");
  #fold = element("details", { className: "reasoning", hidden: true }, [
    element("summary", {}, ["Reasoning"]),
    this.#thoughts,
  ]);
  #answer = new MarkdownView();
  #footer = element("footer", {}, ["Reading"]);
  #frame = 0;

  node = element("article", { className: "reply", ariaBusy: "true" }, [
    element("h2", { className: "unseen" }, ["The model"]),
    this.#fold,
    this.#answer.node,
    this.#footer,
  ]);

  get isEmpty() {
    return !this.content && !this.reasoning;
  }

  get message() {
    const { content, reasoning } = this;
    return { role: "assistant", content, reasoning_content: reasoning || undefined };
  }

  get spoken() {
    return `${this.#answer.node.innerText}\n${this.#notes.join(". ")}`;
  }

  add({ choices, usage }) {
    const { delta, finish_reason } = choices?.[0] ?? {};
    this.content += delta?.content ?? "";
    this.reasoning += delta?.reasoning_content ?? "";
    if (finish_reason === "length") this.#notes.push("The context is full; start a new chat");
    if (usage) this.#notes.push(counted(usage.completion_tokens, "token"));
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  // `note` says why it ended early, if it did.
  finish(note) {
    this.#draw();
    if (note) this.#notes.push(note);
    this.node.ariaBusy = "false";
    setText(this.#footer, this.#notes.join(" · "));
    if (this.content) this.#footer.append(copyButton("Copy reply", this.content));
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    this.#fold.hidden = !this.reasoning.trim();
    setText(this.#thoughts, this.reasoning.trim());
    this.#answer.show(this.content);
    if (!this.isEmpty) setText(this.#footer, this.content ? "Writing" : "Thinking");
  }
}
