// One of the two graphs that stand side by side.

import { Camera } from "./camera.js";
import { counted } from "./cached-parts.js";
import { clamp, fill, find, html } from "./dom.js";

export class Pane {
  /** @type {(Tile & {element: Element, badge: Element})[]} */
  cards = [];
  /** @type {{element: Element, ends: number[]}[]} */
  #links = [];
  #height = 0;
  /** @type {Box} */
  #visible = [0, 0, 0, 0];
  #steered = false;
  #thumb = html("i", { class: "wb-thumb" });
  #title = html("b");
  #count = html("span");

  /**
   * @param {{select: (node: number) => void, toggle: (node: number) => void,
   *   scroll: (fraction: number) => void}} on `scroll` is told when the user moves this graph.
   * @param {AbortSignal} removed
   */
  constructor(on, removed) {
    this.viewport = html("div", { class: "wb-viewport", tabindex: 0, role: "application" });
    this.camera = new Camera(this.viewport, (visible) => this.#looked(visible, on.scroll), removed);
    // These bracket the camera's own listeners, to tell the user's moves from the view's.
    for (const event of ["wheel", "pointerdown"]) {
      this.viewport.addEventListener(event, () => (this.#steered = true), {
        capture: true,
        passive: true,
      });
    }
    for (const event of ["wheel", "pointerup", "pointercancel"]) {
      window.addEventListener(event, () => (this.#steered = false), { signal: removed });
    }
    this.element = html(
      "div",
      { class: "wb-pane" },
      html("div", { class: "wb-pane-title" }, this.#title, this.#count),
      html("div", { class: "wb-stage" }, this.viewport, this.#thumb),
    );
    this.viewport.addEventListener("click", (event) => {
      this.viewport.focus({ preventScroll: true });
      const target = /** @type {Element} */ (event.target);
      const card = this.cards.find(({ element }) => element.contains(target));
      if (card) on.select(card.node);
      if (card && target.closest(".wb-toggle")) on.toggle(card.node);
    });
  }

  /**
   * @param {TracedPicture | null} picture
   * @param {string} title
   * @param {number} leastHeight
   */
  show(picture, title, leastHeight) {
    this.#title.textContent = title;
    this.#count.textContent = picture && counted(picture.opCount, "op");
    this.viewport.ariaLabel = `${title} graph`;
    this.viewport.ariaDescription = "Up and down select an op. Left and right go through rewrites.";
    this.cards = this.#links = [];
    if (!picture) return fill(this.viewport);
    this.#height = Math.max(picture.height, leastHeight);

    const parsed = new DOMParser().parseFromString(picture.svg, "image/svg+xml");
    const svg = document.adoptNode(find(parsed, "svg"));
    for (const name of ["viewBox", "width", "height"]) svg.removeAttribute(name);
    this.cards = [...svg.querySelectorAll(".wb-card")].map((element, index) => {
      const card = picture.cards[index];
      element.setAttribute("role", "button");
      element.setAttribute("aria-label", card.heading.join(""));
      const badge = element.appendChild(document.createElementNS(svg.namespaceURI, "text"));
      const place = { class: "wb-badge", x: card.box[2] - 4, y: -3, "text-anchor": "end" };
      for (const [name, value] of Object.entries(place)) badge.setAttribute(name, `${value}`);
      return { ...card, element, badge };
    });
    this.#links = [...svg.querySelectorAll(".wb-link")].map((element, index) => ({
      element,
      ends: picture.links[index],
    }));
    fill(this.viewport, svg);
    const first = this.cards.find((card) => card.operands !== null) ?? this.cards[0];
    this.camera.watch(
      find(svg, ".wb-world"),
      { width: picture.width, height: this.#height },
      first?.box ?? [0, 0, 0, 0],
    );
  }

  /**
   * @param {Box} visible
   * @param {(fraction: number) => void} scrolled
   */
  #looked(visible, scrolled) {
    const [, top, , down] = (this.#visible = visible);
    const hidden = this.#height - down;
    this.#thumb.hidden = hidden <= 0;
    this.#thumb.style.top = `${(100 * clamp(top, 0, hidden)) / this.#height}%`;
    this.#thumb.style.height = `${(100 * down) / this.#height}%`;
    if (this.#steered && hidden > 0) scrolled(clamp(top / hidden, 0, 1));
  }

  /** @param {number} fraction From 0 at the top to 1 at the bottom. */
  scrollTo(fraction) {
    const [, top, , down] = this.#visible;
    const zoom = this.viewport.clientHeight / down;
    if (this.#height > down) this.camera.pan(0, (top - fraction * (this.#height - down)) * zoom);
  }

  /** @param {number | null | undefined} node */
  cardOf(node) {
    return this.cards.find((card) => card.node === node);
  }

  /**
   * Brings the first of `nodes` that is drawn to the middle.
   * @param {(number | null | undefined)[]} nodes
   */
  centre(nodes) {
    const card = nodes.map((node) => this.cardOf(node)).find(Boolean);
    if (!card) return;
    this.camera.reveal(card.box);
    this.camera.goHome();
  }

  /**
   * @param {(node: number) => {classes: Record<string, boolean>, badge: string}} describe
   */
  paint(describe) {
    const selected = new Set();
    for (const { node, element, badge } of this.cards) {
      const marks = describe(node);
      for (const [name, on] of Object.entries(marks.classes)) element.classList.toggle(name, on);
      if (badge.textContent !== marks.badge) badge.textContent = marks.badge;
      if (marks.classes["wb-selected"]) selected.add(node);
    }
    for (const { element, ends } of this.#links) {
      const marked = selected.has(ends[0]) || selected.has(ends[1]);
      element.classList.toggle("wb-hovered", marked);
      if (marked) element.parentNode?.append(element); // Above the others in its lane.
    }
  }
}
