// The WebSocket to the dashboard command. It keeps what the server has sent, and knows whether that
// is still current: the server sends a beat twice a second, and silence means that it may not be.

const RETRY_MILLISECONDS = 1000;
const OVERDUE_MILLISECONDS = 3000;
const GIVE_UP_MILLISECONDS = 10000;

export class Connection {
  // One of "connecting", "live", "no-redis" and "offline".
  state = "connecting";
  // When all was last known to be current, in Unix seconds.
  currentAt = null;
  greeting = {};
  // Every run's row by its name, or null before the first have come.
  rows = null;
  view = null;

  #onChange; #socket; #choice = {}; #heardAt = Date.now(); #openedAt; #hasRows;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#open();
    setInterval(() => this.#checkSilence(), OVERDUE_MILLISECONDS / 6);
    document.addEventListener("visibilitychange", () => {
      this.#heardAt = Date.now();
      if (this.state === "live") this.#enter("connecting");
      this.#send();
    });
  }

  // Asks for the view of some runs against an axis, or for none.
  choose(runs, axis) {
    const choice = { runs, axis: axis || null };
    if (JSON.stringify(choice) === JSON.stringify(this.#choice)) return;
    if (String(runs) !== String(this.#choice.runs)) this.view = null;
    this.#choice = choice;
    this.#send();
  }

  #send() {
    // A hidden tab is sent nothing, which spares the machine that trains.
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(document.hidden ? { hidden: true } : this.#choice));
  }

  #open() {
    [this.#openedAt, this.#hasRows] = [Date.now(), false];
    const socket = (this.#socket = new WebSocket(new URL("live", location.href).href.replace(/^http/, "ws")));
    socket.onopen = () => this.#send();
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      this.#handlers[message.type](message);
    };
    socket.onclose = () => this.#reopen();
  }

  #reopen() {
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#openedAt = Date.now();
    this.#enter("offline");
    setTimeout(() => this.#open(), RETRY_MILLISECONDS);
  }

  // A server that is suspended, or a tunnel that has broken, leaves the socket open.
  #checkSilence() {
    if (document.hidden) return;
    if (Date.now() - this.#heardAt > OVERDUE_MILLISECONDS) this.#enter("offline");
    if (Date.now() - Math.max(this.#heardAt, this.#openedAt) > GIVE_UP_MILLISECONDS) this.#reopen();
  }

  #enter(state) {
    if (state === this.state) return;
    this.state = state;
    this.#onChange();
  }

  #handlers = {
    hello: (greeting) => (this.greeting = greeting),
    beat: ({ time, cut_off }) => {
      this.#heardAt = Date.now();
      if (!this.#hasRows || document.hidden) return;
      if (!cut_off) this.currentAt = time;
      this.#enter(cut_off ? "no-redis" : "live");
    },
    runs: ({ changed, gone, whole }) => {
      [this.rows, this.#hasRows] = [new Map(whole ? [] : this.rows), true];
      for (const name of gone) this.rows.delete(name);
      for (const row of changed) this.rows.set(row.name, row);
      this.#onChange();
    },
    view: (view) => {
      if (JSON.stringify(view.asked) !== JSON.stringify([this.#choice.runs, this.#choice.axis])) return;
      // Once all its runs are deleted, their last view stays.
      if (view.runs.length || !this.view?.runs.length) this.view = view;
      this.#onChange();
    },
  };
}
