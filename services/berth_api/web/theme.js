// Light or dark: the system's choice, unless the reader has picked the other.

const KEY = "berth-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");
const button = document.getElementById("theme");

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // The browser denies storage, so a choice lasts until the page closes.
  }
}

let chosen = stored((storage) => storage.getItem(KEY));
const otherTheme = () => ((chosen ?? systemTheme()) === "dark" ? "light" : "dark");

function apply() {
  document.documentElement.dataset.theme = chosen ?? systemTheme();
  button.textContent = otherTheme() === "dark" ? "Dark theme" : "Light theme";
}

button.addEventListener("click", () => {
  chosen = otherTheme() === systemTheme() ? null : otherTheme();
  stored((storage) => (chosen ? storage.setItem(KEY, chosen) : storage.removeItem(KEY)));
  apply();
});
system.addEventListener("change", apply);
apply();
