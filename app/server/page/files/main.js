// What the user can do: send, stop, edit, regenerate and start again.
import { fetchModelName } from "./api.js";
import { Composer, isComposing } from "./composer.js";
import { asRequest, Conversation } from "./conversation.js";
import { announce, byId } from "./dom.js";
import { hideNotice, showNotice } from "./notice.js";
import { explain } from "./problems.js";
import { streamReply } from "./reply.js";
import { goToEnd } from "./scroll.js";
import { apiKey, askForKey, openSettings, requestOptions, systemPrompt } from "./settings.js";
import { ENDINGS } from "./turn.js";

const RECONNECT_MS = 1500;
const composer = new Composer(send);
const conversation = new Conversation({ resend, regenerate });
let running = null; // the AbortController of the reply in progress
let reconnection = null;

function report(error, retry) {
  const { title, detail, remedy } = explain(error);
  const remedies = {
    retry: ["Try again", retry],
    key: ["Enter the key", () => askForKey(title, retry)],
    settings: ["Settings", () => openSettings(retry)],
    "new chat": ["New chat", conversation.messages.length > 0 ? newChat : null],
  };
  const [label, action] = remedies[remedy] ?? [];
  showNotice({ title, detail, label, action, isError: true });
  if (remedy === "key") action();
}

function setRunning(controller) {
  running = controller;
  composer.isBusy = document.body.classList.toggle("busy", controller !== null);
}

function keep() {
  if (conversation.save()) return;
  showNotice({ title: "This chat will not outlast a reload", detail: "The browser's storage is full or blocked." });
}

// Asks for the reply to `messages`. If it fails before its first word, the conversation goes back to what it was, and
// `giveBack` returns the user's text to where it was typed.
async function ask(messages, retry, giveBack = null) {
  const earlier = conversation.messages;
  const reply = { role: "assistant", content: "", reasoning: "" };
  const controller = new AbortController();
  clearTimeout(reconnection);
  hideNotice();
  setRunning(controller);
  conversation.show([...messages, reply]);
  conversation.save();
  composer.focus();
  goToEnd();
  announce("The model is replying.");

  const body = { messages: asRequest(messages, systemPrompt()), ...requestOptions() };
  const error = await streamReply(conversation.turnOf(reply), body, apiKey(), controller.signal);
  if (running !== controller) return;
  setRunning(null);
  const isEmpty = !reply.content && !reply.reasoning;
  if (error && isEmpty) {
    conversation.show(earlier);
    giveBack?.();
  }
  keep();
  if (error) return report(error, isEmpty ? retry : () => regenerate(reply));
  announce(`${conversation.turnOf(reply).part(".answer").innerText} ${ENDINGS[reply.ending]}`);
  // The server may have been started again, with another model.
  showModel().catch(() => {});
}

function send(content) {
  if (running) return;
  composer.text = "";
  const giveBack = () => (composer.text = composer.text ? `${content}\n\n${composer.text}` : content);
  ask([...conversation.messages, { role: "user", content }], () => byId("composer").requestSubmit(), giveBack);
}

function resend(message, content) {
  if (running) return;
  const turn = conversation.turnOf(message);
  const retry = () => turn.part(".editor").requestSubmit();
  ask([...conversation.before(message), { role: "user", content }], retry, () => turn.edit(content));
}

function regenerate(reply) {
  if (!running) ask(conversation.before(reply), () => regenerate(reply));
}

function newChat() {
  const earlier = conversation.messages;
  const replaceWith = (messages) => {
    conversation.show(messages);
    conversation.save();
    composer.focus();
    goToEnd();
  };
  running?.abort();
  setRunning(null);
  replaceWith([]);
  if (earlier.length) showNotice({ title: "The chat was cleared", label: "Undo", action: () => replaceWith(earlier) });
}

async function showModel() {
  const name = await fetchModelName(apiKey());
  byId("model").textContent = byId("model").title = name;
  document.title = `${name} · headrace`;
}

// A server that is loading its model is asked until it is ready.
async function connect(hasNotice = false) {
  clearTimeout(reconnection);
  try {
    await showModel();
    if (hasNotice) hideNotice();
  } catch (error) {
    if (running) return;
    if (error.status !== 503) return report(error, () => connect(true));
    showNotice({ title: "Waiting for the server", detail: explain(error).detail });
    reconnection = setTimeout(connect, RECONNECT_MS, true);
  }
}

byId("stop").addEventListener("click", () => running?.abort());
byId("new-chat").addEventListener("click", newChat);
byId("open-settings").addEventListener("click", () => openSettings(() => byId("model").textContent || connect(true)));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !isComposing(event) && !byId("settings").open) running?.abort();
});
// A phone may discard a hidden page with no further event.
document.addEventListener("visibilitychange", () => running && conversation.save());
addEventListener("pagehide", () => running && conversation.save());

goToEnd();
connect();
