// The side panel, which shows the selected node. Its arrays are fetched when it is shown.

import { drawPlane, drawStatistics } from "./arrays.js";
import { TAPE_COMMANDS, button } from "./controls.js";
import { GradientCheck, ports, workings } from "./custom.js";
import { fill, html, note, noteIfSaved } from "./dom.js";
import { newestOnly } from "./kernel.js";
import { formulas, header, partialSums, section, sent } from "./sections.js";
import { NOT_WALKING } from "./walk.js";

/** @import { Kernel } from "./kernel.js" */
/** @import { Walk } from "./walk.js" */
/** @typedef {{node: number, outline?: Outline, walk: Walk | null, position: number}} Selection */

// An answer usually comes sooner than this, and then the panel changes once and does not flicker.
const PATIENCE_MS = 120;

export class Panel {
  element = html("aside", { class: "wb-panel", "aria-label": "Selected node", tabindex: 0 });
  /** @type {Selection | null} */
  #selection = null;
  /** @type {number[]} The place of the slice on all but the last two axes. */
  #index = [];
  #timer = 0;
  #queue = newestOnly();
  /** @type {GradientCheck | null} */
  #check = null;
  #kernel;
  #on;

  /**
   * @param {Kernel} kernel
   * @param {{open: (node: number) => void, stepHere: () => void,
   *   remarksOn: (node: number) => Element[]}} on `open` opens a cached call.
   */
  constructor(kernel, on) {
    this.#on = on;
    this.#kernel = kernel;
  }

  /** @param {Selection | null} selection */
  show(selection) {
    if (selection?.node !== this.#selection?.node) [this.#index, this.#check] = [[], null];
    this.#selection = selection;
    this.element.ariaBusy = `${selection !== null}`;
    if (!selection) return this.#render(note("Select a node to see its value and gradient."));
    this.#timer ||= setTimeout(() => this.#renderWithout("Waiting for the kernel…"), PATIENCE_MS);
    this.#fetch("details", (details) => this.#renderDetails(selection, details));
  }

  /**
   * @param {"details" | "planes"} ask
   * @param {(answer: any) => void} use Called unless the selection has moved on by then.
   */
  #fetch(ask, use) {
    const selection = this.#selection;
    if (!selection) return;
    const { node, position } = selection;
    this.#queue(async () => {
      await new Promise(requestAnimationFrame); // The graph is painted first.
      try {
        const answer = await this.#kernel.ask(ask, { node, position, index: this.#index });
        if (selection === this.#selection) use(answer);
      } catch (error) {
        const { message } = /** @type {Error} */ (error);
        if (selection === this.#selection) this.#renderWithout(message);
      }
    });
  }

  /** @param {import("./dom.js").Child[]} children */
  #render(...children) {
    clearTimeout(this.#timer);
    this.#timer = 0;
    fill(this.element, ...children);
  }

  /** @param {string} reason Why there is only what was sent ahead. */
  #renderWithout(reason) {
    const selection = this.#selection;
    if (!selection) return;
    this.#render(selection.outline && header(selection.outline), ...flows(selection), note(reason));
  }

  /**
   * @param {Selection} selection
   * @param {Details} details
   */
  #renderDetails(selection, details) {
    const { shape } = details.outline;
    const { custom } = details;
    const { node } = selection;
    this.#check ??= custom && new GradientCheck(custom, () => this.#kernel.ask("check", { node }));
    const arrays = html("div", { class: "wb-arrays" });
    /** @param {Planes} planes */
    const showPlanes = (planes) => {
      const tables = Object.values(planes).filter((plane) => "numbers" in plane);
      arrays.classList.toggle(
        "wb-stacked",
        tables.some((plane) => plane.columns > 2),
      );
      const roles = /** @type {Role[]} */ (["value", "gradient"]);
      fill(arrays, ...roles.map((role) => this.#array(role, planes[role], selection, details)));
    };
    // Sliders left over from an earlier selection must not fetch the new one's numbers.
    const reslice = () => selection === this.#selection && this.#fetch("planes", showPlanes);
    const leading = shape.includes(0) ? [] : shape.slice(0, -2);
    this.#index = leading.map((_, axis) => this.#index[axis] ?? 0);
    showPlanes(details.planes);
    const top = header(details.outline);
    top.append(button(TAPE_COMMANDS.stepHere, this.#on.stepHere));
    this.#render(
      top,
      ...this.#on.remarksOn(node),
      ...(custom ? ports(custom) : []),
      this.#check?.element,
      details.cached && !details.released && this.#opener(node),
      !custom && !details.cached && formulas(details),
      ...flows(selection),
      leading.length > 0 && this.#slicers(leading, reslice),
      arrays,
      ...(custom ? workings(custom) : []),
    );
    this.element.ariaBusy = "false";
  }

  /** @param {number} node */
  #opener(node) {
    const opener = button({ label: "Look inside", keys: [] }, () => this.#on.open(node));
    opener.classList.add("wb-action");
    const text = "It ran as one op. Opening replays it, for every inner value and gradient.";
    return section("Cached call", opener, note(text));
  }

  /**
   * @param {Role} role
   * @param {Plane | undefined} plane
   * @param {Selection} selection
   * @param {Details} details
   */
  #array(role, plane, { node, walk, position }, { outline, released, statistics }) {
    const name = role === "value" ? "Value" : "Gradient";
    const walking = role === "gradient" && position !== NOT_WALKING;
    if (!plane) {
      const absent = walking ? "None has arrived." : "No backward pass has reached it.";
      return section(name, note(released ? "Released from memory." : absent));
    }
    const progress = walking && walk?.progress(node, position);
    const summary = statistics[role];
    return section(
      name,
      drawPlane(plane, outline.shape, this.#index),
      progress && progress.arrived < progress.expected && note("A partial sum"),
      summary && outline.dtype.startsWith("complex") && note("Charts and statistics are of |z|"),
      summary && drawStatistics(summary),
      summary === null && this.#statisticsOffer({ node, position, role }),
    );
  }

  /** @param {{node: number, position: number, role: Role}} request */
  #statisticsOffer(request) {
    const offer = button({ label: "Compute statistics", keys: [] }, async () => {
      fill(place, note("Reading every element…"));
      const answer = this.#kernel.ask("statistics", request);
      fill(place, await answer.then(drawStatistics, (error) => note(error.message)));
    });
    offer.classList.add("wb-action", "wb-needs-kernel");
    const place = html("div", {}, offer, noteIfSaved("Too large for statistics in this file"));
    return place;
  }

  /**
   * @param {number[]} lengths Of the leading axes.
   * @param {() => void} changed
   */
  #slicers(lengths, changed) {
    const sliders = lengths.map((length, axis) => {
      const label = `Index on axis ${axis}`;
      const slider = html("input", { type: "range", min: 0, max: length - 1, "aria-label": label });
      slider.value = `${this.#index[axis]}`;
      const readout = html("output", {}, slider.value);
      slider.addEventListener("input", () => {
        this.#index[axis] = slider.valueAsNumber;
        readout.value = slider.value;
        changed();
      });
      return html("label", { class: "wb-slicer wb-needs-kernel" }, `axis ${axis}`, slider, readout);
    });
    const first = noteIfSaved(`This file holds only [${lengths.map(() => 0).join(", ")}, :, :]`);
    return section("Slice", ...sliders, first, note("Statistics are of the whole array"));
  }
}

/** @param {Selection} selection */
function flows({ node, walk, position }) {
  if (!walk || position === NOT_WALKING) return [];
  return [sent(walk, node, position), partialSums(walk, node, position)];
}
