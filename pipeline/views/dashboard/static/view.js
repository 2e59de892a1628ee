// The screen that shows one run, group or sweep in full, or several laid over one another.

import { addressOf } from "./address.js";
import { allSettings, failure, findings, notableSettings, scorecard, trial, work } from "./cards.js";
import { Charts } from "./charts.js";
import { clock, date, duration, environment, number, percent } from "./format.js";
import { Logs } from "./logs.js";
import { badge, button, isLive, keyed, link, muted, score, swatch, table } from "./parts.js";
import { Component, h } from "./preact/preact.module.js";
import { ranking } from "./ranking.js";

export class RunView extends Component {
  // The last row of each run, so that one which is deleted stays on the page and is marked.
  #known = new Map();

  render({ rows, view, choices, choose, listAddress }) {
    const names = choices.runs;
    for (const name of names) {
      const row = rows.get(name) ?? (this.#known.has(name) && { ...this.#known.get(name), state: "deleted" });
      if (row) this.#known.set(name, row);
    }
    const found = names.flatMap((name) => this.#known.get(name) ?? []);
    const [row] = found.length === 1 ? found : [], details = row && view?.details;
    const trials = view?.trials ?? [], ofTrials = trials.flatMap(({ seeds, fresh }) => [...seeds, ...fresh]);
    const missing = view ? names.filter((name) => !this.#known.has(name) && !ofTrials.includes(name)) : [];
    const isOneTrial = trials.length === 1 && names.every((name) => ofTrials.includes(name));
    const title = row?.name ?? (isOneTrial ? `Trial ${trials[0].name}` : found.length ? `Comparing ${found.length} runs` : view ? "Not found" : names.join(", "));
    return h("div", null,
      h("a", { href: listAddress, class: "back" }, "All runs"),
      h("div", { id: "title", class: "bar" }, h("h1", { tabIndex: -1 }, title), row && heading(row, details)),
      missing.length > 0 && h("p", { class: "muted" }, `There is no run named ${missing.join(", ")}.`),
      row?.state === "deleted" && h("p", { class: "card finding" }, "This run has been deleted. The page shows it as it last was."),
      h("div", { id: "summary" }, row ? tiles(row) : found.length > 0 && overview(found, names)),
      isOneTrial && trial(trials[0], rows),
      view?.runs.length > 0 && [
        details?.error && failure(details.error),
        findings({ ...view, details, isAlone: Boolean(row) }),
        details && scorecard(details),
        notableSettings(view, names),
        row?.kind === "group" && members(row, rows),
        details?.ranking && ranking(details.ranking),
        details && work(details, row.name),
        chartBar(view, choices, choose, found.some(({ state }) => state !== "deleted")),
        h(Charts, { view, names, zoom: choices.zoom, onZoom: (zoom) => choose({ axis: view.axis, zoom }) }),
        details && h(Logs, { key: row.id, lines: details.logs }),
        allSettings(view, choices, choose),
      ]);
  }
}

// What stands beside a run's name: its state, where it comes from, and what can be done with it.
function heading(row, details) {
  const prefect = row.state !== "deleted" && details?.prefect;
  return [
    badge(row.state),
    muted(h("span", { title: row.env }, environment(row.env)), " · started ", date(row.created), row.group && [" · in ", link(row.group)]),
    h("span", { class: "gap" }),
    prefect && (prefect.is_up
      ? h("a", { class: "button", href: prefect.url, target: "_blank", rel: "noreferrer", title: prefect.note }, "Open in Prefect")
      : muted("For its page in Prefect, run ", h("code", null, "replayflow server"))),
    isLive(row.state) && button(row.stopping ? "Stopping" : "Stop", !row.stopping && (() => stop(row)), { class: "danger" }),
  ];
}

async function stop(row) {
  if (!confirm(`Stop ${row.name}? It writes a checkpoint, and "replayflow resume" goes on from there.`)) return;
  const reply = await fetch(`stop/${row.name}?id=${row.id}`, { method: "POST" }).catch(() => null);
  if (!reply?.ok) alert(`${row.name} was not stopped. ${reply ? await reply.text() : "The dashboard does not answer."}`);
}

function tiles(row) {
  const tile = (label, value, ...notes) =>
    h("div", { class: "card tile" }, muted(label), h("strong", null, value), notes.map((note) => note && h("small", null, note)));
  const scoreTile = (label, figure, note) => tile(label, figure ? [figure.text, " ", h("small", { title: "95% interval" }, figure.interval)] : "–", figure?.meaning, note);
  const given = (label, value) => value != null && `${label} ${number(value)}`;
  return h("div", { class: "tiles" },
    row.progress == null ? tile("Progress", "–", "ended early by its sweep") : tile("Progress", percent(row.progress), row.doing ?? h("progress", { value: row.progress })),
    scoreTile("Best return", row.best, given("target", row.target_return) || given("random actions get", row.random_return)),
    row.kind !== "sweep" && scoreTile("Eval return", row.eval, given("training gets", row.return_mean)),
    tile("Steps", number(row.env_steps), given("of", row.steps_total)),
    tile("Updates", number(row.learner_steps), `${number(row.episodes)} episodes`),
    tile("Time", duration(row.seconds), row.runs_total > 0 && `${row.runs_done} of ${row.runs_total} runs ended`));
}

// A table of runs. Those that are compared on this page, the `names`, have their colours.
function overview(rows, names) {
  const differ = new Set(rows.map(({ env }) => env)).size > 1;
  const shown = differ && new Set(rows.map(({ env }) => environment(env))).size === 1 ? (env) => env : environment;
  return h("div", { class: "card" },
    differ && h("p", { class: "caution" }, "These runs have different environments, so their returns may not compare."),
    table(["Run", "Best return", "Eval return", "State", ...(differ ? ["Environment"] : []), "Steps", "Updates", "Time"],
      rows.map((row) => [row.name, h("span", { class: "name" }, swatch(row.name, names), link(row.name)),
        ...[row.best, row.eval].map((figure) => [score(figure), " ", muted(figure?.interval)]),
        badge(row.state), ...(differ ? [shown(row.env)] : []), number(row.env_steps), number(row.learner_steps), duration(row.seconds)])));
}

function members(group, rows) {
  const own = [...rows.values()].filter((row) => row.group === group.name);
  own.sort((a, b) => (b.best?.value ?? -Infinity) - (a.best?.value ?? -Infinity) || 0);
  if (!own.length) return h("p", { class: "card finding" }, "Its runs have been deleted.");
  return h("div", { id: "members" }, overview(own, []),
    h("p", { class: "muted" }, "A line is the median of these runs, in a band between their quartiles. It is drawn where more than half of them reach. ",
      h("a", { href: addressOf({ runs: own.map(({ name }) => name) }) }, "Show them one by one")));
}

// The bar that stays above the charts: the axis, the zoom, and the key to the runs' colours.
function chartBar(view, { runs, zoom }, choose, canChange) {
  return h("div", { class: "bar sticky" },
    h("div", { class: "switch" }, Object.entries(view.axes).map(([axis, label]) =>
      button(label, canChange && (() => choose({ axis, zoom: axis === view.axis ? zoom : [] })), { "aria-pressed": axis === view.axis }))),
    button("Reset zoom", zoom.length > 0 && (() => choose({ zoom: [] }))),
    h("span", { class: "gap" }),
    view.made && muted(`Charts as of ${clock(view.made)}`),
    h("span", { class: "muted wide" }, "To zoom, drag across a chart, or press + on it"),
    runs.length > 1 && h("div", { id: "key" }, view.runs.map((name) => keyed(name, runs))));
}
