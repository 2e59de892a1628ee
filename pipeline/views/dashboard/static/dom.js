// Builds elements, and formats numbers and times. A string only ever becomes a text node and never
// markup, so users' text stays text.

// Makes an element. Children may be nested in arrays, and false or empty ones are left out.
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const filledFrom = new WeakMap();

// Fills `element` with what `render` makes of `data`, but only if `data` has changed. So a
// selection or a click survives a live update.
export function fill(element, data, render) {
  const text = JSON.stringify(data);
  if (filledFrom.get(element) === text) return;
  filledFrom.set(element, text);
  element.replaceChildren(...present([render(data)]));
}

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", {}, heading)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return h("div", { className: "scrolls" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export const muted = (...children) => h("span", { className: "muted" }, children);
export const badge = (state) => h("span", { className: `badge ${state}` }, state);
export const swatch = (index) => h("span", { className: `swatch c${index % 7}` });
export const isLive = (row) => row.state === "starting" || row.state === "running";
export const addressOf = (names) => `#runs=${names.join(",")}`;
export const link = (name) => h("a", { href: addressOf([name]) }, name);

const format = (options) => new Intl.NumberFormat("en", options).format;
const whole = format({ maximumFractionDigits: 0 });
const precise = format({ maximumSignificantDigits: 4 });
const compact = format({ notation: "compact", maximumSignificantDigits: 4 });
const isExtreme = (value) => value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e12);
const exponential = (value) => Number(value.toPrecision(3)).toExponential();

export function number(value) {
  if (value == null) return "–";
  return isExtreme(value) ? exponential(value) : (Math.abs(value) >= 1000 ? whole : precise)(value);
}

export const interval = (ends) => (ends && ends[0] < ends[1] ? `${number(ends[0])} to ${number(ends[1])}` : "");
// A score, with its 95% interval as the tooltip.
export const score = (value, ends) => h("span", { title: interval(ends) && `95% interval: ${interval(ends)}` }, number(value));

export const tick = (value) => (value == null ? "" : (isExtreme(value) ? exponential : compact)(value));
export const percent = (share) => `${Math.floor(share * 100 + 1e-6)}%`;

export function duration(seconds) {
  const total = Math.round(seconds);
  const two = (part) => String(Math.floor(part)).padStart(2, "0");
  return `${Math.floor(total / 3600)}:${two((total / 60) % 60)}:${two(total % 60)}`;
}

const dated = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const timed = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
export const date = (unix) => dated.format(unix * 1000);
export const clock = (unix) => timed.format(unix * 1000);
