// The four linked charts of a loop. Their numbers are fetched once, so the cursor needs no kernel.

import { NEGATIVE, NOT_FINITE, POSITIVE } from "./arrays.js";
import { bytesOf } from "./bytes.js";
import { toggles } from "./controls.js";
import { fill, html, note, noteIfSaved } from "./dom.js";
import { Plot, sizeText } from "./plot.js";

/** @import { Kernel } from "./kernel.js" */

// Scrubbing an outer loop passes many runs of the inner one, which are not worth charting.
const SETTLE_MS = 150;
const LEVELS = 127;

export class Charts {
  /** @type {Loop | null} */
  #loop = null;
  #identity = "";
  #timer = 0;
  #current = 0;
  /** @type {number | null} How many steps backward is cut to. */
  #cut = null;
  /** @type {Role | null} */
  #heatOf = null;
  /** @type {{norms?: Norms, shares?: Shares, truncation?: Truncation}} */
  #data = {};
  #state = html("select", { "aria-label": "Array in the heat map" });
  #weight = html("select", { "aria-label": "Shared weight" });
  #steps = html("input", {
    type: "range",
    min: 1,
    "aria-label": "Steps before backward stops",
    hidden: "",
  });
  #normTitle = html("h4");
  #kernel;
  #charts;
  #roles;

  /**
   * @param {Kernel} kernel
   * @param {(iteration: number) => void} goTo
   * @param {AbortSignal} removed
   */
  constructor(kernel, goTo, removed) {
    this.#kernel = kernel;
    this.#roles = toggles(
      "Heat map of",
      /** @type {[Role, string, string][]} */ ([
        ["value", "value", "Values"],
        ["gradient", "∇", "Gradients"],
      ]),
      (role) => {
        this.#heatOf = role;
        this.#loadHeat();
      },
    );
    /** @type {(name: string, pick: (x: number) => void, ...title: Node[]) => Chart} */
    const chart = (name, pick, ...title) => {
      const [plot, caption] = [new Plot(pick, removed), html("figcaption")];
      const top = html("div", { class: "wb-chart-title" }, ...title);
      const element = html("figure", { "aria-label": name }, top, plot.element, caption);
      return { plot, caption, element };
    };
    const heading = (/** @type {string} */ text) => html("h4", {}, text);
    this.#charts = {
      norms: chart("Norm by iteration", goTo, this.#normTitle),
      heat: chart("Heat map", goTo, heading("Units of"), this.#state, this.#roles.element),
      shares: chart("Shares", goTo, heading("Shares of ∇"), this.#weight),
      truncation: chart("Truncation", (k) => this.#cutTo(k), heading("Truncation"), this.#steps),
    };
    const figures = Object.values(this.#charts).map((each) => each.element);
    this.element = html("div", { class: "wb-charts" }, ...figures);
    this.#state.addEventListener("change", () => this.#loadHeat());
    this.#weight.addEventListener("change", () => {
      this.#drawShares();
      if (this.#data.truncation) this.#loadTruncation();
    });
    this.#steps.addEventListener("input", () => this.#cutTo(this.#steps.valueAsNumber));
    removed.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  /**
   * @param {Loop} loop
   * @param {number} revision
   * @param {number} current
   * @param {boolean} atOnce The answers are already here.
   */
  show(loop, revision, current, atOnce) {
    const identity = `${revision} ${loop.key} ${loop.run}`;
    if (identity !== this.#identity) {
      const delay = this.#loop?.key === loop.key ? SETTLE_MS : 0;
      [this.#identity, this.#loop, this.#data] = [identity, loop, {}];
      this.element.ariaBusy = "true";
      clearTimeout(this.#timer);
      if (atOnce) this.#load();
      else this.#timer = setTimeout(() => this.#load(), delay);
    }
    this.pointAt(current);
  }

  /** @param {number} current */
  pointAt(current) {
    this.#current = current;
    const { norms, shares, truncation } = this.#data;
    const charts = this.#charts;
    const from = truncation && this.#cut !== null ? current - this.#cut + 1 : null;
    for (const { plot } of [charts.norms, charts.heat, charts.shares]) plot.pointAt(current, from);
    if (!norms) return;
    const at = Math.floor(current / norms.stride);
    const pooled = norms.stride > 1 ? "≤ " : ""; // A point is then the largest of several.
    /** @type {(style: string, name: string, points: Size[]) => Node} */
    const key = (style, name, points) =>
      html(
        "span",
        { class: `wb-key ${style}` },
        name,
        html("b", {}, pooled + sizeText(points[at])),
      );
    const keys = norms.lines.map((line, n) => key(`wb-series-${n}`, norms.names[n], line));
    fill(charts.norms.caption, ...keys);
    const weight = shares?.weights[this.#weight.selectedIndex];
    if (!weight) return;
    const sum = key("wb-sum", "sum from the end", weight.running);
    fill(charts.shares.caption, key("wb-share", "share", weight.shares), sum);
  }

  /** @returns {[number, number]} */
  get #range() {
    return [0, (this.#loop?.length ?? 1) - 1];
  }

  /**
   * Gives nothing if that fails, which the chart then says, or if another loop is shown by then.
   * @param {"norms" | "heat" | "shares" | "truncation"} ask
   * @param {object} [parameters]
   */
  async #fetch(ask, parameters) {
    const identity = this.#identity;
    try {
      const answer = await this.#kernel.ask(ask, { loop: this.#loop?.key, ...parameters });
      return identity === this.#identity ? answer : undefined;
    } catch (error) {
      if (identity === this.#identity) this.#say(ask, /** @type {Error} */ (error).message);
    }
  }

  /**
   * @param {"norms" | "heat" | "shares" | "truncation"} name
   * @param {string} text
   * @param {Node[]} actions
   */
  #say(name, text, ...actions) {
    this.#charts[name].plot.say(note(text), ...actions);
    fill(this.#charts[name].caption);
  }

  async #load() {
    /** @type {Norms | undefined} */
    const norms = await this.#fetch("norms");
    if (!norms) return;
    this.#data = { norms };
    this.#normTitle.textContent = `${norms.of} norm by iteration`;
    offer(this.#state, norms.names);
    offer(this.#weight, norms.weights);
    this.#steps.hidden ||=
      !norms.unasked.includes("truncation") || norms.of === "value" || !norms.weights.length;
    const series = norms.lines.map((points, n) => ({ points, style: `wb-series-${n}` }));
    this.#charts.norms.plot.draw({ range: this.#range, stride: norms.stride, series });
    this.pointAt(this.#current);
    await this.#loadHeat();

    const passes = /** @type {const} */ ([
      ["shares", "Split the gradient", () => this.#loadShares()],
      ["truncation", "Try truncating", () => this.#loadTruncation()],
    ]);
    for (const [name, label, load] of passes) {
      if (this.#data.norms !== norms) return;
      const button = html("button", { type: "button", class: "wb-button wb-action" }, label);
      button.classList.add("wb-needs-kernel");
      button.addEventListener("click", load);
      if (!norms.weights.length) this.#say(name, "No variable is shared between iterations.");
      else if (norms.of === "value") this.#say(name, "No backward pass has reached this loop.");
      else if (norms.unasked.includes(name)) await load();
      else this.#say(name, "This runs backward again.", button, noteIfSaved("It needs a kernel."));
    }
    this.element.ariaBusy = "false";
  }

  async #loadHeat() {
    const of = this.#heatOf ?? this.#data.norms?.of;
    this.#roles.press(of);
    /** @type {Heat | undefined} */
    const heat = await this.#fetch("heat", { choice: this.#state.selectedIndex, of });
    if (!heat) return;
    if (!heat.units) return this.#say("heat", `It has no finite ${of}s.`);
    const { plot, caption } = this.#charts.heat;
    plot.draw({ range: this.#range, image: { address: paint(heat), rows: heat.units } });
    const ramp = html("span", { class: "wb-signed-ramp" });
    const stops = [of === "value" && `rgb(${NEGATIVE})`, "transparent", `rgb(${POSITIVE})`];
    ramp.style.background = `linear-gradient(to right, ${stops.filter(Boolean)})`;
    const [low, high] = heat.ends;
    fill(caption, ...(low ? [low, ramp, high, of === "gradient" && ", log"] : ["All zero"]));
  }

  async #loadShares() {
    this.#say("shares", "Running backward…");
    const shares = await this.#fetch("shares");
    if (!shares) return;
    this.#data.shares = shares;
    this.#drawShares();
  }

  #drawShares() {
    const weight = this.#data.shares?.weights[this.#weight.selectedIndex];
    if (!weight) return;
    const series = [
      { points: weight.shares, style: "wb-share", bars: true },
      { points: weight.running, style: "wb-sum" },
    ];
    this.#charts.shares.plot.draw({ range: this.#range, stride: this.#data.norms?.stride, series });
    this.pointAt(this.#current);
  }

  async #loadTruncation() {
    this.#say("truncation", "Running backward…");
    /** @type {Truncation | undefined} */
    const truncation = await this.#fetch("truncation", { choice: this.#weight.selectedIndex });
    if (!truncation) return;
    this.#data.truncation = truncation;
    const { length } = truncation.errors;
    const series = [{ points: truncation.errors, style: "wb-error" }];
    this.#charts.truncation.plot.draw({ range: [1, length], series });
    [this.#steps.max, this.#steps.hidden] = [`${length}`, false];
    this.#cutTo(this.#cut === null ? null : Math.min(this.#cut, length));
  }

  /** @param {number | null} cut Until the user chooses, the longest is described. */
  #cutTo(cut) {
    const { truncation } = this.#data;
    if (!truncation) return;
    this.#cut = cut;
    const steps = cut ?? truncation.errors.length;
    const { plot, caption } = this.#charts.truncation;
    const at = steps - 1;
    this.#steps.value = `${steps}`;
    plot.pointAt(steps);
    const error = html("b", {}, sizeText(truncation.errors[at]));
    fill(
      caption,
      html("span", { class: "wb-key wb-error" }, `relative error of ∇${this.#weight.value}`, error),
      html(
        "span",
        {},
        html("b", {}, `${steps} ${steps > 1 ? "steps" : "step"}`),
        `: ‖∇‖ ${truncation.norms[at]} of ${truncation.whole}, cos ${truncation.cosines[at]}`,
      ),
    );
    this.pointAt(this.#current);
  }
}

/** @typedef {{plot: Plot, caption: HTMLElement, element: HTMLElement}} Chart */

/**
 * Gives a menu new options, and keeps its choice if that is among them.
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 */
function offer(select, names) {
  const { value } = select;
  fill(select, ...names.map((name) => html("option", {}, name)));
  select.selectedIndex = Math.max(0, names.indexOf(value));
  select.hidden = !names.length;
}

/**
 * The address of a picture with one pixel for each cell.
 * @param {Heat} heat
 */
function paint({ cells, units }) {
  const levels = new Int8Array(bytesOf(cells).buffer);
  const image = new ImageData(levels.length / units, units);
  levels.forEach((level, at) => {
    const colour = [...(level < 0 ? NEGATIVE : POSITIVE), (255 * Math.abs(level)) / LEVELS];
    image.data.set(level < -LEVELS ? [...NOT_FINITE.slice(0, 3), 70] : colour, 4 * at);
  });
  const canvas = html("canvas", { width: image.width, height: image.height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas.toDataURL();
}
