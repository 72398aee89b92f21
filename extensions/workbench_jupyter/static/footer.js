// The bar below the graph: the colour legend, and where the backward pass has got to.

import { fill, html, title } from "./dom.js";

/** @import { Walk } from "./walk.js" */

const MAX_FLOWS_NAMED = 3;
const MEASURES = { forward: "Forward time", backward: "Backward time", nbytes: "Memory" };

const ramp = () => html("span", { class: "wb-ramp", title: "Log scale" });

export class Footer {
  #measures = html("select", { "aria-label": "Cost to colour by", hidden: "" });

  /**
   * @param {(position: number) => void} seek
   * @param {() => void} measureChanged
   */
  constructor(seek, measureChanged) {
    const options = Object.entries(MEASURES).map(([value, text]) =>
      html("option", { value }, text),
    );
    fill(this.#measures, ...options);
    this.#measures.addEventListener("change", measureChanged);
    this.legend = html("div", { class: "wb-legend" });
    this.status = html("div", { class: "wb-status", role: "status" });
    this.slider = html("input", { type: "range", min: 0, "aria-label": "Backward pass position" });
    this.slider.addEventListener("input", () => seek(this.slider.valueAsNumber));
    this.element = html(
      "div",
      { class: "wb-footer" },
      this.#measures,
      this.legend,
      this.status,
      this.slider,
    );
  }

  get measure() {
    return /** @type {Measure} */ (this.#measures.value);
  }

  /** The legend as plain text. */
  get costText() {
    const [low, , high] = [...this.legend.children].map((each) => each.textContent);
    return `Colour: ${MEASURES[this.measure].toLowerCase()}, on a log scale from ${low} to ${high}`;
  }

  /** @param {Costs | undefined} costs */
  showCostLegend(costs) {
    this.#measures.hidden = false;
    if (!costs?.scale) return fill(this.legend, costs ? "Nothing to measure" : "Measuring…");
    const [low, high] = costs.ends.map((text) => html("span", {}, text));
    fill(this.legend, low, ramp(), high, html("span", {}, `· ${costs.total} in all`));
  }

  /**
   * @param {Role} role
   * @param {Scale | null} scale
   */
  showLegend(role, scale) {
    this.#measures.hidden = true;
    const name = role === "value" ? "Value size" : "Gradient size";
    if (!scale) return fill(this.legend, `No ${role}s to colour by`);
    const [low, high] = scale.map((power) =>
      html("span", {}, "10", html("sup", {}, `${power}`.replace("-", "−"))),
    );
    fill(this.legend, html("span", {}, name), low, ramp(), high);
  }

  /**
   * @param {Walk | null} walk The walk in progress, if there is one.
   * @param {number} position
   * @param {string} otherwise
   */
  showProgress(walk, position, otherwise) {
    this.slider.hidden = !walk;
    this.status.title = walk ? "" : otherwise; // A long message may not fit.
    if (!walk) return fill(this.status, otherwise);
    this.slider.max = `${walk.length}`;
    this.slider.value = `${position}`;
    const count = html("b", {}, `Step ${position} of ${walk.length}`);
    const step = walk.stepBefore(position);
    if (!step) return fill(this.status, count, " Only the output has a gradient so far");
    const names = [...new Set(step.flows.map((flow) => flow.name))];
    const more = names.length > MAX_FLOWS_NAMED || step.count > step.flows.length ? ", …" : "";
    const targets = html("code", {}, names.slice(0, MAX_FLOWS_NAMED).join(", ") + more);
    const sent = names.length ? [" sent gradient to ", targets] : [" sent no gradient"];
    fill(this.status, count, " ", title(step.heading), ...sent);
  }
}
