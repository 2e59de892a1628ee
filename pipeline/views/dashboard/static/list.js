// The screen that lists all runs. The runs of a group, a sweep or a series fold away under it.

import { addressOf, toggled } from "./address.js";
import { date, duration, environment, number, percent } from "./format.js";
import { badge, button, link, muted, score } from "./parts.js";
import { Component, h } from "./preact/preact.module.js";

const steps = (row) =>
  row.env_steps || !row.learner_steps ? number(row.env_steps) : [number(row.learner_steps), muted(" updates")];
const progress = (row) => (row.progress == null ? "–" : [h("progress", { value: row.progress }), percent(row.progress)]);
const findings = (codes) =>
  codes.length > 0 && h("span", { class: "badge finding-count", title: codes.join(", ") }, `${codes.length} finding${codes.length > 1 ? "s" : ""}`);

const COLUMNS = [
  { key: "name", label: "Run" },
  { key: "state", label: "State", show: (row) => [badge(row.state), findings(row.findings)] },
  { key: "progress", label: "Progress", kind: "wide", show: progress },
  { key: "env_steps", label: "Steps", kind: "figure roomy", show: steps },
  { key: "eval", label: "Eval return", kind: "figure wide", show: (row) => score(row.eval) },
  { key: "best", label: "Best return", kind: "figure", show: (row) => score(row.best) },
  { key: "seconds", label: "Time", kind: "figure wide", show: (row) => duration(row.seconds) },
  { key: "created", label: "Started", kind: "wide muted", show: (row) => date(row.created) },
  { key: "env", label: "Environment", kind: "wide muted wraps", show: (row) => h("span", { title: row.env }, environment(row.env)) },
];

export function RunList({ rows, greeting, choices, choose }) {
  if (!rows.size) return nothingYet(greeting);
  const items = visibleItems([...rows.values()], choices), chosen = choices.chosen.filter((name) => rows.has(name));
  const singles = [...rows.values()].filter(({ kind }) => kind === "run");
  const toggle = (list, key, isOn) => choose((now) => ({ [list]: toggled(now[list], key, isOn) }));
  return h("section", null,
    h("div", { class: "bar" },
      h("h1", { tabIndex: -1 }, "Runs"),
      muted(`${singles.length} in all, ${singles.filter(({ state }) => state === "running").length} running`),
      h("span", { class: "gap" }),
      h("input", { type: "search", placeholder: "Filter runs", "aria-label": "Filter", value: choices.filter, onInput: ({ target }) => choose({ filter: target.value }) }),
      button(chosen.length > 1 ? `Compare ${chosen.length}` : "Compare", chosen.length > 1 && (() => (location.hash = addressOf({ runs: chosen }))),
        { class: "primary", title: "Tick two runs or more" })),
    h("div", { class: "card flush scrolls" },
      h("table", { class: "runs" },
        h("thead", null, h("tr", null, h("td"), COLUMNS.map((column) => heading(column, choices.sort, choose)))),
        h("tbody", null, items.map(({ key, row, children, isChild }) => h(Line, {
          key, id: key, row, isChild, toggle, members: String(children.map((child) => child.key)),
          isChosen: chosen.includes(key), isOpen: choices.open.includes(key),
        })))),
      !items.length && h("p", { class: "muted no-match" }, "No run matches.")));
}

const nothingYet = ({ place, command }) =>
  h("section", { class: "card empty" },
    h("h1", { tabIndex: -1 }, "No runs yet"),
    h("p", null, "Start one in another terminal, and it appears here."),
    h("pre", null, command),
    h("p", { class: "muted" }, `This page shows ${place}. For runs elsewhere, start it with --home or --redis.`));

// A column's heading. `sort` is the key of the column to sort by, after a "-" for the greatest first.
function heading({ key, label, kind }, sort, choose) {
  const order = { [key]: "ascending", [`-${key}`]: "descending" }[sort];
  const ascends = order ? order === "descending" : ["name", "state", "env"].includes(key);
  return h("th", { class: kind, "aria-sort": order }, button(label, () => choose({ sort: ascends ? key : `-${key}` })));
}

// One line of the table. It is drawn again only when it has changed, since there may be thousands.
class Line extends Component {
  shouldComponentUpdate(next) {
    return Object.keys(next).some((name) => name !== "toggle" && next[name] !== this.props[name]);
  }

  render({ id, row, members, isChild, isChosen, isOpen, toggle }) {
    const names = members.split(",").filter(Boolean), isSeries = row.kind === "series";
    return h("tr", { class: isChild ? "child" : "" },
      h("td", null, !isSeries && h("input", { type: "checkbox", "aria-label": `Choose ${id}`, checked: isChosen, onChange: () => toggle("chosen", id, !isChosen) })),
      h("td", { class: "wraps" }, link(row.name, isSeries ? names : [id]),
        names.length > 0 && button(`${row.kind} of ${names.length}`, () => toggle("open", id, !isOpen), { class: "fold", "aria-expanded": isOpen })),
      COLUMNS.slice(1).map(({ kind, show }) => h("td", { class: kind }, show(row))));
  }
}

// Sorts items by a column. One without a value comes last either way.
function sorted(items, sort) {
  const key = sort.replace(/^-/, ""), sign = key === sort ? 1 : -1;
  const value = ({ row }) => row[key]?.value ?? row[key];
  const compare = (a, b) => (a == null) - (b == null) || sign * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  return items.sort((a, b) => compare(value(a), value(b)));
}

// The items to show, in order. With a filter they are flat, and otherwise under their parents.
function visibleItems(rows, { filter, sort, open }) {
  const all = rows.map((row) => ({ key: row.name, row, children: [] }));
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) {
    const text = ({ row }) => [row.name, row.state, row.env, ...row.findings].join(" ").toLowerCase();
    return sorted(all.filter((item) => words.every((word) => text(item).includes(word))), sort);
  }
  const parents = new Map(all.filter(({ row }) => row.kind !== "run").map((item) => [item.key, item]));
  const top = [];
  for (const item of all) {
    const { group, series, created } = item.row;
    const key = series ? `series:${series}` : group;
    if (series && !parents.has(key)) top.push(parents.set(key, { key, children: [] }).get(key));
    const parent = parents.get(key);
    (parent?.children ?? top).push(Object.assign(item, { isChild: Boolean(parent) }));
    // A series stands for its newest run.
    if (series && !(parent.row?.created > created)) parent.row = { ...item.row, name: series, kind: "series" };
  }
  return sorted(top, sort).flatMap((item) => [item, ...(open.includes(item.key) ? sorted(item.children, sort) : [])]);
}
