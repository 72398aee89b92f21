// The part of the view that is about loops: their scrubbers, and the charts of one of them.

import { Charts } from "./charts.js";
import { fill, html } from "./dom.js";
import { Scrubber } from "./scrubber.js";

/** @import { Kernel } from "./kernel.js" */

export class Loops {
  /** @type {Map<number, Scrubber>} */
  #scrubbers = new Map();
  /** @type {number | null} The key of the loop that the user last turned to. */
  #chosen = null;
  #revision = 0;
  #bars = html("div", { class: "wb-scrubbers" });
  #charts;
  #listener;

  /**
   * @param {Kernel} kernel
   * @param {Pick<import("./scrubber.js").Listener, "ask" | "preview" | "rest">} on
   * @param {AbortSignal} removed
   */
  constructor(kernel, on, removed) {
    this.#charts = new Charts(kernel, (number) => this.active?.goTo(number), removed);
    this.#listener = {
      ...on,
      used: (/** @type {number} */ key) => this.choose(key),
      moved: () => this.active && this.#charts.pointAt(this.active.wanted),
    };
    this.element = html("div", { class: "wb-loops" }, this.#bars, this.#charts.element);
    removed.addEventListener("abort", () => this.#scrubbers.forEach((each) => each.pause()));
  }

  /** The scrubber of the loop that is charted: at first, the longest that carries an array. */
  get active() {
    const all = [...this.#scrubbers.values()];
    return this.#scrubbers.get(this.#chosen ?? NaN) ?? all.sort(mainFirst).at(0);
  }

  /** @param {Scene} scene */
  show({ picture, revision, focus }) {
    const loops = picture?.loops ?? [];
    const before = this.#scrubbers;
    this.#revision = revision;
    this.#scrubbers = new Map(
      loops.map((loop) => [loop.key, before.get(loop.key) ?? new Scrubber(loop, this.#listener)]),
    );
    for (const loop of loops) this.#scrubbers.get(loop.key)?.show(loop);
    before.forEach((each, key) => this.#scrubbers.has(key) || each.pause());
    // Putting an element back in the page would end a drag on it.
    const elements = [...this.#scrubbers.values()].map((each) => each.element);
    for (const each of [...this.#bars.children]) {
      if (!elements.includes(/** @type {HTMLDivElement} */ (each))) each.remove();
    }
    if (!this.#bars.children.length) fill(this.#bars, ...elements);
    elements.forEach((each, at) => {
      if (!each.parentElement) this.#bars.insertBefore(each, this.#bars.children[at] ?? null);
    });
    this.element.hidden = !loops.length;
    this.choose(this.#chosen ?? focus ?? this.active?.loop.key ?? null);
  }

  /** @param {number} revision That of a replay, which has brought the charts' numbers with it. */
  follow(revision) {
    this.#revision = revision;
    this.choose(this.#chosen, true);
  }

  /** @param {Scene} scene Whether a scrubber has already shown a later iteration than this. */
  isPast({ picture }) {
    return picture?.loops.some((loop) => this.#scrubbers.get(loop.key)?.isPast(loop));
  }

  /** @param {number | null} key */
  choose(key, atOnce = false) {
    this.#chosen = key;
    const { active } = this;
    this.#scrubbers.forEach((each) => each.element.classList.toggle("wb-active", each === active));
    if (active) this.#charts.show(active.loop, this.#revision, active.wanted, atOnce);
  }

  /** @param {number} direction */
  scrub(direction) {
    this.active?.goTo(this.active.wanted + direction);
  }
}

/**
 * @param {Scrubber} a
 * @param {Scrubber} b
 */
function mainFirst(a, b) {
  return +b.loop.carriesArray - +a.loop.carriesArray || b.loop.length - a.loop.length;
}
