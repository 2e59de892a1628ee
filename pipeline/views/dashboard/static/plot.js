// What the line charts and the scatter plots share: a uPlot canvas that is drawn only while it is on
// screen, and follows its card's width and the colour scheme.

import { ticks } from "./format.js";
import { Component, createRef } from "./preact/preact.module.js";

const HEIGHT = 190;
const theme = matchMedia("(prefers-color-scheme: dark)");

// The steps between an axis's ticks. uPlot's own list ends at 1e32, which a diverging run passes.
export const ROUND_NUMBERS = Array.from({ length: 90 }, (_, i) => [1, 2, 5].map((digit) => Number(`${digit}e${i - 45}`))).flat();

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const axisStyle = () => ({
  stroke: colour("muted"), font: "11px system-ui, sans-serif", ticks: { show: false },
  grid: { stroke: colour("line"), width: 1 }, values: (_, values) => ticks(values),
});

// The options for a log axis's ticks: about five powers of ten. If the axis spans two decades or
// less, it also gets the multiples 2 and 5.
export const LOG_TICKS = {
  filter: (_, values) => values,
  splits(plot, axis, least, greatest) {
    const decades = Math.log10(greatest / least), every = Math.ceil(decades / 5);
    return ROUND_NUMBERS.filter((value) => value >= least && value <= greatest && (decades <= 2 || Math.log10(value).toFixed(2) % every === 0));
  },
};

// A subclass gives `area` to an element, and has three methods: `data` and `options` for uPlot, and
// `shape`, whose value changes whenever the options have to.
export class Plot extends Component {
  area = createRef();
  plot;
  #observers; #shape; #drawn; #isOnScreen = false;

  componentDidMount() {
    this.#observers = [
      new IntersectionObserver((seen) => { this.#isOnScreen = seen.at(-1).isIntersecting; this.#draw(); }, { rootMargin: "200px" }),
      new ResizeObserver(() => this.#size().width && this.plot?.setSize(this.#size())),
    ];
    this.#observers.forEach((observer) => observer.observe(this.area.current));
    theme.addEventListener("change", this.#draw);
  }

  componentDidUpdate() {
    this.#draw();
  }

  componentWillUnmount() {
    this.#observers.forEach((observer) => observer.disconnect());
    theme.removeEventListener("change", this.#draw);
    this.plot?.destroy();
  }

  #size = () => ({ width: this.area.current.clientWidth, height: HEIGHT });

  #draw = () => {
    if (!this.#isOnScreen) return;
    const shape = JSON.stringify([colour("card"), this.shape()]);
    if (shape !== this.#shape) {
      this.plot?.destroy();
      this.plot = new uPlot({ ...this.#size(), legend: { show: false }, ...this.options() }, this.data(), this.area.current);
    } else if (this.props !== this.#drawn) this.plot.setData(this.data());
    [this.#shape, this.#drawn] = [shape, this.props];
  };

  // A pointer's place within the plot's axes, in pixels from their top left corner.
  placeOf({ clientX, clientY }) {
    const { left, top } = this.plot.over.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  // Makes a handler that calls the one of `actions` which is named for the pressed key.
  onKeys = (actions) => (event) => {
    if (!this.plot || !(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}
