// Shows a sweep's trials in a table, the best first, and plots their scores against each setting.

import { addressOf } from "./address.js";
import { number } from "./format.js";
import { badge, card, link, muted, table } from "./parts.js";
import { axisStyle, colour, LOG_TICKS, Plot } from "./plot.js";
import { h } from "./preact/preact.module.js";

const REACH_PIXELS = 30;

export const ranking = ({ headings, rows, runs, scatters, verdict }) =>
  h("div", { id: "ranking" },
    card("trials", "Trials", h("p", null, verdict),
      table(headings, rows.map(([name, state, score, ...cells]) => [name, link(name, runs[name]), badge(state), score, ...cells.map((cell) => h("code", null, cell))]))),
    h("div", { class: "grid" }, scatters.map(([setting, points, isLog, labels, legend]) => h(Scatter, { key: setting, setting, points, isLog, labels, legend, runs }))),
    h("p", { class: "muted" }, "The curves below are those of the best trial."));

// The trials' scores against one setting. A point is [x, score, trial, whether it finished], and
// `state.chosen` names the trials that are pointed at. There are several if their dots coincide.
class Scatter extends Plot {
  state = { chosen: [] };

  render({ setting, legend }) {
    const told = this.#chosen().map(([, score, name]) => `${name}: ${number(score)}`).join(", ");
    const leave = () => this.#choose([]);
    return h("figure", { class: "card" },
      h("figcaption", null, h("b", null, `Return against ${setting}`), muted("hollow: did not finish")),
      h("div", {
        ref: this.area, class: `plot ${told && "pointing"}`, tabIndex: 0, role: "application",
        "aria-label": `Return against ${setting}. The arrow keys choose a trial, and Enter opens it.`,
        onPointerMove: this.#pointAt, onPointerLeave: leave, onBlur: leave, onClickCapture: this.#open,
        onKeyDown: this.onKeys({ ArrowLeft: () => this.#step(-1), ArrowRight: () => this.#step(1), Enter: this.#open }),
      }),
      h("p", { class: "told", "aria-live": "polite" }, told || muted("Point at a dot to name its trial.")),
      legend.map((line) => h("p", { class: "key" }, line)));
  }

  #chosen = () => this.props.points.filter(([, , name]) => this.state.chosen.includes(name));
  #choose = (points) => this.setState({ chosen: points.map(([, , name]) => name) }, () => this.plot?.redraw());
  #open = () => this.state.chosen.length && (location.hash = addressOf({ runs: this.state.chosen.flatMap((name) => this.props.runs[name]) }));

  #pointAt = (event) => {
    if (!this.plot) return;
    const [left, top] = this.placeOf(event), { points } = this.props;
    const distances = points.map(([x, score]) => Math.hypot(this.plot.valToPos(x, "x") - left, this.plot.valToPos(score, "y") - top));
    const least = Math.min(...distances, REACH_PIXELS);
    this.#choose(points.filter((_, i) => distances[i] <= least + 0.01));
  };

  #step(step) {
    const { points } = this.props, place = points.indexOf(this.#chosen()[0]);
    if (points.length) this.#choose([points.at((place < 0 ? Math.min(step, 0) : place + step) % points.length)]);
  }

  shape() {
    return [this.props.isLog, this.props.labels];
  }

  data() {
    const { points } = this.props;
    return [points.map(([x]) => x), ...[true, false].map((wanted) => points.map(([, score, , isFinished]) => (isFinished === wanted ? score : null)))];
  }

  options() {
    const { labels, isLog } = this.props, stroke = colour("c0");
    const dots = (fill) => ({ stroke, paths: () => null, points: { show: true, size: 8, width: 1.5, fill } });
    const range = (_, least, greatest) => (labels ? [-0.5, labels.length - 0.5] : isLog ? [least / 1.3, greatest * 1.3] : uPlot.rangeNum(least, greatest, 0.05, true));
    return {
      padding: [8, 16, 0, 0], series: [{}, dots(stroke), dots(colour("card"))], cursor: { show: false },
      scales: { x: { time: false, distr: isLog ? 3 : 1, range } },
      axes: [{ ...axisStyle(), size: 26, ...(labels ? { splits: () => [...labels.keys()], values: () => labels } : isLog && LOG_TICKS) }, { ...axisStyle(), size: 50 }],
      hooks: { draw: [(plot) => this.#ringChosen(plot)] },
    };
  }

  #ringChosen(plot) {
    plot.ctx.save();
    plot.ctx.strokeStyle = colour("text");
    for (const [x, score] of this.#chosen()) {
      plot.ctx.beginPath();
      plot.ctx.arc(plot.valToPos(x, "x", true), plot.valToPos(score, "y", true), 7 * devicePixelRatio, 0, 2 * Math.PI);
      plot.ctx.stroke();
    }
    plot.ctx.restore();
  }
}
