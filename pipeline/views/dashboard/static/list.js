// The screen that lists all runs. The runs of a group or of a series fold away under it.

import { addressOf, badge, date, duration, fill, h, link, muted, number, percent, score } from "./dom.js";

const steps = (row) =>
  row.env_steps || !row.learner_steps ? number(row.env_steps) : [number(row.learner_steps), muted(" updates")];

const COLUMNS = [
  { key: "name", label: "Run" },
  { key: "state", label: "State", show: (row) => [badge(row.state), warning(row.findings)] },
  { key: "progress", label: "Progress", kind: "wide", show: (row) => [h("progress", { value: row.progress }), percent(row.progress)] },
  { key: "env_steps", label: "Steps", kind: "figure roomy", show: steps },
  { key: "eval_return", label: "Eval", kind: "figure wide", hint: "The latest greedy evaluation", show: (row) => score(row.eval_return, row.eval_return_ci) },
  { key: "best", label: "Best", kind: "figure", hint: "The return of the best weights", show: (row) => score(row.best, row.best_return_ci) },
  { key: "seconds", label: "Time", kind: "figure wide", show: (row) => duration(row.seconds) },
  { key: "created", label: "Started", kind: "wide muted", show: (row) => date(row.created) },
  { key: "env", label: "Environment", kind: "wide muted", show: (row) => h("span", { title: row.env }, row.env.replace(/^\/.*\//, "")) },
];

function warning(codes) {
  const text = `${codes.length} finding${codes.length > 1 ? "s" : ""}`;
  return codes.length > 0 && h("span", { className: "badge finding-count", title: codes.join(", ") }, text);
}

export class RunList {
  #rows;
  #chosen = new Set();
  #unfolded = new Set();
  #lines = new Map();
  #order = { key: "created", sign: -1 };

  constructor(rows) {
    this.#rows = rows;
    this.filter = h("input", { type: "search", placeholder: "Filter runs", ariaLabel: "Filter", oninput: () => this.showRows() });
    this.compare = h("button", { className: "primary", onclick: () => (location.hash = addressOf([...this.#chosen])) });
    this.headings = COLUMNS.map(({ key, label, kind = "", hint = "" }) =>
      h("th", { className: kind }, h("button", { title: hint, onclick: () => this.#sortBy(key) }, label)));
    this.body = h("tbody");
    this.count = muted();
    this.empty = h("section", { className: "card empty", hidden: true });
    this.noMatch = h("p", { className: "muted no-match" }, "No run matches.");
    this.listing = h("section", { hidden: true },
      h("div", { className: "bar" }, h("h1", {}, "Runs"), this.count, h("span", { className: "gap" }), this.filter, this.compare),
      h("div", { className: "card flush scrolls" },
        h("table", { className: "runs" }, h("thead", {}, h("tr", {}, h("th"), this.headings)), this.body), this.noMatch));
    this.element = h("div", {}, this.empty, this.listing);
  }

  close() {}

  showRows() {
    const isEmpty = this.#rows.size === 0;
    [this.empty.hidden, this.listing.hidden] = [!isEmpty, isEmpty];
    fill(this.empty, [this.place, this.command], ([place, command]) => [
      h("h1", {}, "No runs yet"),
      h("p", {}, "Start one in another terminal, and it appears here."),
      h("pre", {}, command),
      h("p", { className: "muted" }, `This page shows ${place}. For runs elsewhere, start it with --home or --redis.`),
    ]);
    for (const name of this.#chosen) if (!this.#rows.has(name)) this.#chosen.delete(name);
    const wanted = this.#visible().map((item) => this.#line(item));
    if (wanted.length !== this.body.children.length || wanted.some((line, i) => line !== this.body.children[i])) {
      this.body.replaceChildren(...wanted);
    }
    this.noMatch.hidden = wanted.length > 0;
    const singles = [...this.#rows.values()].filter((row) => !row.runs_total);
    this.count.textContent = `${singles.length} in all, ${singles.filter((row) => row.state === "running").length} running`;
    this.compare.textContent = this.#chosen.size > 1 ? `Compare ${this.#chosen.size}` : "Compare";
    this.compare.disabled = this.#chosen.size < 2;
    this.compare.title = "Tick two runs or more";
    COLUMNS.forEach(({ key }, index) => {
      this.headings[index].ariaSort = key !== this.#order.key ? null : this.#order.sign > 0 ? "ascending" : "descending";
    });
  }

  #sortBy(key) {
    const first = ["name", "state", "env"].includes(key) ? 1 : -1;
    this.#order = { key, sign: key === this.#order.key ? -this.#order.sign : first };
    this.showRows();
  }

  // A run without a value comes last, whichever way they are sorted.
  #sorted(items) {
    const { key, sign } = this.#order;
    return items.sort(({ row: { [key]: a } }, { row: { [key]: b } }) =>
      (a == null) - (b == null) || sign * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b));
  }

  // The items to show, in order. With a filter they are flat, and otherwise under their parents.
  #visible() {
    const all = [...this.#rows.values()].map((row) => ({ key: row.name, row, children: [] }));
    const words = this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) {
      const text = ({ row }) => [row.name, row.state, row.env, ...row.findings].join(" ").toLowerCase();
      return this.#sorted(all.filter((item) => words.every((word) => text(item).includes(word))));
    }
    const parents = new Map(all.filter(({ row }) => row.runs_total).map((item) => [item.key, item]));
    const top = [];
    for (const item of all) {
      const { group, series, created } = item.row;
      const key = series ? `series:${series}` : group;
      if (series && !parents.has(key)) top.push(parents.set(key, { key, isSeries: true, children: [] }).get(key));
      const parent = parents.get(key);
      (parent?.children ?? top).push(Object.assign(item, { isChild: Boolean(parent) }));
      // A series stands for its newest run.
      if (series && !(parent.row?.created > created)) parent.row = { ...item.row, name: series };
    }
    return this.#sorted(top).flatMap((item) => [item, ...(this.#unfolded.has(item.key) ? this.#sorted(item.children) : [])]);
  }

  // The table row of an item. It is made once, and then only its changed cells are filled again.
  #line(item) {
    const { key, row, children, isSeries, isChild } = item;
    if (!this.#lines.has(key)) {
      const onchange = ({ target }) => this.#toggle(this.#chosen, key, target.checked);
      const box = !isSeries && h("input", { type: "checkbox", ariaLabel: `Choose ${key}`, onchange });
      this.#lines.set(key, h("tr", {}, h("td", {}, box), COLUMNS.map(({ kind = "" }) => h("td", { className: kind }))));
    }
    const line = this.#lines.get(key);
    const [first, nameCell, ...cells] = line.children;
    if (!isSeries) first.firstChild.checked = this.#chosen.has(key);
    line.className = isChild ? "child" : "";
    const names = children.map((child) => child.key);
    fill(nameCell, [names, this.#unfolded.has(key)], ([, isOpen]) => [
      isSeries ? h("a", { href: addressOf(names) }, row.name) : link(key),
      names.length > 0 && h("button", { className: "fold", ariaExpanded: String(isOpen), onclick: () => this.#toggle(this.#unfolded, key, !isOpen) },
        `${isSeries ? "series" : row.sweep ? "sweep" : "group"} of ${names.length}`),
    ]);
    COLUMNS.slice(1).forEach(({ key: field, show = (row) => number(row[field]) }, index) =>
      fill(cells[index], [row[field], field === "state" ? row.findings : field === "env_steps" && row.learner_steps], () => show(row)));
    return line;
  }

  #toggle(set, key, isOn) {
    isOn ? set.add(key) : set.delete(key);
    this.showRows();
  }
}
