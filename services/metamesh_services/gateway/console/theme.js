// Light or dark: the system's choice until the reader makes one.

import { html, svg } from "./dom.js";

const KEY = "metamesh.theme";
const root = document.documentElement;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    // A browser that blocks storage throws; the choice then lasts for this page only.
    return null;
  }
}

root.dataset.theme = withStorage((storage) => storage.getItem(KEY)) ?? "";

export function themeButton(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  const onclick = () => {
    root.dataset.theme = other === system ? "" : other;
    withStorage((storage) => storage.setItem(KEY, root.dataset.theme));
    redraw();
  };
  const label = `Use the ${other} theme`;
  const icon = svg(
    "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.5, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" }),
  );
  return html("button.icon", { type: "button", "aria-label": label, title: label, onclick }, icon);
}
