// The small parts that all screens are made of.

import { addressOf } from "./address.js";
import { shortName } from "./format.js";
import { createContext, h } from "./preact/preact.module.js";

export const COLOURS = 12;

// Whether what the page shows is known to be current.
export const IsCurrent = createContext(true);

export const isLive = (state) => state === "starting" || state === "running";
export const muted = (...children) => h("span", { class: "muted" }, children);
export const link = (name, runs = [name]) => h("a", { href: addressOf({ runs }) }, name);
export const card = (id, title, ...children) => h("section", { id, class: "card" }, h("h2", null, title), children);

export const badge = (state) =>
  h(IsCurrent.Consumer, null, (isCurrent) =>
    isCurrent || !isLive(state) ? h("span", { class: `badge ${state}` }, state) : h("span", { class: "badge" }, `was ${state}`));

// The colour and the number of a run among the compared `names`. Its lines end in that number.
export function swatch(name, names) {
  const place = names.indexOf(name);
  return names.length > 1 && h("span", { class: "swatch numbered", style: { background: `var(--c${place % COLOURS})` } }, place + 1);
}

export const keyed = (name, names) => h("span", { class: "name", title: name }, swatch(name, names), shortName(name, names));

// A score of the server's, with its interval and its meaning as the tooltip.
export function score(figure) {
  if (!figure) return "–";
  const title = [figure.meaning, figure.interval && `95% interval ${figure.interval}`].filter(Boolean).join(", ");
  return h("span", { title }, figure.kind && muted(figure.kind, " "), figure.text);
}

// A table that scrolls sideways under its first column. Each row begins with its key.
export const table = (headings, rows) =>
  h("div", { class: "scrolls" }, h("table", { class: "plain" },
    h("thead", null, h("tr", null, headings.map((heading) => h("th", null, heading)))),
    h("tbody", null, rows.map(([key, ...cells]) => h("tr", { key }, cells.map((cell) => h("td", null, cell)))))));

// A button that keeps the focus while it cannot be used.
export const button = (label, onClick, properties = {}) =>
  h("button", { ...properties, "aria-disabled": !onClick, onClick: onClick || null }, label);
