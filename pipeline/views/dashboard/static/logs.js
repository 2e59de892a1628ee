// A run's log. Lines are only ever added, so what is being read or selected stays where it is.

import { clock } from "./format.js";
import { card, muted } from "./parts.js";
import { Component, createRef, h } from "./preact/preact.module.js";

const MOST_LINES = 2000;

export class Logs extends Component {
  #box = createRef(); #shown = []; #count = 0; #last; #follows = true;

  shouldComponentUpdate({ lines }) {
    return String(lines.at(-1)) !== this.#last;
  }

  // The log follows its end, unless the reader has scrolled back or selected some of it.
  componentDidUpdate() {
    if (this.#follows) this.#box.current?.scrollTo({ top: this.#box.current.scrollHeight });
  }

  componentDidMount = this.componentDidUpdate;

  // The server sends the latest `lines`, which overlap those that are shown.
  render({ lines }) {
    const box = this.#box.current, selection = getSelection();
    const isSelecting = !selection.isCollapsed && box?.contains(selection.anchorNode);
    this.#follows = !box || (!isSelecting && box.scrollTop + box.clientHeight >= box.scrollHeight - 4);
    const news = lines.slice(lines.findLastIndex((one) => String(one) === this.#last) + 1);
    if (this.#shown.length && news.length === lines.length) this.#shown.push(h("div", { key: this.#count++ }, muted("Some lines may be missing here.")));
    for (const [time, source, line] of news) {
      this.#shown.push(h("div", { key: this.#count++ }, muted(`${clock(time)} ${source} `), line));
    }
    this.#last = String(lines.at(-1));
    this.#shown = this.#shown.slice(this.#follows ? -MOST_LINES : 0);
    return card("logs", "Logs", this.#shown.length ? h("pre", { ref: this.#box, tabIndex: 0 }, this.#shown) : muted("Its roles have logged nothing."));
  }
}
