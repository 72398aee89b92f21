// The bar below the graph: the colour legend, and where the backward pass has got to.

import { fill, html, title } from "./dom.js";

/** @import { Walk } from "./walk.js" */

const MAX_FLOWS_NAMED = 3;

export class Footer {
  /** @param {(position: number) => void} seek */
  constructor(seek) {
    this.legend = html("div", { class: "wb-legend" });
    this.status = html("div", { class: "wb-status", role: "status" });
    this.slider = html("input", { type: "range", min: 0, "aria-label": "Backward pass position" });
    this.slider.addEventListener("input", () => seek(this.slider.valueAsNumber));
    this.element = html("div", { class: "wb-footer" }, this.legend, this.status, this.slider);
  }

  /**
   * @param {Role} role
   * @param {Scale | null} scale
   */
  showLegend(role, scale) {
    const name = role === "value" ? "Value size" : "Gradient size";
    if (!scale) return fill(this.legend, `No ${role}s to colour by`);
    const [low, high] = scale.map((power) =>
      html("span", {}, "10", html("sup", {}, `${power}`.replace("-", "−"))),
    );
    const ramp = html("span", { class: "wb-ramp", title: "Log scale" });
    fill(this.legend, html("span", {}, name), low, ramp, high);
  }

  /**
   * @param {Walk | null} walk The walk in progress, if there is one.
   * @param {number} position
   * @param {string} otherwise
   */
  showProgress(walk, position, otherwise) {
    this.slider.hidden = !walk;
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
