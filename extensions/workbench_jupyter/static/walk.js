// A backward pass that the kernel has summarised, and the state of it after any number of steps.
// Of a long pass, only the steps that touch the picture at one position are here.

export const NOT_WALKING = -1;

/** @typedef {{position: number, from: Heading, flow: Flow}} Arrival */

export class Walk {
  /** @type {Map<number, Arrival[]>} Each node's contributions, in the order that they arrive. */
  #arrivals = new Map();
  /** @type {Map<number, number>} */
  #appliedAt = new Map();
  #steps;

  /** @param {WalkData} data */
  constructor({ complete, length, seeds, steps, scale }) {
    this.complete = complete;
    this.length = length;
    this.seeds = seeds;
    this.scale = scale;
    this.#steps = steps;
    for (const [key, step] of Object.entries(steps)) {
      const position = Number(key);
      this.#appliedAt.set(step.node, position);
      for (const flow of step.flows) {
        const arrivals = this.arrivals(flow.target);
        arrivals.push({ position, from: step.heading, flow });
        this.#arrivals.set(flow.target, arrivals);
      }
    }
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
    const last = arrivals.findLast((arrival) => arrival.position <= position)?.flow;
    const reading = last ? last.total : this.seeds[node];
    return { reading, arrived: last?.rank ?? 0, expected: arrivals[0]?.flow.of ?? 0 };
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
    return this.#steps[position];
  }
}
