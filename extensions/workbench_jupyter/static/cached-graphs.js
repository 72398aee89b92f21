// The Graphs tab: the traced graph beside the rewritten one, and the selected op beneath them.

import { History } from "./cached-history.js";
import { Pane } from "./cached-pane.js";
import { counted, prose } from "./cached-parts.js";
import { fill, html, note, title } from "./dom.js";
import { section } from "./sections.js";

const HINT = "Click an op for its source line and its match in the other graph. Drag to see more.";
const TOO_TALL = 660; // To be fitted.
const BADGES = { removed: "removed", replaced: "replaced", changed: "rewritten", fused: "" };

export class Graphs {
  history = new History([]);
  /** How many rewrites have been made in the right-hand picture. */
  position = 0;
  /** Whether the latest of them is marked. It is not until the user moves the slider. */
  replaying = false;
  /** @type {number | null} */
  selected = null;
  #details = html("div", { class: "wb-details", role: "status", "aria-label": "Selected node" });
  sharedHeight = 0;
  #seek;

  /**
   * @param {{toggle: (node: number) => void, seek: (position: number) => void}} on
   * @param {AbortSignal} removed
   */
  constructor({ toggle, seek }, removed) {
    this.#seek = seek;
    /** @type {Pane[]} */
    this.panes = [0, 1].map((side) => {
      const select = (/** @type {number} */ node) => this.select(node, side);
      const scroll = (/** @type {number} */ to) => this.panes[1 - side].scrollTo(to);
      return new Pane({ select, toggle, scroll }, removed);
    });
    const panes = html("div", { class: "wb-panes" }, ...this.panes.map((pane) => pane.element));
    this.element = html("div", { class: "wb-graphs" }, panes, this.#details);
  }

  /** The side that has the keyboard: 0 for traced and 1 for rewritten. */
  get side() {
    return Number(document.activeElement === this.panes[1].viewport);
  }

  get #step() {
    return this.replaying ? this.history.steps[this.position - 1] : undefined;
  }

  /**
   * @param {TracedPicture | null} traced
   * @param {TracedPicture | null} rewritten
   */
  showTraced(traced, rewritten) {
    // The camera fits a short picture to its pane. Given one height, both get the same zoom.
    this.sharedHeight = Math.min(Math.max(traced?.height ?? 0, rewritten?.height ?? 0), TOO_TALL);
    const first = this.panes[0].cards[0]?.node;
    this.panes[0].show(traced, "Traced", this.sharedHeight);
    // Other ops start from the top, wherever the user had moved the last ones.
    if (traced?.cards[0]?.node !== first) this.panes.forEach((pane) => pane.camera.goHome());
  }

  /** @param {TracedPicture | null} picture */
  showRewritten(picture) {
    this.position = picture?.position ?? 0;
    const done = this.position === this.history.steps.length;
    const name = done ? "Optimised" : `After ${counted(this.position, "rewrite")}`;
    this.panes[1].show(picture, name, this.sharedHeight);
  }

  /**
   * @param {number} node
   * @param {number} [side] Where the user is pointing, which should stay still.
   */
  select(node, side) {
    this.selected = node;
    this.paint();
    this.#centre([node], side);
  }

  /** @param {number} direction */
  selectNeighbour(direction) {
    const { side, selected } = this;
    const { cards, camera } = this.panes[side];
    const here = side && selected !== null ? this.history.heir(selected, this.position) : selected;
    const index = cards.findIndex((card) => card.node === here);
    const card = cards[index < 0 ? 0 : index + direction];
    if (!card) return;
    this.select(card.node, side);
    camera.reveal(card.box);
  }

  /** Looks at the selected op, or else at what the latest rewrite changed. */
  look() {
    if (this.selected !== null) this.#centre([this.selected]);
    else if (this.#step) this.#centre(this.#step.nodes);
  }

  /**
   * @param {number[]} nodes
   * @param {number} [stillSide]
   */
  #centre(nodes, stillSide) {
    const [traced, rewritten] = this.panes;
    // Where an op has gone and left no heir, the ops that followed it show the place.
    const index = traced.cards.findIndex((card) => nodes.includes(card.node));
    const order = traced.cards.map((card) => card.node);
    const near = index < 0 ? [] : [...order.slice(index), ...order.slice(0, index).reverse()];
    const heirs = nodes.map((node) => this.history.heir(node, this.position));
    if (stillSide !== 0) traced.centre(nodes);
    if (stillSide !== 1) rewritten.centre([...heirs, ...near]);
  }

  paint() {
    const { history, position, selected } = this;
    const step = this.#step;
    const met = new Set(step?.nodes);
    const heir = selected === null ? undefined : history.heir(selected, position);
    this.panes.forEach((pane, side) => {
      const reads = pane.cardOf(side ? heir : selected)?.reads ?? [];
      pane.paint((node) => {
        const standsIn = side === 1 && Boolean(step?.heirs.includes(node));
        const linked = heir !== undefined && history.heir(node, position) === heir;
        return {
          classes: {
            "wb-selected": node === selected || linked,
            "wb-operand": reads.includes(node),
            "wb-gone": Boolean(history.end(node, position)),
            "wb-met": met.has(node) || standsIn,
          },
          badge: standsIn ? "used instead" : step && met.has(node) ? BADGES[step.effect] : "",
        };
      });
    });
    this.#describe();
  }

  #describe() {
    const { history, position } = this;
    const step = this.#step;
    const node = this.selected ?? step?.nodes[0];
    const [traced, rewritten] = this.panes.map((pane) => pane.cardOf(node));
    const card = traced ?? rewritten;
    if (!card) return fill(this.#details, note(HINT));

    // An op that others were merged into has their source lines too.
    const sources = section("Source", ...(rewritten ?? card).sources.map(sourceLine));
    if (this.selected === null && step) {
      const explanation = html("p", {}, ...prose(step.explanation));
      const change = section("Change", html("code", {}, `${step.met} → ${step.outcome}`));
      const rule = html("header", {}, html("h3", {}, html("b", {}, step.rule)), explanation);
      return fill(this.#details, rule, sources, change);
    }
    const [name, rest] = card.heading;
    const heading = title([name, card.operands === null ? rest : `${rest}(${card.operands})`]);
    const facts = card.facts.map((fact) => html("span", {}, fact));
    const events = history.of(card.node, position).map((place) => {
      const { rule, outcome } = history.steps[place];
      const link = html("button", { type: "button", class: "wb-text-button" }, rule);
      link.addEventListener("click", () => {
        this.panes[0].viewport.focus({ preventScroll: true }); // The link is about to go.
        this.#seek(place + 1);
      });
      return html("p", {}, link, " ", html("code", {}, `→ ${outcome}`));
    });
    fill(
      this.#details,
      html("header", {}, html("h3", {}, heading), html("p", { class: "wb-facts" }, ...facts)),
      card.sources.length > 0 && sources,
      card.operands !== null && section("Rewrites", ...events, !events.length && note("None.")),
    );
  }
}

/** @param {Outline["source"]} source */
function sourceLine({ label, text, span }) {
  const line = [...text]; // Python counts characters, not UTF-16 units.
  const [start, end] = span ?? [0, 0];
  const [before, call, after] = [[0, start], [start, end], [end]].map((range) =>
    line.slice(...range).join(""),
  );
  const code = span ? [before.trimStart(), html("mark", {}, call), after] : [text.trim()];
  return html("div", { class: "wb-origin" }, text && html("pre", {}, ...code), note(label));
}
