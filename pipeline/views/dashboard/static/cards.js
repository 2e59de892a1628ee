// The cards of a run's page, each made from one part of the view that the server sends.

import { toggled } from "./address.js";
import { percent } from "./format.js";
import { badge, card, keyed, link, muted, table } from "./parts.js";
import { h } from "./preact/preact.module.js";

const USES = ["simulator", "agent", "replay", "waiting"];
const WAITS = { learner: "the learner", rows: "rows", weights: "new weights", evaluator: "the evaluator" };

const code = (text) => h("code", null, text);
const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? code(part) : part));

export const failure = ({ cause, place, text }) =>
  h("section", { class: "card error" }, h("h2", null, "It failed"),
    h("pre", { class: "cause" }, cause),
    place && h("p", { class: "place" }, "In your code: ", code(place)),
    text !== cause && h("details", null, h("summary", null, "The whole error"), h("pre", { tabIndex: 0 }, text)));

// What a sweep knows of one trial. A trial that failed before it started has no run.
export function trial({ sweep, state, score, seeds, fresh, settings, error }, rows) {
  const runs = (names) => names.map((name, place) => [place > 0 && ", ", rows.has(name) ? link(name) : name]);
  return [
    card("trial", ["A trial of ", link(sweep), " ", badge(state)],
      score && h("p", null, `Its return in the search, with the 95% interval: ${score}`),
      seeds.length + fresh.length > 1 && h("p", null, "Its runs: ", runs(seeds), fresh.length > 0 && [". As the winner, on fresh seeds: ", runs(fresh)]),
      table(["Searched setting", "Value"], settings.map(([key, value]) => [key, key, code(value)]))),
    error && seeds.filter((name) => rows.has(name)).length !== 1 && failure(error),
  ];
}

export function findings({ findings, caveat, details, runs, isAlone }) {
  const isOwn = (run) => isAlone && run === runs[0];
  return h("div", { id: "findings" },
    findings.map(({ run, also, code: name, message, remedy }) => h("section", { key: `${run} ${name}`, class: "card finding" },
      h("h2", null, !isOwn(run) && [link(run), ": "], code(name), also > 0 && muted(` and in ${also} more of its group`)),
      h("p", null, message), h("p", null, h("b", null, "Try: "), withCode(remedy)))),
    details && !details.error && !findings.length && h("p", { class: caveat || details.verdicts.length ? "muted" : "healthy" }, "No findings. ", !details.verdicts.length && caveat),
    details?.note && h("p", { class: "muted" }, details.note));
}

// The policy's scores beside its baseline's, and what follows from them. It is left out where it
// would only repeat the tiles.
export function scorecard({ scorecard, verdicts }) {
  const saysMore = scorecard && (scorecard.rows.length > 1 || scorecard.headings.length > 2);
  return (saysMore || verdicts.length > 0) && card("scores", scorecard?.title ?? "Verdicts",
    verdicts.map((verdict) => h("p", null, verdict)),
    saysMore && table(scorecard.headings, scorecard.rows.map((cells) => [cells[0], ...cells])));
}

function settingsTable(rows, runs, names) {
  const isSearched = rows.some(({ searched }) => searched);
  return table(["Setting", ...runs.map((name) => (runs.length > 1 ? keyed(name, names) : "Value")), ...(isSearched ? ["Searched among"] : [])],
    rows.map(({ key, cells, searched }) => [key, searched ? h("b", null, key) : key, ...cells.map(code), ...(isSearched ? [code(searched)] : [])]));
}

// The settings that differ between the compared runs, or that a sweep has searched.
export function notableSettings({ settings, runs }, names) {
  const rows = settings.filter(({ differs, searched }) => differs || searched);
  const title = rows.some(({ searched }) => searched) ? "The best trial's settings" : "Settings that differ between its runs";
  if (runs.length === 1) return rows.length > 0 && card("differences", title, settingsTable(rows, runs, names));
  return card("differences", "Settings that differ", rows.length ? settingsTable(rows, runs, names) : muted("None."));
}

export function allSettings({ settings, runs }, { runs: names, open }, choose) {
  const onToggle = ({ target }) => choose({ open: toggled(open, "settings", target.open) });
  return h("details", { id: "settings", class: "card", open: open.includes("settings"), onToggle },
    h("summary", null, "All settings"), settingsTable(settings, runs, names));
}

// The cards that show a run's workers, and how each role spends its time.
export function work({ workers, time_shares }, name) {
  const share = (use, value) => h("span", { class: use, title: `${use} ${percent(value)}`, style: { flexGrow: value } }, value >= 0.12 && percent(value));
  const roles = Object.entries(time_shares);
  return h("div", { id: "work" },
    workers.length > 0 && card("workers", "Workers", table(["Worker", "Doing", "Restarts", "Process"], workers.map((one) => [
      `${one.run} ${one.name}`,
      one.run === name ? one.name : `${one.run} ${one.name}`,
      one.waiting_for ? muted(`waits for ${WAITS[one.waiting_for] ?? one.waiting_for}`) : "working",
      one.restarts, muted(`${one.pid} on ${one.host}`)]))),
    roles.length > 0 && card("shares", "Where the time goes",
      h("div", { class: "shares" }, roles.map(([role, own]) => [h("span", null, role), h("div", null, USES.map((use) => share(use, own[use] ?? 0)))])),
      h("p", { class: "key" }, USES.map((use) => h("span", null, h("span", { class: `swatch ${use}` }), use)))));
}
