// A backward pass that the kernel has summarised, and the state of it after any number of steps.

export const NOT_WALKING = -1;

/** @typedef {{position: number, from: Heading, flow: Flow}} Arrival */

export class Walk {
  /** @type {Map<number, Arrival[]>} Each node's contributions, in the order that they arrive. */
  #arrivals = new Map();
  /** @type {Map<number, number>} */
  #appliedAt = new Map();

  /** @param {WalkData} data */
  constructor({ seeds, steps, scale }) {
    this.seeds = seeds;
    this.steps = steps;
    this.scale = scale;
    steps.forEach((step, index) => {
      this.#appliedAt.set(step.node, index + 1);
      for (const flow of step.flows) {
        const arrivals = this.arrivals(flow.target);
        arrivals.push({ position: index + 1, from: step.heading, flow });
        this.#arrivals.set(flow.target, arrivals);
      }
    });
  }

  /** @param {number} node */
  arrivals(node) {
    return this.#arrivals.get(node) ?? [];
  }

  /**
   * A node's gradient so far, and how many of its contributions are in it.
   * @param {number} node
   * @param {number} position
   */
  progress(node, position) {
    const arrivals = this.arrivals(node);
    const last = arrivals.findLastIndex((arrival) => arrival.position <= position);
    const reading = last < 0 ? this.seeds[node] : arrivals[last].flow.total;
    return { reading, arrived: last + 1, expected: arrivals.length };
  }

  /**
   * The position at which a node's rule has just been applied, or Infinity if it never is.
   * @param {number} node
   */
  appliedAt(node) {
    return this.#appliedAt.get(node) ?? Infinity;
  }

  /**
   * The step that led to `position`.
   * @param {number} position
   * @returns {Step | undefined}
   */
  stepBefore(position) {
    return this.steps[position - 1];
  }
}
