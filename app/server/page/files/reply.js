// Streams one reply into its message, and draws it as it grows.
import { streamChat } from "./api.js";
import { keepingEnd } from "./scroll.js";
import { Meter } from "./speed.js";

// Gives a function that asks for a drawing. There is at most one to a frame, and after a slow one a pause, so that
// drawing never takes more than a quarter of the time, however long the reply.
function paced(draw) {
  let isAsked = false;
  let pause = 0;
  const frame = () => {
    const start = performance.now();
    draw();
    pause = 3 * (performance.now() - start);
    isAsked = false;
  };
  return () => {
    if (isAsked) return;
    isAsked = true;
    setTimeout(() => requestAnimationFrame(frame), pause);
  };
}

// Sets the message's ending, and gives the error if there was one.
export async function streamReply(turn, body, key, signal) {
  const { message } = turn;
  const draw = () => keepingEnd((isFollowing) => turn.update(isFollowing));
  const drawSoon = paced(draw);
  const meter = new Meter();
  let isCut = false;
  message.speed = meter.figures;
  try {
    for await (const chunk of streamChat(body, key, signal)) {
      const { delta = {}, finish_reason: finish } = chunk.choices?.[0] ?? {};
      message.content += delta.content ?? "";
      message.reasoning += delta.reasoning_content ?? "";
      isCut ||= finish === "length";
      meter.add(chunk);
      drawSoon();
    }
    message.ending = !isCut ? "whole" : meter.figures.tokens >= body.max_tokens ? "tokens" : "length";
    return null;
  } catch (error) {
    message.ending = signal.aborted ? "stopped" : "broken";
    return signal.aborted ? null : error;
  } finally {
    draw();
  }
}
