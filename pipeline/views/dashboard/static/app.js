// The dashboard's entry point. It holds the WebSocket and the latest row of every run, and shows
// the screen that the address names: the list of runs, or a view of some of them.

import { RunList } from "./list.js";
import { RunView } from "./view.js";

const RETRY_MILLISECONDS = 1000;

const rows = new Map();
const list = new RunList(rows);
let screen, socket, hasRows = false;

// Tells the server which runs the page wants to see.
function choose() {
  // A hidden tab is sent nothing, which spares the machine that trains.
  const choice = document.hidden ? { hidden: true } : screen === list ? {} : screen.choice();
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(choice));
}

// Shows the screen that the address names.
function route() {
  const names = new URLSearchParams(location.hash.slice(1)).get("runs")?.split(",").filter(Boolean);
  screen?.close();
  screen = names?.length ? new RunView(rows, [...new Set(names)], choose) : list;
  document.title = [names?.join(", "), "replayflow"].filter(Boolean).join(" · ");
  document.querySelector("main").replaceChildren(screen.element);
  if (hasRows) screen.showRows();
  choose();
}

function showConnection(label, trouble = "") {
  Object.assign(document.getElementById("connection"), { textContent: label, className: trouble ? "down" : "up" });
  Object.assign(document.getElementById("trouble"), { textContent: trouble, hidden: !trouble });
}

// There is one handler for each type of message that the server sends.
const handlers = {
  hello({ place, command }) {
    document.getElementById("place").textContent = place;
    Object.assign(list, { place, command });
    rows.clear();
  },
  runs({ changed, gone, cut_off }) {
    for (const name of gone) rows.delete(name);
    for (const row of changed) rows.set(row.name, row);
    if (cut_off) showConnection("No Redis", "Redis does not answer. This page goes on by itself once it is back.");
    else showConnection("Live");
    hasRows = true;
    screen.showRows();
  },
  view: (view) => screen !== list && screen.showView(view),
};

function connect() {
  socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws"));
  socket.onopen = choose;
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    handlers[message.type](message);
  };
  socket.onclose = () => {
    showConnection("Offline", "The dashboard command does not answer. If you start it again, open the new address that it prints.");
    setTimeout(connect, RETRY_MILLISECONDS);
  };
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", choose);
route();
connect();
