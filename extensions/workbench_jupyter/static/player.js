// The user's place in the backward pass, and the ways to move it.

import { clamp } from "./dom.js";
import { newestOnly } from "./kernel.js";
import { Metronome } from "./metronome.js";
import { NOT_WALKING, Walk } from "./walk.js";

/** @import { Kernel } from "./kernel.js" */

export class Player {
  /** @type {Walk | null} */
  walk = null;
  /** Why stepping is not possible, or that it is being prepared. */
  message = "";
  #loaded = "null";
  #queue = newestOnly();
  #metronome;
  #model;
  #kernel;
  #changed;

  /**
   * @param {Model} model
   * @param {Kernel} kernel
   * @param {() => void} changed Told of all but changes to the model.
   */
  constructor(model, kernel, changed) {
    this.#model = model;
    this.#kernel = kernel;
    this.#changed = changed;
    this.#metronome = new Metronome(changed);
  }

  /** Takes up the model's summary of the pass. */
  load() {
    const text = this.#model.get("walk");
    if (text === this.#loaded) return;
    this.#loaded = text;
    const data = JSON.parse(text);
    this.walk = data && new Walk(data);
    this.message = "";
    if (!this.walk) this.pause();
  }

  /** @returns {number} The steps taken, or NOT_WALKING while the recorded gradients are shown. */
  get position() {
    return this.walk ? this.#model.get("position") : NOT_WALKING;
  }

  get playing() {
    return this.#metronome.running;
  }

  get done() {
    return this.position === this.walk?.length;
  }

  /** @param {number} steps */
  move(steps) {
    this.pause();
    return this.#by(steps);
  }

  /** @param {1 | -1} direction */
  moveByIteration(direction) {
    this.pause();
    return this.#ask({ iterations: direction });
  }

  /** @param {number} position */
  seek(position) {
    this.pause();
    return this.#queue(() => this.#go(position));
  }

  async playOrPause() {
    if (this.playing) return this.pause();
    await (this.done ? this.#go(0) : this.#by(1));
    if (!this.walk) return;
    this.#metronome.start(this.walk.length, async () => {
      if (this.done) this.pause();
      else await this.#by(1);
    });
  }

  pause() {
    this.#metronome.stop();
  }

  /** @param {number} steps */
  #by(steps) {
    // The kernel does the counting, so that no key press is lost while an answer is on its way.
    return this.walk?.complete
      ? this.#go(Math.max(this.position, 0) + steps)
      : this.#ask({ steps });
  }

  /** @param {number} position */
  async #go(position) {
    if (!this.walk?.complete) return this.#ask({ to: Math.min(position, Number.MAX_SAFE_INTEGER) });
    this.#model.set("position", clamp(position, 0, this.walk.length));
    this.#model.save_changes();
  }

  /** @param {object} how */
  async #ask(how) {
    if (!this.walk) this.#say("Waiting for the kernel to run the backward pass…");
    try {
      await this.#kernel.ask("move", how);
      await new Promise(requestAnimationFrame); // The state can be applied just after the answer.
    } catch (error) {
      this.pause();
      this.#say(/** @type {Error} */ (error).message);
    }
  }

  /** @param {string} message */
  #say(message) {
    this.message = message;
    this.#changed();
  }
}
