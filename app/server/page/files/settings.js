// The settings: their dialog, and what they add to a request. Each is kept as the text of its field.
import { byId } from "./dom.js";
import { load, save } from "./store.js";

const NUMBERS = ["temperature", "top_p", "top_k", "max_tokens", "seed"];
const dialog = byId("settings");
const form = dialog.querySelector("form");
const fields = [...form.elements].filter((field) => field.name);
let values = { ...load("settings", {}), key: load("key", "") };
let afterSaving = null;

export const apiKey = () => values.key.trim();
export const systemPrompt = () => (values.system?.trim() ? values.system : "");

export function requestOptions() {
  const options = {};
  for (const name of NUMBERS) if (values[name]) options[name] = Number(values[name]);
  if (values.thinking) options.reasoning_effort = values.thinking;
  return options;
}

export function openSettings(then = null) {
  if (dialog.open) return;
  afterSaving = then;
  byId("key-reason").textContent = "";
  for (const field of fields) field.value = values[field.name] ?? "";
  dialog.showModal();
}

export function askForKey(reason, then) {
  openSettings(then);
  byId("key-reason").textContent = `${reason}.`;
  form.elements.key.focus();
  form.elements.key.select();
}

// After a click, Chromium gives a text box its focus back but not its caret, and what is typed next would be lost.
function close() {
  dialog.close();
  const focused = document.activeElement;
  focused.blur();
  focused.focus();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  values = Object.fromEntries(fields.map((field) => [field.name, field.value]));
  const { key, ...rest } = values;
  save("settings", rest);
  save("key", key, { tabOnly: true });
  close();
  afterSaving?.();
});
byId("cancel-settings").addEventListener("click", close);
byId("clear-settings").addEventListener("click", () => {
  for (const field of fields) if (field.name !== "key") field.value = "";
});
