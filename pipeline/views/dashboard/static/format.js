// Numbers, times and names as text.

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

// The labels of an axis's ticks. They are short, unless a close zoom would then make two alike.
export function ticks(values) {
  const labels = values.map((value) => (isExtreme(value) ? exponential : compact)(value));
  return new Set(labels).size === labels.length ? labels : values.map(format({ maximumSignificantDigits: 12 }));
}

export const percent = (share) => `${Math.round(share * 100)}%`;

export function duration(seconds) {
  const total = Math.round(seconds);
  const two = (part) => String(Math.floor(part)).padStart(2, "0");
  return `${Math.floor(total / 3600)}:${two((total / 60) % 60)}:${two(total % 60)}`;
}

const dated = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const timed = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
export const date = (unix) => dated.format(unix * 1000);
export const clock = (unix) => timed.format(unix * 1000);

// A name without the long beginning that all of `names` share, which leaves what tells them apart.
export function shortName(name, names) {
  const words = (text) => text.split(/(?<=[-_.])/);
  const shared = words(name).findIndex((word, place) => names.some((other) => words(other)[place] !== word));
  const rest = words(name).slice(Math.max(shared, 0)).join("");
  return name.length - rest.length > 12 ? `…${rest}` : name;
}

// An environment's name without its folder.
export const environment = (id) => id.replace(/^\/.*\//, "");
