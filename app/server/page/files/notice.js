// The one notice above the composer: an error, or news, with at most one thing to do about it.
import { byId, setText } from "./dom.js";

const notice = byId("notice");
const button = byId("notice-action");

export function showNotice({ title, detail = "", isError = false, label = "", action = null }) {
  notice.hidden = false;
  notice.classList.toggle("error", isError);
  setText(notice.querySelector("strong"), title);
  setText(notice.querySelector("p"), detail);
  button.hidden = !action;
  button.textContent = label;
  button.onclick = () => {
    hideNotice();
    action();
  };
}

export function hideNotice() {
  if (notice.contains(document.activeElement)) byId("draft").focus();
  notice.hidden = true;
  // So that the same words are announced again the next time.
  for (const part of notice.querySelectorAll("strong, p")) part.textContent = "";
}

byId("notice-close").addEventListener("click", hideNotice);
