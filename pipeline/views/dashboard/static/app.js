// The dashboard's entry point. It draws the screen that the address names, whenever the address or
// what the server has sent changes. Preact makes every string a text node, so users' text stays text.

import { addressOf, readAddress } from "./address.js";
import { Connection } from "./connection.js";
import { clock } from "./format.js";
import { RunList } from "./list.js";
import { IsCurrent } from "./parts.js";
import { h, render } from "./preact/preact.module.js";
import { RunView } from "./view.js";

const LABELS = { connecting: "Connecting", live: "Live", "no-redis": "No Redis", offline: "Offline" };
const TROUBLES = {
  "no-redis": "Redis does not answer. This page goes on by itself once it is back.",
  offline: "The dashboard command does not answer. This page goes on by itself once it runs again.",
};

const connection = new Connection(paint);
let choices = readAddress(), listAddress = "#";

// Changes some choices, which are given or else worked out by a function of the present ones. They
// take the place of the present address, so Back leaves the screen.
function choose(changes) {
  choices = { ...choices, ...(changes instanceof Function ? changes(choices) : changes) };
  history.replaceState(null, "", addressOf(choices));
  paint();
}

function App() {
  const { state, currentAt, greeting, rows, view } = connection;
  const isCurrent = state === "live";
  const screen = choices.runs.length
    ? h(RunView, { key: String(choices.runs), rows, view, choices, choose, listAddress })
    : h(RunList, { rows, greeting, choices, choose });
  return [
    h("header", null,
      h("a", { class: "brand", href: "#" }, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "replayflow"),
      h("span", { id: "place" }, greeting.place),
      h("span", { id: "connection", role: "status", class: state }, LABELS[state])),
    h("main", { class: isCurrent ? "" : "stale" }, rows && h(IsCurrent.Provider, { value: isCurrent }, screen)),
    state in TROUBLES && h("p", { id: "trouble", role: "alert" },
      currentAt && h("b", null, `Out of date: this is how things stood at ${clock(currentAt)}. `), TROUBLES[state]),
  ];
}

function paint() {
  const focused = document.activeElement;
  connection.choose(choices.runs, choices.axis);
  if (!choices.runs.length) listAddress = addressOf(choices);
  document.title = [choices.runs.join(", "), "replayflow"].filter(Boolean).join(" · ");
  render(h(App), document.body);
  // An element loses the focus when it is moved or removed.
  if (document.activeElement !== focused) (focused.isConnected ? focused : document.querySelector("h1"))?.focus({ preventScroll: true });
}

// Shows another screen. On the way back to the list, the focus returns to the link that was followed.
addEventListener("hashchange", () => {
  const before = choices.runs;
  choices = readAddress();
  paint();
  if (String(before) === String(choices.runs)) return;
  const followed = [...document.querySelectorAll(".runs a")].find(({ hash }) => hash === addressOf({ runs: before }));
  (followed ?? document.querySelector("h1"))?.focus();
});
paint();
