// The screen that shows one run or group in full, or several laid over one another.

import { Charts } from "./charts.js";
import { addressOf, badge, clock, date, duration, fill, h, interval, isLive, link, muted, number, percent, score, swatch, table } from "./dom.js";
import { RankingView } from "./ranking.js";

const USES = ["simulator", "agent", "replay", "waiting"];
const WAITS = { learner: "the learner", rows: "rows", weights: "new weights", evaluator: "the evaluator" };

const part = (id, properties = {}) => h("section", { id, ...properties });
const card = (title, ...children) => h("div", { className: "card" }, h("h2", {}, title), children);

export class RunView {
  #rows; #names; #choose; #axis = null; #view = null;

  constructor(rows, names, choose) {
    [this.#rows, this.#names, this.#choose] = [rows, names, choose];
    [this.charts, this.ranking] = [new Charts(), new RankingView()];
    const ids = ["title", "summary", "members", "findings", "differences", "axes", "work", "logs", "settings"];
    const parts = (this.parts = Object.fromEntries(ids.map((id) => [id, part(id)])));
    parts.title.className = "bar";
    parts.axes.className = "switch";
    this.body = h("div", { hidden: true },
      parts.findings, parts.differences, parts.members, this.ranking.element, parts.work,
      h("div", { className: "bar sticky" }, parts.axes, this.charts.resetButton, h("span", { className: "gap" }),
        h("span", { className: "muted wide" }, "Drag across a chart to zoom them all")),
      this.charts.element, parts.logs, parts.settings);
    this.element = h("div", {}, h("a", { href: "#", className: "back" }, "All runs"), parts.title, parts.summary, this.body);
  }

  choice = () => ({ runs: this.#names, axis: this.#axis });
  close = () => [this.charts, this.ranking].forEach((part) => part.close());
  #found = () => this.#names.filter((name) => this.#rows.has(name));

  // Shows the parts that come from the runs' rows: the title, the tiles and a group's runs.
  showRows() {
    const rows = this.#found().map((name) => this.#rows.get(name));
    const missing = this.#names.filter((name) => !this.#rows.has(name));
    const [row] = rows.length === 1 ? rows : [];
    const { prefect, prefect_note } = (row && this.#view?.details) || {};
    const heading = row && { name: row.name, id: row.id, state: row.state, env: row.env, group: row.group, created: row.created };
    fill(this.parts.title, [heading, missing, rows.length, prefect], () => [
      h("h1", {}, row?.name ?? (rows.length ? `Comparing ${rows.length} runs` : "Not found")),
      row && [badge(row.state), muted(row.env, " · started ", date(row.created), row.group && [" · in ", link(row.group)])],
      missing.length > 0 && muted(`There is no run named ${missing.join(", ")}.`),
      h("span", { className: "gap" }),
      prefect && h("a", { className: "button", href: prefect, target: "_blank", rel: "noreferrer", title: prefect_note }, "Open in Prefect"),
      row && isLive(row) && h("button", { className: "danger", onclick: ({ target }) => stop(row, target) }, "Stop"),
    ]);
    fill(this.parts.summary, rows, () => (row ? tiles(row) : rows.length > 0 && overview(rows, true)));
    const members = row?.runs_total && !row.sweep ? [...this.#rows.values()].filter(({ group }) => group === row.name) : [];
    members.sort((a, b) => (b.best ?? -Infinity) - (a.best ?? -Infinity) || 0);
    fill(this.parts.members, members, () => members.length > 0 && [overview(members, false),
      h("p", { className: "muted" }, "A line is the median of these runs, in a band between their quartiles. ",
        h("a", { href: addressOf(members.map(({ name }) => name)) }, "Show them one by one"))]);
    this.body.hidden = String(this.#view?.runs) !== String(this.#found());
  }

  // Shows the parts that come from the server's view: findings, settings, logs and charts.
  showView(view) {
    if (String(view.runs) !== String(this.#found())) return; // It answers an earlier choice.
    this.#view = view;
    this.showRows();
    const { parts } = this, { details, runs } = view;
    fill(parts.findings, [view.findings, view.caveat, details?.error, details?.note], () => findings(view));
    fill(parts.axes, [view.axes, view.axis], () => Object.entries(view.axes).map(([axis, label]) =>
      h("button", { ariaPressed: String(axis === view.axis), onclick: () => { this.#axis = axis; this.#choose(); } }, label)));
    const settings = (rows) => table(["Setting", ...runs.map((name, i) => (runs.length > 1 ? [swatch(i), name] : "Value"))],
      rows.map(({ key, cells }) => [key, ...cells.map((cell) => h("code", {}, cell))]));
    fill(parts.differences, [runs, view.settings.filter((row) => row.differs)], ([, rows]) =>
      runs.length > 1 && card("Settings that differ", rows.length ? settings(rows) : muted("None.")));
    fill(parts.settings, view.settings, (rows) => h("details", { className: "card" }, h("summary", {}, "All settings"), settings(rows)));
    fill(parts.work, details && [details.workers, details.time_shares], () => details && work(details, runs[0]));
    this.#showLogs(details?.logs ?? null);
    this.ranking.show(details?.ranking ?? null);
    this.charts.show(view);
  }

  // The log follows its end, unless the reader has scrolled back.
  #showLogs(logs) {
    const before = this.parts.logs.querySelector("pre");
    const top = before && before.scrollTop + before.clientHeight < before.scrollHeight - 4 ? before.scrollTop : 1e9;
    fill(this.parts.logs, logs, () => logs && card("Logs", logs.length
      ? h("pre", { tabIndex: 0 }, logs.map(([time, source, line]) => [muted(`${clock(time)} ${source} `), `${line}\n`]))
      : muted("Its roles have logged nothing.")));
    this.parts.logs.querySelector("pre")?.scrollTo({ top });
  }
}

async function stop(row, button) {
  if (!confirm(`Stop ${row.name}? It writes a checkpoint, and "replayflow resume" goes on from there.`)) return;
  Object.assign(button, { disabled: true, textContent: "Stopping" });
  const reply = await fetch(`stop/${row.name}?id=${row.id}`, { method: "POST" }).catch(() => null);
  if (reply?.ok) return;
  Object.assign(button, { disabled: false, textContent: "Stop" });
  alert(`${row.name} was not stopped. ${reply ? await reply.text() : "The dashboard does not answer."}`);
}

function tiles(row) {
  const tile = (label, value, note) => h("div", { className: "card tile" }, muted(label), h("strong", {}, value), h("small", {}, note));
  const given = (label, value) => value != null && `${label} ${number(value)}`;
  const notes = (...parts) => parts.filter(Boolean).join(" · ");
  return h("div", { className: "tiles" },
    tile("Progress", percent(row.progress), row.doing ?? h("progress", { value: row.progress })),
    tile("Best return", number(row.best), notes(interval(row.best_return_ci), given("baseline", row.baseline_return),
      given("target", row.target_return) || given("random", row.random_return))),
    tile("Latest eval", number(row.eval_return), notes(interval(row.eval_return_ci), given("training", row.return_mean))),
    tile("Steps", number(row.env_steps), given("of", row.steps_total)),
    tile("Updates", number(row.learner_steps), `${number(row.episodes)} episodes`),
    tile("Time", duration(row.seconds), row.runs_total && `${row.runs_done} of ${row.runs_total} runs ended`));
}

function overview(rows, isColoured) {
  return h("div", { className: "card" }, table(["Run", "State", "Best", "Eval", "Steps", "Updates", "Time"],
    rows.map((row, index) => [[isColoured && swatch(index), link(row.name)], badge(row.state),
      score(row.best, row.best_return_ci), score(row.eval_return, row.eval_return_ci),
      ...[row.env_steps, row.learner_steps].map(number), duration(row.seconds)])));
}

function findings({ findings, caveat, details, runs }) {
  const isOwn = (run) => runs.length === 1 && run === runs[0];
  const cause = details?.error?.trimEnd().split("\n").at(-1); // A traceback has it last.
  return [
    details?.error && h("div", { className: "card error" }, h("h2", {}, "It failed"), h("p", {}, cause), details.error !== cause && h("pre", {}, details.error)),
    findings.map(({ run, also, code, message, remedy }) => h("div", { className: "card finding" },
      h("h2", {}, !isOwn(run) && [link(run), ": "], h("code", {}, code), also > 0 && muted(` and in ${also} more of its group`)), h("p", {}, message), h("p", {}, h("b", {}, "Try: "), remedy))),
    details && !details.error && !findings.length && h("p", { className: caveat ? "muted" : "healthy" }, "No findings. ", caveat),
    details?.note && h("p", { className: "muted" }, details.note),
  ];
}

// The cards that show a run's workers, and how each role spends its time.
function work({ workers, time_shares }, name) {
  const share = (use, value) => {
    const piece = h("span", { className: use, title: `${use} ${percent(value)}` }, value >= 0.12 && percent(value));
    piece.style.flexGrow = value;
    return piece;
  };
  const roles = Object.entries(time_shares);
  return [
    workers.length > 0 && card("Workers", table(["Worker", "Doing", "Restarts", "Process"], workers.map((one) => [
      one.run === name ? one.name : `${one.run} ${one.name}`,
      one.waiting_for ? muted(`waits for ${WAITS[one.waiting_for] ?? one.waiting_for}`) : "working",
      one.restarts, muted(`${one.pid} on ${one.host}`)]))),
    roles.length > 0 && card("Where the time goes",
      h("div", { className: "shares" }, roles.map(([role, own]) => [h("span", {}, role), h("div", {}, USES.map((use) => share(use, own[use] ?? 0)))])),
      h("p", { className: "key" }, USES.map((use) => h("span", {}, h("span", { className: `swatch ${use}` }), use)))),
  ];
}
