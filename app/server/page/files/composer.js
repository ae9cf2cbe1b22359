// Boxes to write a message in: the one at the foot of the page, and those that edit a turn.
import { byId } from "./dom.js";
import { load, save } from "./store.js";

// Safari ends a composition before the key that ends it arrives, and marks that key with 229.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

// Sets a box's text, and its height to suit.
export function fill(box, text = box.value) {
  if (box.value !== text) box.value = text;
  // While the box is measured its form holds its height, or the conversation would scroll.
  box.form.style.minHeight = `${box.form.offsetHeight}px`;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  box.form.style.minHeight = "";
}

export function makeBox(box, send) {
  box.addEventListener("input", () => fill(box));
  box.addEventListener("keydown", (event) => {
    // A phone has no Shift+Enter, so there Enter starts a line and the button sends.
    const isTouch = matchMedia("(pointer: coarse)").matches;
    if (event.key !== "Enter" || event.shiftKey || isComposing(event) || isTouch) return;
    event.preventDefault();
    box.form.requestSubmit();
  });
  box.form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (box.value.trim()) send(box.value);
  });
}

export class Composer {
  #box = byId("draft");

  constructor(send) {
    makeBox(this.#box, send);
    this.#box.addEventListener("input", () => this.#changed());
    addEventListener("resize", () => fill(this.#box));
    this.text = String(load("draft", ""));
  }

  get text() {
    return this.#box.value;
  }

  set text(text) {
    fill(this.#box, text);
    this.#changed();
  }

  set isBusy(isBusy) {
    const hadFocus = this.#box.form.contains(document.activeElement);
    byId("send").hidden = isBusy;
    byId("stop").hidden = !isBusy;
    if (hadFocus) this.focus();
  }

  // On a phone, focus would raise the keyboard over the reply.
  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#box.focus();
  }

  #changed() {
    byId("send").disabled = !this.text.trim();
    save("draft", this.text);
  }
}
