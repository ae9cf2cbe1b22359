// What outlasts a reload. Each tab keeps a copy of its own, so that two do not overwrite each other's conversation;
// a new tab starts from whichever was saved last.

// One host may have several servers behind prefixes.
const keyOf = (name) => `headrace:${location.pathname}:${name}`;

export function load(name, fallback) {
  try {
    return JSON.parse(sessionStorage.getItem(keyOf(name)) ?? localStorage.getItem(keyOf(name))) ?? fallback;
  } catch {
    return fallback;
  }
}

// False if storage is full or blocked.
export function save(name, value, { tabOnly = false } = {}) {
  try {
    const text = JSON.stringify(value);
    sessionStorage.setItem(keyOf(name), text);
    if (!tabOnly) localStorage.setItem(keyOf(name), text);
    return true;
  } catch {
    return false;
  }
}
