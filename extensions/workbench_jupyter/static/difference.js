// Two graph views side by side, under the sentence that says where their tapes first differ.

import { html, prose } from "./dom.js";
import { liveWidget } from "./live.js";

const TITLES = ["First tape", "Second tape"];

export class DifferenceView {
  /**
   * @param {Model} model
   * @param {AbortSignal} removed
   */
  constructor(model, removed) {
    const widgets = /** @type {MonitorModel} */ (model).widget_manager;
    const sides = TITLES.map((title) =>
      html("section", { "aria-label": title }, html("h5", {}, title)),
    );
    sides.forEach(async (side, at) => {
      const view = await widgets.create_view(await widgets.get_model(model.get("sides")[at]));
      side.append(view.el);
      removed.addEventListener("abort", () => view.remove());
    });
    this.element = html("div", { class: "wb-difference" }, prose(model.get("message")), ...sides);
  }
}

export default liveWidget(DifferenceView);
