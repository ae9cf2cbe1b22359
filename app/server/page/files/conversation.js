// The messages: on the page, in storage, and as a request has them.
import { byId } from "./dom.js";
import { load, save } from "./store.js";
import { AssistantTurn, UserTurn } from "./turn.js";

const isMessage = (message) =>
  typeof message?.content === "string" &&
  (message.role === "user" || (message.role === "assistant" && typeof message.reasoning === "string"));

// Many templates insist that roles alternate, so the user's messages on either side of an empty reply become one.
export function asRequest(messages, system) {
  const sent = system ? [{ role: "system", content: system }] : [];
  for (const { role, content } of messages.filter((message) => message.content.trim())) {
    if (sent.at(-1)?.role === role) sent.at(-1).content += `\n\n${content}`;
    else sent.push({ role, content });
  }
  return sent;
}

export class Conversation {
  messages = [];
  #turns = new WeakMap();
  #actions;

  // `actions` has resend(message, text) and regenerate(message).
  constructor(actions) {
    this.#actions = actions;
    const kept = load("messages", []);
    const messages = Array.isArray(kept) ? kept.filter(isMessage) : [];
    for (const message of messages) if (message.role === "assistant") message.ending ??= "stopped";
    this.show(messages);
    save("messages", messages, { tabOnly: true });
  }

  turnOf(message) {
    if (!this.#turns.has(message)) {
      const turn =
        message.role === "user"
          ? new UserTurn(message, (text) => this.#actions.resend(message, text))
          : new AssistantTurn(message, () => this.#actions.regenerate(message));
      this.#turns.set(message, turn);
    }
    return this.#turns.get(message);
  }

  before(message) {
    return this.messages.slice(0, this.messages.indexOf(message));
  }

  show(messages) {
    let same = 0;
    while (same < messages.length && messages[same] === this.messages[same]) same++;
    for (const message of this.messages.slice(same)) this.turnOf(message).element.remove();
    for (const message of messages.slice(same)) byId("turns").append(this.turnOf(message).element);
    this.messages = messages;
    byId("welcome").hidden = messages.length > 0;
  }

  save() {
    return save("messages", this.messages);
  }
}
