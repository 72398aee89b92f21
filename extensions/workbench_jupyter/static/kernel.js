// Questions to the kernel, over the widget's own channel so that remote kernels work.

export class Kernel {
  /** @type {Map<string, {resolve: (answer: any) => void, reject: (error: Error) => void}>} */
  #waiting = new Map();
  #model;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
    model.on("msg:custom", ({ id, answer, error }) => {
      const asker = this.#waiting.get(id); // Another view of the same widget may have asked.
      this.#waiting.delete(id);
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
    const id = Math.random().toString(36);
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      this.#model.send({ id, ask, ...parameters });
    });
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
