// The grid of line charts. They share one cursor and one zoom.

import { COLOURS } from "./parts.js";
import { axisStyle, colour, LOG_TICKS, Plot, ROUND_NUMBERS } from "./plot.js";
import { Component, h } from "./preact/preact.module.js";
import { Tip } from "./tip.js";

const DASHES = [[], [6, 4], [1.5, 3]];
const MOST_DOTS = 30;
const KEYS = "The arrow keys read its values, + and - zoom, and Escape resets the zoom.";

export class Charts extends Component {
  shouldComponentUpdate({ view, zoom }) {
    return view !== this.props.view || String(zoom) !== String(this.props.zoom);
  }

  render({ view, names, zoom, onZoom }) {
    const end = Math.max(...view.charts.flatMap(({ lines }) => lines.map(({ x }) => x.at(-1))), 0) || 1;
    const shared = { view, names, end, onZoom, range: zoom.length ? zoom : [0, end] };
    const sections = [...new Set(view.charts.map(({ section }) => section))];
    return h("div", { id: "charts" },
      !sections.length && h("p", { class: "muted" }, view.why_empty),
      sections.map((section) => h("section", { key: section }, h("h2", null, section),
        h("div", { class: "grid" }, view.charts.filter((spec) => spec.section === section).map((spec) => h(Chart, { key: spec.title, spec, ...shared }))))));
  }
}

// The columns of a line between two values of x: its points there, and one more wherever it crosses
// an end. So a line stays on a zoomed chart even if none of its points does.
function clipped({ x, y, band }, [from, to], isLog) {
  // A log scale has no place for a band's edge at 0.
  const columns = [y, ...(band ?? []).map((edge) => edge.map((value, i) => (isLog && !(value > 0) ? y[i] : value)))];
  const between = (a, b, share) => (isLog ? a * (b / a) ** share : a + (b - a) * share);
  const points = x.flatMap((at, i) => [
    ...[from, to].filter((end) => x[i - 1] < end && end < at)
      .map((end) => [end, ...columns.map((column) => between(column[i - 1], column[i], (end - x[i - 1]) / (at - x[i - 1])))]),
    ...(from <= at && at <= to ? [[at, ...columns.map((column) => column[i])]] : []),
  ]);
  return [x, ...columns].map((_, column) => points.map((point) => point[column]));
}

// One chart. Its `spec` is what the server sent: a title, a scale and the lines. `state.at` is the x
// whose values are being read, if any.
class Chart extends Plot {
  #clipped;

  render({ spec, view, names }, { at }) {
    const labels = [...new Map(spec.lines.filter(({ label }) => label).map(({ dash, label }) => [dash, label]))];
    const read = (event) => this.plot && this.setState({ at: this.plot.posToVal(this.placeOf(event)[0], "x") });
    const leave = () => this.setState({ at: null });
    return h("figure", { class: "card" },
      h("figcaption", null, h("b", null, spec.title),
        h("span", { class: "key" }, labels.map(([dash, label]) => h("span", null, h("span", { class: `dash d${dash}`, style: { color: names.length === 1 && `var(--c${dash})` } }), label)), spec.note)),
      h("div", {
        ref: this.area, class: "plot", tabIndex: 0, role: "application", "aria-label": `${spec.title}. ${KEYS}`,
        onPointerMove: read, onPointerDown: read, onPointerLeave: (event) => event.pointerType === "touch" || leave(), onBlur: leave,
        onDblClick: () => this.props.onZoom([]), onKeyDown: this.#onKeyDown,
      }),
      h("div", { "aria-live": "polite" }, at != null && h(Tip, { lines: spec.lines, at, axis: view.axes[view.axis], names, anchor: this.area })));
  }

