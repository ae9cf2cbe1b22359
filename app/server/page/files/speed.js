// How fast a reply comes. The browser's clock serves while it streams, and the server's own rate at the end.

export class Meter {
  #sent = performance.now();
  #first;
  figures = {};

  add({ usage, timings }) {
    const now = performance.now();
    const { figures } = this;
    figures.tokens = usage?.completion_tokens ?? figures.tokens;
    if (!figures.tokens) return;
    this.#first ??= now;
    figures.wait = this.#first - this.#sent;
    if (timings) figures.rate = timings.predicted_per_second;
    // The first few may come in one burst, which would give a wild rate.
    else if (now - this.#first > 200) figures.rate = ((figures.tokens - 1) * 1000) / (now - this.#first);
  }
}

const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export function describeSpeed({ tokens, rate, wait } = {}) {
  const parts = [];
  if (tokens) parts.push(`${number(tokens)} ${tokens === 1 ? "token" : "tokens"}`);
  if (rate) parts.push(`${number(rate, rate < 100 ? 1 : 0)} tokens/s`);
  if (wait) parts.push(`first in ${wait < 1000 ? `${number(wait)} ms` : `${number(wait / 1000, 1)} s`}`);
  return parts.map((part) => part.replaceAll(" ", "\u00a0")).join(" · ");
}
