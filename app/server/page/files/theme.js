// Light or dark: the system's, unless the switch says otherwise. It is no module, so it runs before the first paint.
{
  const KEY = "headrace:theme";
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const systemTheme = () => (system.matches ? "dark" : "light");
  let chosen = null;

  const apply = () => {
    root.dataset.theme = chosen ?? systemTheme();
    document.getElementById("theme")?.setAttribute("aria-pressed", root.dataset.theme === "dark");
  };

  // Switching back to what the system has goes back to following it.
  const flip = () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    chosen = other === systemTheme() ? null : other;
    apply();
    try {
      localStorage.setItem(KEY, chosen ?? "");
    } catch {
      // With storage blocked, the choice lasts until a reload.
    }
  };

  try {
    chosen = localStorage.getItem(KEY) || null;
  } catch {
    // Likewise.
  }
  apply();
  system.addEventListener("change", apply);
  addEventListener("DOMContentLoaded", () => {
    apply();
    document.getElementById("theme").addEventListener("click", flip);
  });
}