  #onKeyDown = this.onKeys({
    ArrowLeft: () => this.#readAt((xs, at) => xs.findLast((x) => !(x >= at))),
    ArrowRight: () => this.#readAt((xs, at) => xs.find((x) => !(x <= at))),
    Home: () => this.#readAt((xs) => xs[0]),
    End: () => this.#readAt((xs) => xs.at(-1)),
    "+": () => this.#zoomBy(0.5),
    "=": () => this.#zoomBy(0.5),
    "-": () => this.#zoomBy(2),
    Escape: () => this.props.onZoom([]),
  });

  // Moves the cursor to the point that `pick` chooses among those of the first column's lines.
  #readAt(pick) {
    const { spec: { lines }, range: [from, to] } = this.props;
    const xs = lines.filter(({ dash }) => dash === lines[0].dash).flatMap(({ x }) => x).filter((x) => from <= x && x <= to);
    const at = pick(xs.sort((a, b) => a - b), this.state.at ?? NaN) ?? this.state.at ?? (from + to) / 2;
    this.setState({ at });
    this.plot.setCursor({ left: this.plot.valToPos(at, "x"), top: 0 });
  }

  #zoomBy(factor) {
    const { range: [from, to], end } = this.props, at = this.state.at ?? (from + to) / 2;
    const range = [Math.max(at + (from - at) * factor, 0), Math.min(at + (to - at) * factor, end)];
    this.#zoomTo(range[0] === 0 && range[1] === end ? [] : range);
  }

  // The ends are rounded to a thousandth of the range, which keeps the address short.
  #zoomTo(range) {
    const digits = Math.min(Math.max(3 - Math.floor(Math.log10(range[1] - range[0])), 0), 9);
    this.props.onZoom(range.map((end) => Number(end.toFixed(digits))));
  }

  // Compared runs have a colour each. A single run has one for each of its curves.
  #colourOf = (run, dash) => colour(`c${this.props.names.length > 1 ? this.props.names.indexOf(run) % COLOURS : dash}`);

  shape() {
    return [this.props.spec.logarithmic, this.props.spec.lines.map(({ run, dash, faint, band }) => [run, dash, faint, !band])];
  }

  data() {
    const { spec, range } = this.props;
    this.#clipped = spec.lines.map((line) => clipped(line, range, spec.logarithmic));
    return uPlot.join(this.#clipped);
  }

  options() {
    const { lines, logarithmic } = this.props.spec, series = [{}], bands = [];
    const plain = { spanGaps: true, points: { show: false } };
    for (const { run, dash, faint, band } of lines) {
      const stroke = this.#colourOf(run, dash);
      series.push({ ...plain, stroke, alpha: faint ? 0.45 : 1, width: dash ? 1.25 : 1.75, dash: DASHES[dash].map((part) => part * devicePixelRatio) });
      if (band) {
        bands.push({ series: [series.length + 1, series.length], fill: `${stroke}${faint || this.props.names.length > 4 ? "14" : "2e"}` });
        series.push(...band.map(() => ({ ...plain, stroke: "transparent", width: 0 })));
      }
    }
    const linear = { range: (_, least, greatest) => (least || greatest ? uPlot.rangeNum(least, greatest, 0.1, true) : [0, 1]) };
    return {
      series, bands, padding: [8, 20, 0, 0],
      scales: { x: { time: false, range: () => this.props.range }, y: logarithmic ? { distr: 3 } : linear },
      axes: [{ ...axisStyle(), size: 26, space: 60 }, { ...axisStyle(), size: 50, space: 28, incrs: ROUND_NUMBERS, ...(logarithmic && LOG_TICKS) }],
      cursor: {
        y: false, points: { show: false }, drag: { x: true, y: false, setScale: false, dist: 4 },
        sync: { key: "x", filters: { pub: (type) => ["mousemove", "mouseleave"].includes(type) } },
      },
      hooks: { setSelect: [(plot) => this.#zoomToSelection(plot)], draw: [(plot) => this.#annotate(plot)] },
    };
  }

  #zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width < 4) return;
    plot.setSelect({ width: 0, height: 0 }, false);
    this.#zoomTo([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
  }

  #annotate(plot) {
    plot.ctx.save();
    Object.assign(plot.ctx, { font: `${10 * devicePixelRatio}px system-ui, sans-serif`, textAlign: "left", textBaseline: "middle" });
    this.#markPoints(plot);
    if (this.props.names.length > 1) this.#numberLines(plot);
    this.#markChanges(plot);
    plot.ctx.restore();
  }

  // Puts a dot on each measured point of a line that has few in sight. Those of a median, which has
  // a `note`, are interpolated.
  #markPoints(plot) {
    const { spec, range: [from, to] } = this.props;
    for (const { run, dash, note, x, y } of spec.lines) {
      const places = [...x.keys()].filter((i) => from <= x[i] && x[i] <= to);
      if (places.length >= MOST_DOTS || ((dash || note) && x.length > 1)) continue;
      plot.ctx.fillStyle = this.#colourOf(run, dash);
      for (const i of places) {
        plot.ctx.beginPath();
        plot.ctx.arc(plot.valToPos(x[i], "x", true), plot.valToPos(y[i], "y", true), 2 * devicePixelRatio, 0, 2 * Math.PI);
        plot.ctx.fill();
      }
    }
  }

  // Marks each point at which a run was resumed with another task. Scores on the two sides of such
  // a mark do not compare.
  #markChanges(plot) {
    const { ctx, bbox } = plot, { view, range: [from, to] } = this.props;
    ctx.fillStyle = colour("muted");
    for (const change of view.changes.filter((x) => from <= x && x <= to)) {
      const left = plot.valToPos(change, "x", true);
      ctx.fillRect(left, bbox.top, 1, bbox.height);
      ctx.textAlign = left > bbox.left + bbox.width / 2 ? "right" : "left";
      ctx.fillText(" task changed ", left, bbox.top + 5 * devicePixelRatio);
    }
  }

  // Writes each run's number at the end of its first line, or as near to there as is still free.
  #numberLines(plot) {
    const { ctx, bbox } = plot, { spec, names } = this.props, size = 10 * devicePixelRatio, taken = [];
    for (const [place, name] of names.entries()) {
      const own = spec.lines.flatMap((line, i) => (line.run === name && this.#clipped[i][0].length ? [[line.dash, ...this.#clipped[i]]] : []));
      const [, x, y] = own.findLast(([dash]) => dash === own[0][0]) ?? [];
      if (!x) continue;
      const left = plot.valToPos(x.at(-1), "x", true) + size / 3, wanted = plot.valToPos(y.at(-1), "y", true);
      const isFree = (top) => top >= bbox.top && top <= bbox.top + bbox.height && taken.every(([a, b]) => Math.abs(a - left) > 1.5 * size || Math.abs(b - top) >= size - 1);
      const top = [...names.keys()].flatMap((step) => [wanted + step * size, wanted - step * size]).find(isFree) ?? wanted;
      taken.push([left, top]);
      ctx.fillStyle = this.#colourOf(name);
      ctx.fillText(place + 1, left, top);
    }
  }
}
