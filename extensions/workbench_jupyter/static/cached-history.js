// What the rewrites did to each node, which links the traced graph to the rewritten one.

export class History {
  /** @type {Map<number, number[]>} The rewrites that met each node, by their places. */
  #met = new Map();

  /** @param {RewriteStep[]} steps */
  constructor(steps) {
    this.steps = steps;
    steps.forEach(({ nodes }, place) => {
      for (const node of nodes) this.#met.set(node, [...(this.#met.get(node) ?? []), place]);
    });
  }

  /**
   * The places of the rewrites that met `node`, among the first `position`.
   * @param {number} node
   * @param {number} position
   */
  of(node, position) {
    return (this.#met.get(node) ?? []).filter((place) => place < position);
  }

  /**
   * The rewrite that took `node` out of the graph, if one has.
   * @param {number} node
   * @param {number} position
   */
  end(node, position) {
    return this.of(node, position)
      .map((place) => this.steps[place])
      .find(({ effect }) => effect === "removed" || effect === "replaced");
  }

  /**
   * The node whose value now serves for `node`'s: itself, another, or none.
   * @param {number} node
   * @param {number} position
   * @returns {number | undefined}
   */
  heir(node, position) {
    const end = this.end(node, position);
    return end ? end.heirs.map((each) => this.heir(each, position))[0] : node;
  }
}
