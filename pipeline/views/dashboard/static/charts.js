// The grid of charts. They share one cursor and one zoom, and only those on screen are drawn.

import { fill, h, muted, number, swatch, tick } from "./dom.js";

const HEIGHT = 190;
const DASHES = [[], [6, 4], [1.5, 3]];
// The steps between an axis's ticks. uPlot's own list ends at 1e32, which a diverging run passes.
const ROUND_NUMBERS = Array.from({ length: 90 }, (_, i) => [1, 2, 5].map((digit) => Number(`${digit}e${i - 45}`))).flat();
export const theme = matchMedia("(prefers-color-scheme: dark)");
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const axisStyle = () => ({ stroke: colour("muted"), font: "11px system-ui, sans-serif", ticks: { show: false },
  grid: { stroke: colour("line"), width: 1 }, values: (_, values) => values.map(tick) });

// All the charts of a view, under their sections' headings. It holds the zoom that they share.
export class Charts {
  #charts = new Map();
  #view;
  zoom = null;

  constructor() {
    this.element = h("div", { id: "charts" });
    this.resetButton = h("button", { hidden: true, onclick: () => this.zoomTo(null) }, "Reset zoom");
    theme.addEventListener("change", this.#repaint);
  }

  #repaint = () => this.#charts.forEach((chart) => chart.refresh());

  close() {
    theme.removeEventListener("change", this.#repaint);
    this.#charts.forEach((chart) => chart.close());
  }

  zoomTo(range) {
    this.zoom = range;
    this.resetButton.hidden = !range;
    this.#repaint();
  }

  show(view) {
    if (view.axis !== this.#view?.axis) [this.zoom, this.resetButton.hidden] = [null, true];
    this.#view = view;
    const keys = view.charts.map(({ section, title }) => `${section}/${title}`);
    const end = Math.max(...view.charts.flatMap(({ lines }) => lines.map(({ x }) => x.at(-1))));
    for (const [key, chart] of this.#charts) if (!keys.includes(key)) this.#charts.delete(key) && chart.close();
    keys.forEach((key) => this.#charts.has(key) || this.#charts.set(key, new Chart(this)));
    fill(this.element, keys, () => (keys.length ? [...new Set(view.charts.map(({ section }) => section))].map((section) => [
      h("h2", {}, section),
      h("div", { className: "grid" }, keys.filter((_, i) => view.charts[i].section === section).map((key) => this.#charts.get(key).element)),
    ]) : h("p", { className: "muted" }, "Nothing has been measured yet.")));
    keys.forEach((key, index) => this.#charts.get(key).show(view.charts[index], view, end || 1));
  }
}

// One chart. Its `spec` is what the server sent: a title, a scale and the lines.
class Chart {
  #group; #spec; #view; #end; #plot; #shape; #observers;
  #isOnScreen = false; #isStale = true; #isHovered = false;

  constructor(group) {
    this.#group = group;
    this.caption = h("figcaption");
    this.tip = h("div", { className: "tip", hidden: true });
    this.area = h("div", { className: "plot", role: "img", ondblclick: () => group.zoomTo(null) });
    this.area.onpointerenter = () => (this.#isHovered = true);
    this.area.onpointerleave = () => ([this.#isHovered, this.tip.hidden] = [false, true]);
    this.element = h("figure", { className: "card" }, this.caption, this.area, this.tip);
    this.#observers = [
      new IntersectionObserver((seen) => { this.#isOnScreen = seen.at(-1).isIntersecting; this.#draw(); }, { rootMargin: "200px" }),
      new ResizeObserver(() => this.area.clientWidth && this.#plot?.setSize(this.#size())),
    ];
    this.#observers.forEach((observer) => observer.observe(this.area));
  }

  close() {
    this.#observers.forEach((observer) => observer.disconnect());
    this.#plot?.destroy();
  }

  show(spec, view, end) {
    [this.#spec, this.#view, this.#end] = [spec, view, end];
    this.area.ariaLabel = spec.title;
    const labels = [...new Map(spec.lines.filter(({ label }) => label).map(({ dash, label }) => [dash, label]))];
    fill(this.caption, [spec.title, labels], () => [h("b", {}, spec.title),
      h("span", { className: "key" }, labels.map(([dash, label]) => h("span", {}, h("span", { className: `dash d${dash}` }), label)))]);
    this.refresh();
  }

  refresh() {
    this.#isStale = true;
    this.#draw();
  }

  #size = () => ({ width: this.area.clientWidth, height: HEIGHT });

  // Draws the chart if it is on screen and out of date. A plot is reused while its shape stays.
  #draw() {
    if (!(this.#isOnScreen && this.#isStale)) return;
    this.#isStale = false;
    const { lines, logarithmic } = this.#spec;
    // A log scale has no place for a band's edge at 0.
    const edge = (values, y) => (logarithmic ? values.map((value, i) => (value > 0 ? value : y[i])) : values);
    const data = uPlot.join(lines.map(({ x, y, band }) => [x, y, ...(band ?? []).map((values) => edge(values, y))]));
    const shape = JSON.stringify([theme.matches, logarithmic, lines.map(({ run, dash, band, x }) => [run, dash, !band, x.length < 30])]);
    if (shape === this.#shape) return this.#plot.setData(data);
    this.#shape = shape;
    this.#plot?.destroy();
    this.#plot = new uPlot(this.#options(), data, this.area);
  }

  #options() {
    const series = [{}], bands = [];
    for (const { run, dash, band, x } of this.#spec.lines) {
      const stroke = colour(`c${run % 7}`);
      const points = { show: x.length === 1 || (x.length < 30 && !dash), size: 4, fill: stroke };
      series.push({ stroke, width: dash ? 1.25 : 1.75, dash: DASHES[dash].map((part) => part * devicePixelRatio), spanGaps: true, points });
      if (band) {
        bands.push({ series: [series.length + 1, series.length], fill: `${stroke}2e` });
        series.push(...band.map(() => ({ stroke: "transparent", width: 0, spanGaps: true, points: { show: false } })));
      }
    }
    const axis = axisStyle(), isLog = this.#spec.logarithmic;
    return {
      ...this.#size(), series, bands,
      legend: { show: false },
      padding: [8, 16, 0, 0],
      scales: { x: { time: false, range: () => this.#group.zoom ?? [0, this.#end] }, y: isLog ? { distr: 3 } : { range: (_, least, greatest) => (least || greatest ? uPlot.rangeNum(least, greatest, 0.1, true) : [0, 1]) } },
      axes: [{ ...axis, size: 26, space: 60 }, { ...axis, size: 50, space: 28, incrs: ROUND_NUMBERS, ...(isLog && { splits: logTicks, filter: (_, values) => values }) }],
      cursor: { y: false, points: { show: false }, sync: { key: "x", filters: { pub: (type) => ["mousemove", "mouseleave"].includes(type) } },
        drag: { x: true, y: false, setScale: false, dist: 4 } },
      hooks: { setSelect: [(plot) => this.#zoomIn(plot)], setCursor: [(plot) => this.#showValues(plot)], draw: [(plot) => this.#markChanges(plot)] },
    };
  }

  #zoomIn(plot) {
    const { left, width } = plot.select;
    if (width < 4) return;
    plot.setSelect({ width: 0, height: 0 }, false);
    this.#group.zoomTo([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }

  #showValues(plot) {
    this.tip.hidden = !this.#isHovered || plot.cursor.left < 0;
    if (this.tip.hidden) return;
    const at = plot.posToVal(plot.cursor.left, "x"), { runs, axes, axis } = this.#view;
    const rows = this.#spec.lines.map(({ run, label, x, y, band }) => {
      const i = x.reduce((best, value, index) => (Math.abs(value - at) <= Math.abs(x[best] - at) ? index : best), 0);
      return h("div", {}, swatch(run), h("span", {}, [runs.length > 1 && runs[run], label].filter(Boolean).join(" ")),
        h("b", {}, number(y[i])), muted(band && `${number(band[0][i])} to ${number(band[1][i])}, `, `at ${number(x[i])}`));
    });
    this.tip.replaceChildren(muted(axes[axis]), ...rows);
    this.tip.classList.toggle("above", this.element.getBoundingClientRect().bottom + this.tip.offsetHeight > innerHeight);
  }

  // Marks each point at which the run was resumed with another task. Scores on the two sides of
  // such a mark do not compare.
  #markChanges(plot) {
    const { ctx, bbox } = plot;
    ctx.save();
    Object.assign(ctx, { fillStyle: colour("muted"), textAlign: "left", textBaseline: "top" });
    for (const change of this.#view.changes.filter((x) => x >= plot.scales.x.min && x <= plot.scales.x.max)) {
      const left = plot.valToPos(change, "x", true);
      ctx.fillRect(left, bbox.top, 1, bbox.height);
      ctx.fillText(" task changed", left, bbox.top);
    }
    ctx.restore();
  }
}

// Chooses the ticks of a log axis: about five powers of ten. If the axis spans two decades or less,
// it also gets the multiples 2 and 5.
export function logTicks(plot, axis, least, greatest) {
  const decades = Math.log10(greatest / least), every = Math.ceil(decades / 5);
  return ROUND_NUMBERS.filter((value) => value >= least && value <= greatest && (decades <= 2 || Math.log10(value).toFixed(2) % every === 0));
}
