// Keeps the pace of anything that plays.

import { clamp } from "./dom.js";

// Play takes about this long in all, at a pace between these two limits.
const PLAY_MS = 20_000;
const FASTEST_MS = 60;
const SLOWEST_MS = 800;

export class Metronome {
  #timer = 0;
  #changed;

  /** @param {() => void} changed Told when it starts or stops. */
  constructor(changed) {
    this.#changed = changed;
  }

  get running() {
    return this.#timer !== 0;
  }

  /**
   * @param {number} beats How many the whole piece has.
   * @param {() => Promise<void>} beat One that is still waiting for the kernel holds up the next.
   */
  start(beats, beat) {
    let busy = false;
    const tick = () => {
      if (busy) return;
      busy = true;
      beat().finally(() => (busy = false));
    };
    clearInterval(this.#timer);
    this.#timer = setInterval(tick, clamp(PLAY_MS / beats, FASTEST_MS, SLOWEST_MS));
    this.#changed();
  }

  stop() {
    if (!this.running) return;
    clearInterval(this.#timer);
    this.#timer = 0;
    this.#changed();
  }
}
