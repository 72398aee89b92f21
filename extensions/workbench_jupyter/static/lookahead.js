// Fetches the scenes of the iterations that a scrubber is likely to reach next, so that they can be
// shown with no round trip.

import { unpack } from "./bytes.js";

/** @import { Kernel } from "./kernel.js" */

// After a short move, these neighbours in its direction. After a long one, two more like it.
const NEIGHBOURS = [1, 2, 3, 4, 5, 6, -1];
const SHORT_MOVE = 4;
// In characters. A scene too large for one batch is not fetched ahead.
const BATCH_SIZE = 150_000;
const KEPT_SIZE = 4_000_000;

export class Lookahead {
  /** @type {Map<string, string>} Scenes as text, the oldest first. */
  #scenes = new Map();
  #size = 0;
  #lastSize = Infinity;
  #fetching = false;
  #kernel;

  /** @param {Kernel} kernel */
  constructor(kernel) {
    this.#kernel = kernel;
  }

  /**
   * @param {Loop} loop
   * @param {number} number
   */
  sceneAt(loop, number) {
    return this.#scenes.get(`${loop.context} ${number}`);
  }

  /** @param {string} text A scene. It is filed under the iteration that each of its loops is at. */
  keep(text) {
    this.#lastSize = text.length;
    if (text.length > BATCH_SIZE) return;
    for (const { context, current } of /** @type {Scene} */ (JSON.parse(text)).picture?.loops ??
      []) {
      const key = `${context} ${current}`;
      if (!this.#scenes.has(key)) this.#size += text.length;
      this.#scenes.set(key, text);
    }
    for (const [key, old] of this.#scenes) {
      if (this.#size <= KEPT_SIZE) break;
      this.#size -= old.length;
      this.#scenes.delete(key);
    }
  }

  /**
   * @param {Loop} loop
   * @param {number} from
   * @param {number} stride How far the scrubber last moved.
   */
  async fetch(loop, from, stride) {
    const isShort = Math.abs(stride) <= SHORT_MOVE;
    const numbers = (isShort ? NEIGHBOURS : [1, 2])
      .map((times) => from + times * (isShort ? Math.sign(stride) : stride))
      .filter((each) => each >= loop.first && each <= loop.last && !this.sceneAt(loop, each))
      .slice(0, BATCH_SIZE / this.#lastSize);
    if (this.#fetching || !numbers.length) return;
    this.#fetching = true;
    // If the loop has gone, nobody is waiting for these.
    const answer = await this.#kernel.ask("ahead", { loop: loop.key, numbers }).catch(() => null);
    this.#fetching = false;
    for (const text of answer ? (await unpack(answer.scenes)).split("\n") : []) this.keep(text);
  }
}
