// The tooltip of a line chart: the values of each line at its point nearest to the cursor.

import { number } from "./format.js";
import { keyed, muted } from "./parts.js";
import { Component, h } from "./preact/preact.module.js";

const MARGIN = 6;

// The point nearest to `at` among some lines, which are the pieces of one curve.
function nearest(lines, at) {
  const points = lines.flatMap(({ x, y, band, note }) => x.map((_, i) => ({ x: x[i], y: y[i], band: band?.map((edge) => edge[i]), note })));
  return points.reduce((best, point) => (Math.abs(point.x - at) <= Math.abs(best.x - at) ? point : best), points[0]);
}

const range = ({ band }) => band && band[0] < band[1] && `${number(band[0])} to ${number(band[1])}`;
const place = (point) => muted([`at ${number(point.x)}`, point.note].filter(Boolean).join(", "));
const row = (...cells) => h("tr", null, cells.flat().map((cell) => h("td", null, cell)));

export class Tip extends Component {
  // It goes under its chart or else over it, and never out of the window.
  componentDidUpdate() {
    const chart = this.props.anchor.current.getBoundingClientRect(), { offsetWidth, offsetHeight, style } = this.base;
    const { clientWidth, clientHeight } = document.documentElement;
    const within = (wanted, size, room) => `${Math.max(Math.min(wanted, room - size - MARGIN), MARGIN)}px`;
    style.left = within(chart.left, offsetWidth, clientWidth);
    style.top = within(chart.bottom + offsetHeight < clientHeight ? chart.bottom : chart.top - offsetHeight, offsetHeight, clientHeight);
  }

  componentDidMount = this.componentDidUpdate;

  // One run has a row for each of its curves. Several have a row each, and a column for each curve.
  render({ lines, at, axis, names }) {
    const labels = [...new Set(lines.map(({ label }) => label))], runs = [...new Set(lines.map(({ run }) => run))];
    const points = (run) => labels.map((label) => nearest(lines.filter((line) => line.run === run && line.label === label), at));
    const value = (point) => point && h("b", null, number(point.y));
    const rows = names.length === 1
      ? points(runs[0]).map((point, i) => row(labels[i], value(point), muted(range(point)), place(point)))
      : [labels.length > 1 && row("", labels.map((label) => muted(label))),
        runs.map((run) => row(keyed(run, names), points(run).map(value), place(points(run).find(Boolean))))];
    return h("div", { class: "tip" }, muted(axis), h("table", null, h("tbody", null, rows)));
  }
}
