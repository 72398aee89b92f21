// Questions to the kernel, over the widget's own channel so that remote kernels work.

const GONE = "This view's kernel has restarted or stopped. Run the cell again for a live one.";
const ENDINGS = ["restarting", "autorestarting", "terminating", "dead"];

export class Kernel {
  /** @type {Map<string, {resolve: (answer: any) => void, reject: (error: Error) => void}>} */
  #waiting = new Map();
  /** @type {Map<string, object>} The latest request of each kind. */
  #latest = new Map();
  /** @type {Map<string, unknown>} Answers that came ahead of their requests. */
  #ready = new Map();
  #model;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
    model.on("msg:custom", ({ id, answer, error }) => {
      const asker = this.#waiting.get(id); // Another view of the same widget may have asked.
      if (error) asker?.reject(new Error(error));
      else asker?.resolve(answer);
    });
  }

  /**
   * @param {string} ask
   * @param {object} [parameters]
   * @returns {Promise<any>}
   */
  ask(ask, parameters) {
    const request = { ask, ...parameters };
    this.#latest.set(ask, request);
    const ready = this.#ready.get(JSON.stringify(request));
    if (ready) return Promise.resolve(ready);
    const id = Math.random().toString(36);
    const kernel = this.#model.widget_manager?.kernel; // Only Jupyter's own front ends have it.
    const giveUpIfGone = () =>
      ENDINGS.includes(kernel?.status ?? "") && this.#waiting.get(id)?.reject(new Error(GONE));
    kernel?.statusChanged.connect(giveUpIfGone);
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      giveUpIfGone();
      try {
        this.#model.send({ id, ...request });
      } catch {
        reject(new Error(GONE));
      }
    }).finally(() => {
      this.#waiting.delete(id);
      kernel?.statusChanged.disconnect(giveUpIfGone);
    });
  }

  /**
   * For a request that changes the numbers. The latest request of each of `kinds` is answered again
   * in the same message, and asking it then takes no round trip until `forget`.
   * @param {string} ask
   * @param {object} parameters
   * @param {string[]} kinds
   */
  async askWith(ask, parameters, kinds) {
    const again = kinds.flatMap((kind) => this.#latest.get(kind) ?? []);
    const answer = await this.ask(ask, { ...parameters, again });
    this.#ready = new Map(again.map((each, at) => [JSON.stringify(each), answer.again[at]]));
    return answer;
  }

  forget() {
    this.#ready.clear();
  }
}

/**
 * Runs one task at a time, and of those that wait, only the newest. So holding a key down, or
 * dragging a slider, never builds a queue in the kernel.
 */
export function newestOnly() {
  /** @type {(() => Promise<void>) | null} */
  let next = null;
  let running = false;
  return async (/** @type {() => Promise<void>} */ task) => {
    next = task;
    if (running) return;
    running = true;
    while (next) {
      const current = next;
      next = null;
      await current();
    }
    running = false;
  };
}
