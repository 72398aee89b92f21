// The area that holds the graph: pointing at cards, and the tooltip.

import { Camera } from "./camera.js";
import { clamp, fill, html, note } from "./dom.js";
import { Graph } from "./graph.js";
import { header } from "./sections.js";

/** @type {Record<string, string>} */
const HINTS = {
  repeat: "The result of an earlier op, repeated here.",
  carried: "What this iteration is handed. The next one is handed the result at the arrow's start.",
  cached: "A cached call. Double-click to look inside.",
};

/**
 * @param {Card[]} cards
 * @returns {Box}
 */
function middleOf(cards) {
  const [x, y] = [0, 1].map((axis) => {
    const ends = cards.flatMap(({ box }) => [box[axis], box[axis] + box[axis + 2]]);
    return (Math.min(...ends) + Math.max(...ends)) / 2;
  });
  return [x, y, 0, 0];
}

export class Stage {
  /** @type {Graph | null} */
  graph = null;
  #tooltip = html("div", { class: "wb-tooltip", role: "tooltip", hidden: "" });
  /** @type {Card | undefined} */
  #hovered;

  /**
   * @param {{select: (node: number) => void, toggle: (call: number) => void,
   *   open: (node: number) => void}} on
   * @param {AbortSignal} removed
   */
  constructor(on, removed) {
    const viewport = html("div", { class: "wb-viewport", tabindex: 0, role: "application" });
    viewport.ariaLabel = "Graph. Up and down select a node. Right steps backward, and left undoes.";
    this.viewport = viewport;
    this.camera = new Camera(viewport, (visible) => this.graph?.cull(visible), removed);
    this.element = html("div", { class: "wb-stage" }, viewport, this.#tooltip);

    /** @param {Event} event */
    const activate = ({ target }) => {
      viewport.focus({ preventScroll: true });
      const call = /** @type {Element} */ (target).closest(".wb-toggle")?.getAttribute("data-call");
      const card = this.graph?.cardAt(target);
      if (call && card?.kind === "cached") on.open(card.node);
      else if (call) on.toggle(Number(call));
      else if (card) on.select(card.node);
    };
    viewport.addEventListener("click", activate);
    // A live update between press and release replaces the card, and then there is no click.
    let pressedOn = this.graph;
    viewport.addEventListener("pointerdown", () => (pressedOn = this.graph));
    viewport.addEventListener("pointerup", (event) => pressedOn !== this.graph && activate(event));
    viewport.addEventListener("dblclick", ({ target }) => {
      const card = this.graph?.cardAt(target);
      const onButton = /** @type {Element} */ (target).closest(".wb-toggle");
      if (!card || onButton) return;
      if (card.kind === "cached") on.open(card.node);
      else if (card.call !== null) on.toggle(card.call);
    });
    viewport.addEventListener("pointerover", ({ target }) => this.#hover(target));
    for (const event of ["pointerleave", "pointerdown", "wheel"]) {
      viewport.addEventListener(event, () => this.#hover(null), { passive: true });
    }
  }

  /**
   * @param {Picture | null} picture
   * @param {(number | null)[]} focus The first of these nodes that is drawn is kept in view.
   * @param {Loop} [loop] If it is given and folded, its middle is kept in view instead.
   */
  show(picture, focus, loop) {
    this.#hover(null);
    this.graph = picture && new Graph(picture);
    fill(this.viewport, this.graph?.svg);
    const { graph } = this;
    if (!graph) return;
    const anchor = focus.map((node) => graph.cardOf(node)).find(Boolean) ?? graph.cards.at(-1);
    const body = graph.cards.filter((card) => loop?.span === 1 && card.loops.includes(loop.key));
    const box = body.length ? middleOf(body) : anchor?.box;
    this.camera.watch(graph.world, graph.picture, box ?? [0, 0, 0, 0]);
  }

  /** @param {number | null} node */
  reveal(node) {
    const card = this.graph?.cardOf(node);
    if (card) this.camera.reveal(card.box);
  }

  /** @param {EventTarget | null} target */
  #hover(target) {
    const card = this.graph?.cardAt(target);
    if (card === this.#hovered) return;
    this.#hovered = card;
    this.graph?.hover(card);
    const tooltip = this.#tooltip;
    tooltip.hidden = !card;
    if (!card) return;
    const count = card.nodes.length;
    const hint = `${count} ${count === 1 ? "op" : "ops"} inside. Double-click to open.`;
    fill(
      tooltip,
      header({ ...card.outline, heading: card.heading }),
      card.call !== null && note(hint),
      card.kind in HINTS && note(HINTS[card.kind]),
    );
    const stage = this.element.getBoundingClientRect();
    const { left, top, bottom } = card.element.getBoundingClientRect();
    const roomBelow = bottom + 8 + tooltip.offsetHeight < stage.bottom;
    const y = roomBelow ? bottom + 8 : top - 8 - tooltip.offsetHeight;
    tooltip.style.left = `${clamp(left - stage.left, 4, stage.width - tooltip.offsetWidth - 4)}px`;
    tooltip.style.top = `${Math.max(4, y - stage.top)}px`;
  }
}
