// The picture that the kernel drew, brought to life: colours, selection, and gradients that flow.

import { clamp, find, svg } from "./dom.js";

/** @import { Walk } from "./walk.js" */

const CULLING_MARGIN = 200;

export class Graph {
  /** @param {Picture} picture */
  constructor(picture) {
    this.picture = picture;
    const parsed = new DOMParser().parseFromString(picture.svg, "image/svg+xml");
    this.svg = document.adoptNode(find(parsed, "svg"));
    this.world = find(this.svg, ".wb-world");
    // The camera frames the picture here, and the footer and notices say what the footnotes do.
    for (const name of ["viewBox", "width", "height"]) this.svg.removeAttribute(name);
    this.svg.querySelectorAll(".wb-paper, .wb-footnotes").forEach((each) => each.remove());

    this.cards = [...this.svg.querySelectorAll(".wb-card")].map((element, index) => {
      const card = picture.cards[index];
      element.classList.add("wb-culled"); // Until the camera looks at it.
      element.setAttribute("role", "button");
      element.setAttribute("aria-label", card.heading.join(""));
      const parts = {
        tint: find(element, ".wb-tint"),
        value: find(element, ".wb-value"),
        gradient: find(element, ".wb-gradient"),
      };
      return { ...card, element, ...parts };
    });
    this.links = [...this.svg.querySelectorAll(".wb-link")].map((element, index) => ({
      ...picture.links[index],
      element,
    }));
    /** The card that stands for each node. */
    this.homes = new Map(this.cards.flatMap((card) => card.nodes.map((node) => [node, card])));
  }

  /** @param {EventTarget | null} target */
  cardAt(target) {
    const element = target instanceof Element ? target.closest(".wb-card") : null;
    return this.cards.find((card) => card.element === element);
  }

  /** @param {number | null} node */
  cardOf(node) {
    return this.homes.get(node ?? NaN) ?? this.cards.find((card) => card.node === node);
  }

  /**
   * Shows the recorded gradients or, given a walk, those that have arrived by `position`.
   * @param {Colouring} colourBy
   * @param {Scale | null} scale
   * @param {Walk | null} walk
   * @param {number} position
   * @param {Costs} [costs] If given, they take the place of the gradients.
   */
  paint(colourBy, scale, walk, position, costs) {
    const { readings } = this.picture;
    const step = walk?.stepBefore(position);
    const receiving = new Set(step?.flows.map((flow) => flow.target));
    for (const [at, card] of this.cards.entries()) {
      const value = readings.value[card.node];
      const progress = walk?.progress(card.node, position);
      const gradient = progress ? progress.reading : readings.gradient[card.node];
      const partial = progress && progress.arrived > 0 && progress.arrived < progress.expected;
      const second = colourBy === "cost" ? (costs?.readings[at] ?? undefined) : gradient;
      write(card.value, value);
      write(card.gradient, second);
      badge(card, partial ? `${progress.arrived} of ${progress.expected}` : "");
      const strength = this.#strength(colourBy === "value" ? value : second, scale);
      update(card.tint, "fill-opacity", strength.toFixed(3));
      card.element.classList.toggle("wb-broken", Boolean(value?.[2] || gradient?.[2]));
      card.element.classList.toggle("wb-receiving", receiving.has(card.node));
    }
    for (const link of this.links) {
      const passed = link.uses.some(([input, consumer]) => {
        const at = walk?.appliedAt(consumer) ?? Infinity;
        const arrivals = at <= position ? walk?.arrivals(input) : [];
        // An excerpt leaves out all but the latest of many contributions.
        return arrivals?.some(
          (each) => each.position === at || (each.position > at && !walk?.complete),
        );
      });
      const flowing = link.uses.some(([input, by]) => by === step?.node && receiving.has(input));
      update(link.element, "d", passed ? link.backward : link.forward);
      link.element.classList.toggle("wb-passed", passed);
      link.element.classList.toggle("wb-flowing", flowing);
    }
  }

  /**
   * Gives `className` to the cards that pass `test`, and takes it from the others.
   * @param {string} className
   * @param {(card: Card) => boolean} test
   */
  mark(className, test) {
    for (const card of this.cards) card.element.classList.toggle(className, test(card));
  }

  /**
   * Hides the cards that are out of sight. Setting their text is most of a large graph's cost.
   * @param {Box} visible
   */
  cull([left, top, across, down]) {
    this.mark("wb-culled", ({ box: [x, y, width, height] }) => {
      const apart = Math.max(x - left - across, left - x - width, y - top - down, top - y - height);
      return apart > CULLING_MARGIN;
    });
  }

  /** @param {Card | undefined} card Its links, and its repeats elsewhere, stand out. */
  hover(card) {
    const nodes = new Set(card ? [card.node, ...card.nodes] : []);
    this.mark("wb-hovered", (each) => each.node === card?.node);
    for (const { element, uses } of this.links) {
      element.classList.toggle(
        "wb-hovered",
        uses.flat().some((node) => nodes.has(node)),
      );
    }
  }

  /**
   * @param {Reading | undefined} reading
   * @param {Scale | null} scale
   */
  #strength(reading, scale) {
    if (!reading || reading[1] === null || !scale) return 0;
    const [weakest, strongest] = this.picture.tints;
    const level = clamp((reading[1] - scale[0]) / (scale[1] - scale[0]), 0, 1);
    return weakest + level * (strongest - weakest);
  }
}

/**
 * @param {Element} element
 * @param {Reading | undefined} reading
 */
function write(element, reading) {
  const text = reading?.[0] ?? "";
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets an attribute only if it changes, which spares the browser a layout.
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function update(element, name, value) {
  if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

/**
 * Says under a card how much of its gradient has arrived, or with no text, removes that.
 * @param {{element: Element, box: Box, badge?: Element}} card
 * @param {string} text
 */
function badge(card, text) {
  if (!card.badge) {
    if (!text) return;
    card.badge = svg("text", {
      class: "wb-badge",
      x: card.box[2] - 6,
      y: -4,
      "text-anchor": "end",
    });
    card.element.append(card.badge);
  }
  card.badge.textContent = text && `partial: ${text}`;
}
