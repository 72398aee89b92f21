// Answers the views of a monitor and of a cached op, from what the `saving` package saved.

import { LEFT_OUT, SavedModel } from "./saved-model.js";

/** @import { Choices, State } from "./saved-model.js" */

export class SavedMonitor extends SavedModel {
  /** @param {any} request */
  answer(request) {
    if (request.ask === "open") return this.archive.get(this.number).opened;
    if (request.ask !== "look" || !request.chosen) return null;
    const histograms = this.archive.get(this.number, "histograms", request.chosen);
    const report = { ...JSON.parse(this.get("report")), chosen: request.chosen, histograms };
    return this.change({ report: JSON.stringify(report) });
  }
}

export class SavedCachedOp extends SavedModel {
  /** @param {any} request */
  answer(request) {
    const { entry, part, opened } = this.state.at;
    /** @param {Choices} choices */
    const exactly = (choices) => {
      const { state, isExact } = this.nearest(choices);
      return isExact ? state : undefined;
    };
    /** @param {(state: State) => boolean} test The first such is that of the finished graph. */
    const first = (test) => this.states.find(test);
    /** @type {Record<string, () => State | undefined>} */
    const moves = {
      entry: () => first(({ at }) => at.entry === request.entry),
      part: () => first(({ at }) => at.entry === entry && at.part === request.part),
      page: () =>
        first(({ at }) => at.entry === entry && at.part === part && at.page === request.page),
      find: () => first((state) => state.at.entry === entry && this.#draws(state, request.node)),
      rewrite: () => exactly({ entry, part, position: request.position }),
      toggle: () => exactly({ entry, part, opened: opened === request.node ? null : request.node }),
    };
    if (!(request.ask in moves)) return super.answer(request);
    const state = moves[request.ask]();
    if (!state) throw new Error(LEFT_OUT);
    this.state = state;
    return this.change(this.traitsOf(state));
  }

  /**
   * @param {State} state
   * @param {number} node
   */
  #draws(state, node) {
    /** @type {TracedPicture} */
    const { cards } = JSON.parse(this.archive.get("trait", state.traits.traced));
    return cards.some((card) => card.node === node);
  }
}
