// Light or dark: the system's choice, until the user makes one.

import { redraw } from "./redraw.js";

const KEY = "nodeward.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (systemIsDark.matches ? "dark" : "light");

export const theme = () => localStorage.getItem(KEY) ?? systemTheme();

export const otherTheme = () => (theme() === "dark" ? "light" : "dark");

export function switchTheme() {
  if (otherTheme() === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, otherTheme());
  redraw();
}

systemIsDark.addEventListener("change", redraw);
