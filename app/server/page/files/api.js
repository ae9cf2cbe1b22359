// The two requests that the page makes.

const STREAM_OPTIONS = { include_usage: true, continuous_usage_stats: true };

// `status` is HTTP's, 0 if no server answered, and 200 if a stream failed midway.
export class ApiError extends Error {
  constructor(status, error) {
    super(typeof error?.message === "string" ? error.message : "");
    this.status = status;
    this.code = error?.code;
    this.param = error?.param;
  }
}

async function request(path, key, options = {}) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError(0);
  });
  if (response.ok) return response;
  // A proxy's error is not JSON.
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error);
}

export async function fetchModelName(key) {
  const response = await request("v1/models", key);
  return (await response.json()).data[0].id;
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

// Yields the chunks of a reply. It throws if the stream ends early, as it does when `signal` aborts it.
export async function* streamChat(body, key, signal) {
  const response = await request("v1/chat/completions", key, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true, stream_options: STREAM_OPTIONS }),
    signal,
  });
  let isWhole = false;
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    isWhole = data === "[DONE]";
    if (isWhole) continue;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(response.status, chunk.error);
    yield chunk;
  }
  if (!isWhole) throw new ApiError(0);
}
