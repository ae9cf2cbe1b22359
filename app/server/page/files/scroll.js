// Keeps the end of the conversation in view, until the user scrolls up to read.
import { byId } from "./dom.js";

const scroller = byId("scroller");
const button = byId("latest");
let following = true;
let lastTop = 0;

const gap = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

// Any move up lets go. A move down need only come near, since the end runs away while a reply grows.
function notePosition() {
  const top = scroller.scrollTop;
  if (gap() < 2 || (top > lastTop && gap() < 80)) following = true;
  else if (top < lastTop) following = false;
  lastTop = top;
  button.hidden = following;
}

function follow() {
  if (following) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  button.hidden = following;
}

export function goToEnd() {
  following = true;
  follow();
}

// Calls `change(isFollowing)`. The position is read first, as the event of the user's last move may not have come yet.
export function keepingEnd(change) {
  notePosition();
  change(following);
  follow();
}

scroller.addEventListener("scroll", notePosition);
new ResizeObserver(follow).observe(scroller);
button.addEventListener("click", () => {
  goToEnd();
  scroller.focus();
});
