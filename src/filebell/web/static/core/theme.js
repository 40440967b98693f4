// The system's theme, until the user picks the other one.

import { recall, remember } from "./storage.js";

const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
const root = document.documentElement;

export const otherTheme = () => ((root.dataset.theme || system()) === "dark" ? "light" : "dark");

export function restoreTheme() {
  root.dataset.theme = recall("theme") ?? "";
}

export function switchTheme() {
  root.dataset.theme = otherTheme() === system() ? "" : otherTheme();
  remember("theme", root.dataset.theme);
}
