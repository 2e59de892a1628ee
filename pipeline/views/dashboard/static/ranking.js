// Shows a sweep's trials in a table, the best first, and plots their scores against each setting.

import { axisStyle, colour, logTicks, theme } from "./charts.js";
import { badge, fill, h, link, muted, number, table } from "./dom.js";

const HEIGHT = 190;

export class RankingView {
  #plots = [];
  #observer = new ResizeObserver((seen) => seen.forEach(({ target }) => target.plot?.setSize({ width: target.clientWidth, height: HEIGHT })));
  #ranking = null;
  element = h("section", { id: "ranking" });

  constructor() {
    theme.addEventListener("change", this.#repaint);
  }

  #repaint = () => this.show(this.#ranking);

  close() {
    theme.removeEventListener("change", this.#repaint);
    this.#clear();
  }

  #clear() {
    this.#observer.disconnect();
    this.#plots.splice(0).forEach((plot) => plot.destroy());
  }

  show(ranking) {
    this.#ranking = ranking;
    fill(this.element, [ranking, theme.matches], () => {
      this.#clear();
      if (!ranking) return null;
      const rows = ranking.rows.map(([run, state, ...cells]) => [link(run), badge(state), ...cells]);
      return [
        h("div", { className: "card" }, h("h2", {}, "Trials"), h("p", {}, ranking.verdict), table(ranking.headings, rows)),
        h("div", { className: "grid" }, ranking.scatters.map((scatter) => this.#figure(...scatter))),
        h("p", { className: "muted" }, "The curves below are those of the best trial so far."),
      ];
    });
  }

  #figure(key, points, isLog, labels) {
    const area = h("div", { className: "plot", role: "img", ariaLabel: `Return against ${key}` });
    const note = muted("hollow: did not finish");
    const stroke = colour("c0");
    const dots = (fill) => ({ stroke, paths: () => null, points: { show: true, size: 8, width: 1.5, fill } });
    const scores = (wanted) => points.map(([, score, , isFinished]) => (isFinished === wanted ? score : null));
    const ticks = labels ? { splits: () => [...labels.keys()], values: () => labels } : isLog && { splits: logTicks, filter: (_, values) => values };
    const hover = ({ cursor: { idx } }) => (note.textContent = points[idx] ? `${points[idx][2]}: ${number(points[idx][1])}` : "hollow: did not finish");
    const range = (_, least, greatest) => (labels ? [-0.5, labels.length - 0.5] : isLog ? [least / 1.3, greatest * 1.3] : uPlot.rangeNum(least, greatest, 0.05, true));
    if (points.length) {
      this.#plots.push(area.plot = new uPlot({
        width: 300, height: HEIGHT, padding: [8, 16, 0, 0], legend: { show: false },
        series: [{}, dots(stroke), dots(colour("card"))],
        scales: { x: { time: false, distr: isLog ? 3 : 1, range } },
        axes: [{ ...axisStyle(), size: 26, ...ticks }, { ...axisStyle(), size: 50 }],
        cursor: { y: false, drag: { x: false } }, hooks: { setCursor: [hover] },
      }, [points.map(([x]) => x), scores(true), scores(false)], area));
      this.#observer.observe(area);
    }
    return h("figure", { className: "card" }, h("figcaption", {}, h("b", {}, `Return against ${key}`), note), area);
  }
}
