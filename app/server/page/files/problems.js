// Puts a failed request into words. The server's own message, which names the cause, is the detail where there is one.
import { apiKey, requestOptions, systemPrompt } from "./settings.js";

const GONE = {
  title: "The server cannot be reached",
  detail: "Check that headrace serve is still running. Nothing that you wrote is lost.",
};

// Gives {title, detail, remedy}. The remedy is "retry", "key", "new chat", "settings" or null.
export function explain({ status, code, param, message }) {
  // A message that starts with a field's name keeps its spelling.
  const sentence = message.replace(/^(?:a|the|there|this) /, (word) => word[0].toUpperCase() + word.slice(1));
  const problem = (title, remedy = "retry") => ({ title, detail: sentence || `Its status was ${status}.`, remedy });
  if (status === 0 || status === 502 || status === 504) return { ...GONE, remedy: "retry" };
  if (status === 401)
    return { title: apiKey() ? "The API key is wrong" : "The server needs an API key", remedy: "key" };
  if (status === 403) return problem("The server refuses this address");
  if (status === 429) return problem("The server is busy");
  if (status === 503) return problem("The server is not ready");
  if (code === "context_length_exceeded") return problem("The conversation is too long for the model", "new chat");
  if (status === 413) return problem("The conversation is too large to send", "new chat");
  // A template may refuse a system prompt or a level of thinking, and the fault is then the messages'.
  const mayBeSetting = param in requestOptions() || systemPrompt() || requestOptions().reasoning_effort;
  if (status === 400) return problem("The server refused the request", mayBeSetting ? "settings" : null);
  return problem("The request failed");
}
