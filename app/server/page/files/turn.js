// The views of one message each. A message is {role, content}; a reply also has `reasoning`, `speed` and `ending`.
import { fill, isComposing, makeBox } from "./composer.js";
import { byId, copy, setText } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { describeSpeed } from "./speed.js";

// For each ending, what the reader should know of it.
export const ENDINGS = {
  whole: "",
  stopped: "Stopped.",
  broken: "This reply broke off.",
  tokens: "This reply reached the limit on tokens, which Settings can raise.",
  length: "This reply ran out of room: the context is full, or the server limits its tokens.",
};

class Turn {
  constructor(message) {
    this.message = message;
    this.element = byId(`${message.role}-turn`).content.firstElementChild.cloneNode(true);
    this.onClick(".copy", (button) => copy(button, message.content));
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  onClick(selector, action) {
    this.part(selector).addEventListener("click", (event) => action(event.currentTarget));
  }
}

export class UserTurn extends Turn {
  constructor(message, resend) {
    super(message);
    this.part(".said").textContent = message.content;
    makeBox(this.part("textarea"), resend);
    this.onClick(".edit", () => this.edit(message.content));
    this.onClick(".cancel", () => this.#cancel());
    this.part(".editor").addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || isComposing(event)) return;
      event.stopPropagation();
      this.#cancel();
    });
  }

  edit(text) {
    this.showEditor(true);
    fill(this.part("textarea"), text);
    this.part("textarea").focus();
  }

  showEditor(isShown) {
    this.part(".editor").hidden = !isShown;
    this.part(".said").hidden = this.part("footer").hidden = isShown;
  }

  #cancel() {
    this.showEditor(false);
    this.part(".edit").focus();
  }
}

export class AssistantTurn extends Turn {
  // Found once, since a search would walk through the whole reply.
  #parts = Object.fromEntries(["details", "summary", ".ending", ".speed"].map((name) => [name, this.part(name)]));
  #reasoning = new MarkdownView(this.part(".reasoning"));
  #answer = new MarkdownView(this.part(".answer"));
  #isFoldChosen = false;

  constructor(message, regenerate) {
    super(message);
    this.onClick(".again", regenerate);
    this.onClick("summary", () => (this.#isFoldChosen = true));
    this.update();
  }

  // Reasoning is open while it is all there is. It does not fold under a user who has scrolled up to read it.
  update(isFollowing = true) {
    const { content, reasoning, speed, ending } = this.message;
    const { details, summary } = this.#parts;
    this.element.setAttribute("aria-busy", !ending);
    this.element.classList.toggle("waiting", !ending && !content && !reasoning);
    details.hidden = !reasoning.trim();
    if (!this.#isFoldChosen && (isFollowing || !content)) details.open = !content;
    setText(summary, ending || content ? "Reasoning" : "Thinking…");
    this.#reasoning.show(reasoning);
    this.#answer.show(content);
    const isMute = ending === "whole" && !content.trim();
    setText(this.#parts[".ending"], isMute ? "The model gave no answer." : (ENDINGS[ending] ?? ""));
    setText(this.#parts[".speed"], describeSpeed(speed));
  }
}
