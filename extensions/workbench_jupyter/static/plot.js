// One small chart over iterations, with a log scale and a cursor that the pointer can drag.

import { clamp, fill, html, svg } from "./dom.js";

const HEIGHT = 108;
const LEFT = 36;
const RIGHT = 8;
const TOP = 6;
const BOTTOM = HEIGHT - 16;
const MOST_TICKS = 4;

/**
 * @typedef {object} Figure
 * @property {[first: number, last: number]} range Of x.
 * @property {number} [stride] How many values of x each point stands for.
 * @property {{points: Size[], style: string, bars?: boolean}[]} [series]
 * @property {{address: string, rows: number}} [image] In place of series, a heat map.
 */

export class Plot {
  element = html("div", { class: "wb-plot" });
  /** @type {Figure | null} */
  #figure = null;
  #cursor = svg("path", { class: "wb-cursor" });
  #band = svg("rect", { class: "wb-band", y: TOP, height: BOTTOM - TOP });
  #width = 0;
  /** @type {[at: number, from: number | null]} */
  #place = [0, null];

  /**
   * @param {(x: number) => void} pick
   * @param {AbortSignal} removed
   */
  constructor(pick, removed) {
    /** @param {PointerEvent} event */
    const point = (event) => {
      if (!this.#figure || event.buttons !== 1) return;
      this.element.setPointerCapture(event.pointerId);
      const [first, last] = this.#figure.range;
      const part = (event.clientX - this.element.getBoundingClientRect().left - LEFT) / this.#span;
      pick(clamp(first + Math.floor(part * (last - first + 1)), first, last));
    };
    this.element.addEventListener("pointerdown", point);
    this.element.addEventListener("pointermove", point);
    const observer = new ResizeObserver(([{ contentRect }]) => {
      this.#width = contentRect.width;
      if (this.#figure) this.draw(this.#figure);
    });
    observer.observe(this.element);
    removed.addEventListener("abort", () => observer.disconnect());
  }

  get #span() {
    return Math.max(1, this.#width - LEFT - RIGHT);
  }

  /** @param {number} value Its cell starts here, and its point is half a cell on. */
  #x(value) {
    const [first, last] = this.#figure?.range ?? [0, 0];
    return LEFT + (this.#span * (Math.min(value, last + 1) - first)) / (last - first + 1);
  }

  /** @param {import("./dom.js").Child[]} children Shown in place of a chart. */
  say(...children) {
    this.#figure = null;
    fill(this.element, html("div", { class: "wb-placeholder" }, ...children));
  }

  /** @param {Figure} figure */
  draw(figure) {
    this.#figure = figure;
    const [first, last] = figure.range;
    const step = roundUp(Math.max(1, (last - first) / 3));
    const labels = [];
    for (let x = Math.ceil(first / step) * step; x <= last; x += step) {
      labels.push(svg("text", { x: this.#x(x + 0.5), y: HEIGHT - 3, class: "wb-x" }, `${x}`));
    }
    const marks = figure.image ? this.#image(figure.image) : this.#lines(figure);
    const parts = [...marks, ...labels, this.#band, this.#cursor];
    fill(this.element, svg("svg", { width: "100%", height: HEIGHT, role: "img" }, ...parts));
    this.pointAt(...this.#place);
  }

  /**
   * @param {number} at
   * @param {number | null} from If given, the stretch from there to the cursor is shaded.
   */
  pointAt(at, from = null) {
    this.#place = [at, from];
    const x = this.#x(at + 0.5);
    this.#cursor.setAttribute("d", `M${x},${TOP - 2}V${BOTTOM}M${x - 3},${TOP - 5}l3,4l3,-4z`);
    const start = from === null ? x : Math.max(LEFT, this.#x(from));
    this.#band.setAttribute("x", `${start}`);
    this.#band.setAttribute("width", `${Math.max(0, x - start)}`);
  }

  /** @param {NonNullable<Figure["image"]>} image */
  #image({ address, rows }) {
    const box = { x: LEFT, y: TOP, width: this.#span, height: BOTTOM - TOP };
    return [
      svg("rect", { ...box, class: "wb-axis" }),
      svg("image", { ...box, href: address, preserveAspectRatio: "none" }),
      svg("text", { x: LEFT - 5, y: TOP + 8, class: "wb-y" }, "unit 0"),
      rows > 1 && svg("text", { x: LEFT - 5, y: BOTTOM, class: "wb-y" }, `${rows - 1}`),
    ];
  }

  /** @param {Figure} figure */
  #lines({ series = [], stride = 1, range: [first] }) {
    const sizes = series.flatMap(({ points }) => points.filter((each) => typeof each === "number"));
    const [least, most] = sizes.length ? [Math.min(...sizes), Math.max(...sizes)] : [0, 0];
    const high = Math.ceil(most);
    const low = Math.min(Math.floor(least), high - 1);
    /** @param {number | "zero" | "infinite"} size Zero and overflow lie along the two edges. */
    const y = (size) => {
      const power = size === "zero" ? low : size === "infinite" ? high : size;
      return BOTTOM - ((power - low) / (high - low)) * (BOTTOM - TOP);
    };
    const grid = [];
    const step = roundUp(Math.max(1, (high - low) / MOST_TICKS));
    for (let power = Math.ceil(low / step) * step; power <= high; power += step) {
      const exponent = svg("tspan", { dy: -4, "font-size": 8 }, `${power}`.replace("-", "−"));
      grid.push(
        svg("path", { d: `M${LEFT},${y(power)}h${this.#span}`, class: "wb-gridline" }),
        svg("text", { x: LEFT - 5, y: y(power) + 4, class: "wb-y" }, "10", exponent),
      );
    }
    const marks = series.flatMap(({ points, style, bars }) => {
      const paths = { [bars ? "wb-bars" : "wb-line"]: "", "wb-zero": "", "wb-infinite": "" };
      points.forEach((size, at) => {
        if (size === null) return;
        const [left, right] = [at, at + 1].map((each) => this.#x(first + each * stride));
        const gap = right - left > 4 ? 0.5 : 0;
        const place = `${(left + right) / 2},${y(size)}`;
        if (typeof size === "string") paths[`wb-${size}`] += `M${place}h0`;
        else if (bars)
          paths["wb-bars"] += `M${left + gap},${BOTTOM}V${y(size) - 1}H${right - gap}V${BOTTOM}`;
        else
          paths["wb-line"] += typeof points[at - 1] === "number" ? `L${place}` : `M${place}m-1,0h1`;
      });
      return Object.entries(paths).map(([kind, d]) =>
        svg("path", { d, class: `${kind} ${style}` }),
      );
    });
    return [
      ...grid,
      svg("path", { d: `M${LEFT},${BOTTOM}h${this.#span}`, class: "wb-axis" }),
      ...marks,
    ];
  }
}

/** @param {number} least The next of 1, 2 or 5 times a power of ten. */
export function roundUp(least) {
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * ([1, 2, 5].find((each) => each * unit >= least) ?? 10);
}

/** @param {Size | undefined} size */
export function sizeText(size) {
  if (typeof size !== "number") return { zero: "0", infinite: "∞", none: "–" }[size ?? "none"];
  const number = 10 ** size;
  const text =
    size >= -3 && size < 4 ? `${Number(number.toPrecision(3))}` : number.toExponential(2);
  return text.replace("e+", "e").replace("-", "−");
}
