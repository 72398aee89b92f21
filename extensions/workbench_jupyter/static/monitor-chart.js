// One chart over training steps: lines, or a histogram for each step.

import { clamp, fill, html, note, svg } from "./dom.js";

const [LEFT, RIGHT, TOP, BELOW] = [44, 10, 8, 18];

/**
 * @typedef {object} StepFigure
 * @property {MonitorAxis} x
 * @property {MonitorAxis} y
 * @property {number} [alarm] The step to flag.
 * @property {{points: MonitorPoint[], colour: string, chosen: boolean}[]} [lines]
 * @property {{histogram: MonitorHistogram, rgb: number[]}} [heat]
 */

export class StepChart {
  title = html("h4");
  #plot = html("div", { class: "wb-plot" });
  element = html("figure", {}, html("div", { class: "wb-chart-title" }, this.title), this.#plot);
  #cursor = svg("path", { class: "wb-cursor" });
  /** @type {StepFigure | null} */
  #figure = null;
  /** @type {number | null} */
  #step = null;
  #width = 0;
  #height = 0;

  /**
   * @param {(step: number | null) => void} point
   * @param {AbortSignal} removed
   */
  constructor(point, removed) {
    this.#plot.addEventListener("pointermove", (event) => {
      if (!this.#figure) return;
      const part = (event.clientX - this.#plot.getBoundingClientRect().left - LEFT) / this.#width;
      point(Math.round(clamp(part, 0, 1) * this.#figure.x.high));
    });
    this.#plot.addEventListener("pointerleave", () => point(null));
    const observer = new ResizeObserver(([{ contentRect }]) => {
      this.#width = Math.max(1, contentRect.width - LEFT - RIGHT);
      this.#height = Math.max(1, contentRect.height - TOP - BELOW);
      if (this.#figure) this.draw(this.#figure);
    });
    observer.observe(this.#plot);
    removed.addEventListener("abort", () => observer.disconnect());
  }

  /** @param {number} step */
  #x(step) {
    return LEFT + (this.#width * step) / (this.#figure?.x.high ?? 1);
  }

  /** @param {string} text Shown in place of a chart. */
  say(text) {
    this.#figure = null;
    fill(this.#plot, html("div", { class: "wb-placeholder" }, note(text)));
  }

  /** @param {StepFigure} figure */
  draw(figure) {
    this.#figure = figure;
    const { x, y, alarm, heat, lines = [] } = figure;
    const bottom = TOP + this.#height;
    const up = (/** @type {number} */ at) =>
      bottom - (this.#height * (at - y.low)) / (y.high - y.low);
    const grid = y.ticks.flatMap(([at, label]) => {
      const text = y.log ? ["10", svg("tspan", { dy: -4, "font-size": 8 }, label)] : [label];
      return [
        svg("path", { d: `M${LEFT},${up(at)}h${this.#width}`, class: "wb-gridline" }),
        svg("text", { x: LEFT - 5, y: up(at) + 3.5, class: "wb-y" }, ...text),
      ];
    });
    const steps = x.ticks.map(([at]) => {
      const label = at >= 10_000 ? `${at / 1000}k` : `${at}`;
      return svg("text", { x: this.#x(at), y: bottom + 14, class: "wb-x" }, label);
    });
    const chosenLast = lines.toSorted((a, b) => Number(a.chosen) - Number(b.chosen));
    const curves = chosenLast.map(({ points, colour, chosen }) => {
      let [d, joined] = ["", false];
      for (const [step, value] of points) {
        const drawn = value !== null && (value > 0 || !y.log);
        const place = drawn && `${this.#x(step)},${up(y.log ? Math.log10(value) : value)}`;
        if (place) d += joined ? `L${place}` : `M${place}h0`;
        joined = drawn;
      }
      const kind = `wb-line${chosen ? " wb-chosen" : ""}${points.length < 2 ? " wb-dot" : ""}`;
      return svg("path", { d, class: kind, style: `--wb-series: ${colour}` });
    });
    const box = { x: LEFT, y: TOP, width: this.#width, height: this.#height };
    const flagged = alarm !== undefined && this.#x(Math.min(alarm, x.high));
    const parts = [
      ...grid,
      heat && svg("image", { ...box, href: paint(heat), preserveAspectRatio: "none" }),
      svg("path", { d: `M${LEFT},${bottom}h${this.#width}`, class: "wb-axis" }),
      ...steps,
      ...curves,
      flagged !== false && svg("path", { d: `M${flagged},${TOP}V${bottom}`, class: "wb-flag" }),
      this.#cursor,
    ];
    const label = this.title.textContent ?? "";
    const frame = { width: "100%", height: "100%", role: "img", "aria-label": label };
    fill(this.#plot, svg("svg", frame, ...parts));
    this.pointAt(this.#step);
  }

  /** @param {number | null} step */
  pointAt(step) {
    this.#step = step;
    this.#cursor.setAttribute("d", step === null ? "" : `M${this.#x(step)},${TOP}v${this.#height}`);
  }
}

/**
 * The address of a picture with one pixel for each cell.
 * @param {NonNullable<StepFigure["heat"]>} heat
 */
function paint({ histogram: { cells, rows }, rgb }) {
  const levels = atob(cells);
  const canvas = html("canvas", { width: levels.length / rows, height: rows });
  const image = new ImageData(canvas.width, rows);
  [...levels].forEach((level, at) => image.data.set([...rgb, level.charCodeAt(0)], 4 * at));
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas.toDataURL();
}
