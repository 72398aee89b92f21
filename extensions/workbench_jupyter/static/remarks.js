// Findings and differences: chips over the graph, badges on cards, and their text for the panel.

import { button } from "./controls.js";
import { fill, html, prose, svg } from "./dom.js";

/** @import { Graph } from "./graph.js" */

const BADGE_CHARACTER_WIDTH = 5.4;

export class Remarks {
  element = html("div", { class: "wb-chips", role: "group", "aria-label": "Findings" });
  /** @type {Remark[]} */
  #remarks = [];
  #chips = "";
  #on;

  /** @param {{goTo: (number: number, step: boolean) => void, diagnose: () => void}} on */
  constructor(on) {
    this.#on = on;
  }

  /** @param {Graph | null} graph */
  show(graph) {
    const remarks = (this.#remarks = graph?.picture.remarks ?? []);
    const chips = JSON.stringify(remarks.map(({ label, name }) => [label, name]));
    // Putting the same chips back would drop the keyboard's focus.
    if (chips !== this.#chips)
      fill(this.element, ...remarks.map((each, at) => this.#chip(each, at)));
    this.#chips = chips;
    if (graph) markCards(graph, remarks);
  }

  /** For a tape too large to be diagnosed unasked. */
  offer() {
    const offer = button({ label: "Look for problems", keys: [] }, () => {
      offer.textContent = "Looking…";
      this.#on.diagnose();
    });
    fill(this.element, offer);
  }

  /** Answers the offer, unless findings have taken its place. */
  close() {
    if (!this.#remarks.length) fill(this.element, html("span", {}, "No findings"));
  }

  /** @param {number} node Goes to the remark after this node's, or to the first. */
  goToNext(node) {
    const at = this.#remarks.findLastIndex((each) => each.node === node);
    if (this.#remarks.length) this.#on.goTo((at + 1) % this.#remarks.length, false);
  }

  stepToFirstNonFinite() {
    const at = this.#remarks.findIndex((each) => ["nan", "inf"].includes(each.kind));
    if (at >= 0) this.#on.goTo(at, true);
  }

  /** @param {number} node */
  sectionsFor(node) {
    return this.#remarks
      .filter((each) => each.node === node && each.paragraphs.length)
      .map(({ paragraphs }) =>
        html("section", { class: "wb-remark", "aria-label": "Finding" }, ...paragraphs.map(prose)),
      );
  }

  /**
   * @param {Remark} remark
   * @param {number} number
   */
  #chip({ label, name, paragraphs }, number) {
    const chip = button({ label: `${label} at ${name}`, keys: [] }, () =>
      this.#on.goTo(number, false),
    );
    chip.classList.add("wb-chip");
    chip.title = paragraphs.at(0)?.replaceAll("`", "") ?? "Go to it";
    fill(chip, html("b", {}, label), "at", html("code", {}, name));
    return chip;
  }
}

/**
 * @param {Graph} graph
 * @param {Remark[]} remarks
 */
function markCards(graph, remarks) {
  graph.world.querySelectorAll(".wb-flag").forEach((each) => each.remove());
  for (const at of new Set(remarks.map((each) => each.card))) {
    if (at === null) continue;
    const own = remarks.filter((each) => each.card === at);
    const text = own
      .map(({ label, elsewhere }) => (elsewhere ? `${label} in ${elsewhere}` : label))
      .join(", ");
    const { element, box } = graph.cards[at];
    const width = text.length * BADGE_CHARACTER_WIDTH + 12;
    // On the bottom edge, since tags and partial sums have the top.
    const flag = svg(
      "g",
      { class: "wb-flag", transform: `translate(${box[2] - width + 8},${box[3] - 3})` },
      svg("rect", { width, height: 14, rx: 7 }),
      svg("text", { x: width / 2, y: 10 }, text),
    );
    flag.classList.toggle(
      "wb-elsewhere",
      own.every((each) => each.elsewhere),
    );
    element.append(flag);
  }
  const spreads = remarks.map((each) => new Set(each.spread));
  for (const { element, uses } of graph.links) {
    const carries = spreads.some((spread) =>
      uses.some((use) => use.every((end) => spread.has(end))),
    );
    element.classList.toggle("wb-spread", carries);
  }
}
