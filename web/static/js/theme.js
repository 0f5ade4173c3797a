// Follows the system's theme until the button is used.
{
  const root = document.documentElement;
  try {
    root.dataset.theme = localStorage.getItem("tensorhop-theme") ?? "";
  } catch {
    // Storage can be forbidden; the system's theme then applies.
  }
  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const dark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    dispatchEvent(new Event("themechange"));
    try {
      localStorage.setItem("tensorhop-theme", root.dataset.theme);
    } catch {
      // The choice then lasts for this page only.
    }
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themechange")));
}
