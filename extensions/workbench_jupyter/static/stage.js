// The area that holds the graph: pointing at cards, and the tooltip.

import { Camera } from "./camera.js";
import { clamp, fill, html, note } from "./dom.js";
import { Graph } from "./graph.js";
import { header } from "./sections.js";

export class Stage {
  /** @type {Graph | null} */
  graph = null;
  #tooltip = html("div", { class: "wb-tooltip", role: "tooltip", hidden: "" });
  /** @type {Card | undefined} */
  #hovered;

  /**
   * @param {{select: (node: number) => void, toggle: (call: number) => void}} on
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
      if (call) on.toggle(Number(call));
      else if (card) on.select(card.node);
    };
    viewport.addEventListener("click", activate);
    // A live update between press and release replaces the card, and then there is no click.
    let pressedOn = this.graph;
    viewport.addEventListener("pointerdown", () => (pressedOn = this.graph));
    viewport.addEventListener("pointerup", (event) => pressedOn !== this.graph && activate(event));
    viewport.addEventListener("dblclick", ({ target }) => {
      const call = this.graph?.cardAt(target)?.call ?? null;
      const onButton = /** @type {Element} */ (target).closest(".wb-toggle");
      if (call !== null && !onButton) on.toggle(call);
    });
    viewport.addEventListener("pointerover", ({ target }) => this.#hover(target));
    for (const event of ["pointerleave", "pointerdown", "wheel"]) {
      viewport.addEventListener(event, () => this.#hover(null), { passive: true });
    }
  }

  /**
   * @param {Picture | null} picture
   * @param {(number | null)[]} focus The first of these nodes that is drawn is kept in view.
   */
  show(picture, focus) {
    this.#hover(null);
    this.graph = picture && new Graph(picture);
    fill(this.viewport, this.graph?.svg);
    const { graph } = this;
    if (!graph) return;
    const anchor = focus.map((node) => graph.cardOf(node)).find(Boolean) ?? graph.cards.at(-1);
    this.camera.watch(graph.world, graph.picture, anchor?.box ?? [0, 0, 0, 0]);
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
      count === 0 && note("The result of an earlier op, repeated here."),
    );
    const stage = this.element.getBoundingClientRect();
    const { left, top, bottom } = card.element.getBoundingClientRect();
    const roomBelow = bottom + 8 + tooltip.offsetHeight < stage.bottom;
    const y = roomBelow ? bottom + 8 : top - 8 - tooltip.offsetHeight;
    tooltip.style.left = `${clamp(left - stage.left, 4, stage.width - tooltip.offsetWidth - 4)}px`;
    tooltip.style.top = `${Math.max(4, y - stage.top)}px`;
  }
}
