// The bars under the graph, one for each loop in the picture, that choose the iteration.

import { PAUSE, TAPE_COMMANDS as COMMANDS, button, dress, toggles } from "./controls.js";
import { clamp, fill, html } from "./dom.js";
import { newestOnly } from "./kernel.js";
import { Metronome } from "./metronome.js";

const SPANS = [1, 3, 5];
const PLAY = { ...COMMANDS.play, label: "Play the iterations", keys: [] };

/**
 * @typedef {object} Listener
 * @property {(ask: string, parameters: object) => Promise<void>} ask
 * @property {(key: number) => void} used The user has turned to this loop.
 * @property {() => void} moved
 * @property {(loop: Loop, number: number) => boolean} preview Shows an iteration, if it is at hand.
 * @property {(loop: Loop, number: number, stride: number) => void} rest The kernel has caught up.
 */

export class Scrubber {
  #queue = newestOnly();
  #pending = 0;
  #stride = 1;
  /** @type {number | null} The iteration that the kernel was last asked for. */
  #asked = null;
  /** @type {Set<number | null>} Those whose pictures are on their way, and no longer wanted. */
  #overtaken = new Set();
  #header = html("button", { type: "button", class: "wb-button wb-loop-name" });
  #slider = html("input", { type: "range", "aria-label": "Iteration" });
  #number = html("input", { type: "number", "aria-label": "Iteration number" });
  #on;
  #spans;
  #metronome;

  /**
   * @param {Loop} loop
   * @param {Listener} on
   */
  constructor(loop, on) {
    this.loop = loop;
    /** Where the user has put it. The picture may be a moment behind. */
    this.wanted = loop.current;
    this.#on = on;
    const play = button(PLAY, () => this.#playOrPause());
    this.#metronome = new Metronome(() => dress(play, this.#metronome.running ? PAUSE : PLAY));
    this.#slider.addEventListener("input", () => this.goTo(this.#slider.valueAsNumber));
    this.#number.addEventListener("input", () => {
      if (this.#number.checkValidity() && this.#number.value) this.goTo(this.#number.valueAsNumber);
    });
    this.#number.addEventListener("blur", () => (this.#number.value = `${this.wanted}`));
    this.#spans = toggles(
      "Iterations drawn",
      SPANS.map((span) => [span, `${span}`, span > 1 ? `Unroll ${span} iterations` : "Fold"]),
      (span) => on.ask("unroll", { loop: this.loop.key, span }),
    );
    this.element = html(
      "div",
      { class: "wb-scrubber", role: "group" },
      this.#header,
      button(COMMANDS.earlier, () => this.goTo(this.wanted - 1)),
      this.#slider,
      button(COMMANDS.later, () => this.goTo(this.wanted + 1)),
      this.#number,
      play,
      html("span", { class: "wb-unroll wb-needs-kernel" }, "Unroll", this.#spans.element),
    );
    for (const event of ["pointerdown", "focusin"]) {
      this.element.addEventListener(event, () => on.used(this.loop.key));
    }
    for (const event of ["pointerenter", "focusin"]) {
      this.element.addEventListener(event, () => this.#rest());
    }
  }

  /** @param {Loop} loop */
  show(loop) {
    this.loop = loop;
    this.element.ariaLabel = loop.header;
    this.element.style.setProperty("--wb-depth", `${loop.depth}`);
    const count = html("small", {}, `×${loop.length.toLocaleString("en")}`);
    fill(
      this.#header,
      html("code", {}, loop.header),
      count,
      loop.inferred && html("i", {}, "inferred"),
    );
    this.#header.title = loop.inferred
      ? "Python gave no count for this loop, so its iterations are told apart by what they recorded"
      : loop.header;
    for (const input of [this.#slider, this.#number]) {
      [input.min, input.max] = [`${loop.first}`, `${loop.last}`];
    }
    this.#spans.press(SPANS.find((span) => span >= loop.span));
    if (!this.#pending) this.#place(loop.current);
  }

  /** @param {number} number */
  goTo(number) {
    this.pause();
    this.#go(number);
  }

  /** @param {Loop} loop As a scene from the kernel has it. */
  isPast({ context, current }) {
    const overtaken = this.#overtaken.delete(current);
    // A redraw for another cause, such as a diagnosis, must not flash an earlier iteration either.
    const isAhead = this.#pending > 0 && this.loop.current === this.wanted;
    return (isAhead || (overtaken && context === this.loop.context)) && current !== this.wanted;
  }

  pause() {
    this.#metronome.stop();
  }

  /** @param {number} number */
  async #go(number) {
    const from = this.wanted;
    this.#place(clamp(number, this.loop.first, this.loop.last));
    this.#stride = this.wanted - from || this.#stride;
    this.#pending += 1;
    const shown = this.#on.preview(this.loop, this.wanted);
    if (shown && this.#asked !== null) this.#overtaken.add(this.#asked);
    await this.#queue(async () => {
      // The kernel's work can wait until what is shown has been painted.
      if (shown) await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      this.#asked = this.wanted;
      await this.#on.ask("iteration", { loop: this.loop.key, number: this.#asked });
      this.#asked = null;
    });
    this.#pending -= 1;
    requestAnimationFrame(() => this.#rest()); // The scene can be applied just after the answer.
  }

  #rest() {
    if (this.#pending) return;
    this.#overtaken.clear();
    this.#on.rest(this.loop, this.wanted, this.#stride);
  }

  /** @param {number} number */
  #place(number) {
    this.wanted = number;
    this.#slider.value = `${number}`;
    if (document.activeElement !== this.#number) this.#number.value = `${number}`;
    this.#on.moved();
  }

  #playOrPause() {
    if (this.#metronome.running) return this.pause();
    if (this.wanted >= this.loop.last) this.#go(this.loop.first);
    const stride = Math.ceil(this.loop.length / 500);
    this.#metronome.start(2 * this.loop.length, async () => {
      if (this.wanted >= this.loop.last) this.pause();
      else await this.#go(this.wanted + stride);
    });
  }
}
