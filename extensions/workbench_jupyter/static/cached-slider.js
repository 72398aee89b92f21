// The footer of the Graphs tab: the colours' legend, and the slider through the rewrites.

import { counted } from "./cached-parts.js";
import { COMMANDS, button } from "./controls.js";
import { fill, html } from "./dom.js";

const PREVIOUS = { ...COMMANDS.undo, label: "Previous rewrite" };
const NEXT = { ...COMMANDS.step, label: "Next rewrite" };
const MOST_RULES_NAMED = 2;

export class RewriteSlider {
  #legend = html("span", { class: "wb-legend" });
  #status = html("span", { class: "wb-status", role: "status" });
  #slider = html("input", { type: "range", min: 0, "aria-label": "Rewrites made" });

  /**
   * @param {(position: number) => void} seek
   * @param {import("./controls.js").Actions} actions
   */
  constructor(seek, actions) {
    this.#slider.addEventListener("input", () => seek(this.#slider.valueAsNumber));
    this.previous = button(PREVIOUS, actions.undo);
    this.next = button(NEXT, actions.step);
    this.next.classList.add("wb-primary");
    const buttons = html("div", { class: "wb-transport" }, this.previous, this.next);
    const parts = [this.#legend, this.#status, this.#slider, buttons];
    this.element = html("div", { class: "wb-footer" }, ...parts);
  }

  /**
   * @param {PlanData} plan
   * @param {number} position
   * @param {boolean} replaying
   */
  show({ rewrites, phases }, position, replaying) {
    const keys = [...phases, ...(rewrites.length ? ["gone"] : [])].map((kind) =>
      html("span", { class: `wb-swatch wb-${kind}` }, kind === "gone" ? "optimised away" : kind),
    );
    fill(this.#legend, ...keys);
    const count = rewrites.length;
    const rule = rewrites[position - 1]?.rule ?? "as traced";
    const [bold, rest] = replaying
      ? [`Rewrite ${position.toLocaleString("en")} of ${count.toLocaleString("en")}`, rule]
      : [counted(count, "rewrite"), tally(rewrites)];
    fill(this.#status, html("b", {}, bold), " ", rest);
    this.#status.title = rest;
    this.#slider.max = `${count}`;
    this.#slider.value = `${position}`;
    this.#slider.ariaValueText = `${bold}, ${rest}`;
    this.#slider.hidden = this.previous.hidden = this.next.hidden = count === 0;
    this.previous.ariaDisabled = `${position === 0}`;
    this.next.ariaLabel = this.next.textContent = position < count ? NEXT.label : "Replay rewrites";
  }
}

/** @param {RewriteStep[]} rewrites The commonest rules, such as "9 fusion, 2 square". */
function tally(rewrites) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { rule } of rewrites) counts.set(rule, (counts.get(rule) ?? 0) + 1);
  const texts = [...counts].sort((a, b) => b[1] - a[1]).map(([rule, n]) => `${rule} ×${n}`);
  return (
    texts.slice(0, MOST_RULES_NAMED).join(", ") + (counts.size > MOST_RULES_NAMED ? ", …" : "")
  );
}
