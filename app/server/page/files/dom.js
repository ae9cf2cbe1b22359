// Small things that several parts of the page do.

export const byId = (id) => document.getElementById(id);

// Tells a screen reader.
export function announce(text) {
  byId("spoken").textContent = text;
}

// Leaves an equal text alone, and so its selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// The clipboard's API is missing over plain HTTP to another machine.
function copyByCommand(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return isCopied;
}

// The button shows the outcome for a moment.
export async function copy(button, text) {
  let outcome = "Copied";
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    if (!copyByCommand(text)) outcome = "Not copied";
  }
  button.dataset.outcome = outcome;
  announce(outcome);
  setTimeout(() => delete button.dataset.outcome, 1500);
}
