// The user's place in the backward pass, and the ways to move it.

import { clamp } from "./dom.js";
import { NOT_WALKING, Walk } from "./walk.js";

/** @import { Kernel } from "./kernel.js" */

// Play takes about this long in all, at a pace between these two limits.
const PLAY_MS = 20_000;
const FASTEST_MS = 60;
const SLOWEST_MS = 800;

export class Player {
  /** @type {Walk | null} */
  walk = null;
  /** Why stepping is not possible, or that it is being prepared. */
  message = "";
  #error = "";
  #timer = 0;
  #model;
  #kernel;
  #changed;

  /**
   * @param {Model} model
   * @param {Kernel} kernel
   * @param {(moved: boolean) => void} changed
   */
  constructor(model, kernel, changed) {
    this.#model = model;
    this.#kernel = kernel;
    this.#changed = changed;
    this.#load();
    model.on("change:walk", () => {
      this.#load();
      changed(this.position !== NOT_WALKING);
    });
    model.on("change:position", () => changed(true));
  }

  /** @returns {number} The steps taken, or NOT_WALKING while the recorded gradients are shown. */
  get position() {
    return this.walk ? this.#model.get("position") : NOT_WALKING;
  }

  get playing() {
    return this.#timer !== 0;
  }

  get done() {
    return this.position === this.walk?.steps.length;
  }

  /** @param {number} steps */
  async move(steps) {
    this.pause();
    if (await this.#prepare()) this.#go(Math.max(this.position, 0) + steps);
  }

  /** @param {number} position */
  async seek(position) {
    this.pause();
    if (await this.#prepare()) this.#go(position);
  }

  async playOrPause() {
    if (this.playing) return this.pause();
    const walk = await this.#prepare();
    if (!walk || this.playing) return;
    const pace = clamp(PLAY_MS / walk.steps.length, FASTEST_MS, SLOWEST_MS);
    this.#timer = setInterval(() => this.#go(this.position + 1), pace);
    this.#go(this.done ? 0 : this.position + 1);
    this.#changed(false);
  }

  pause() {
    if (!this.playing) return;
    clearInterval(this.#timer);
    this.#timer = 0;
    this.#changed(false);
  }

  /** @param {number} position */
  #go(position) {
    this.#model.set("position", clamp(position, 0, this.walk?.steps.length ?? 0));
    this.#model.save_changes();
    if (this.done) this.pause();
  }

  #load() {
    const data = JSON.parse(this.#model.get("walk"));
    this.#error = data?.error ?? "";
    this.message = "";
    this.walk = data && !("error" in data) ? new Walk(data) : null;
    this.pause();
  }

  /** A large graph's pass is only computed once someone asks for it. */
  async #prepare() {
    if (!this.walk && !this.#error) {
      this.message = "Waiting for the kernel to run the backward pass…";
      this.#changed(false);
      await this.#kernel.ask("walk");
      await new Promise(requestAnimationFrame); // The state can be applied just after the answer.
    }
    if (!this.walk) {
      this.message = this.#error;
      this.#changed(false);
    }
    return this.walk;
  }
}
