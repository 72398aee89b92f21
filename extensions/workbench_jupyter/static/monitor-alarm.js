// The banner for a monitor's first NaN, and under it on request the graph view of that step.

import { prose } from "./cached-parts.js";
import { fill, html } from "./dom.js";

/** @import { Kernel } from "./kernel.js" */

export class AlarmBanner {
  #text = html("div", { role: "alert" });
  #button = html("button", { type: "button", class: "wb-button wb-action" });
  #failure = html("p", { class: "wb-alarm" });
  element = html("div", { class: "wb-banner" }, this.#text, this.#failure, this.#button);
  /** Goes beside the dashboard and not in it, so that neither takes the other's keys or styles. */
  graph = html("div", { class: "wb-culprit" });
  /** @type {{remove(): void} | null} */
  #view = null;
  #shown = "";
  #kernel;
  #widgets;

  /**
   * @param {MonitorModel} model
   * @param {Kernel} kernel
   * @param {AbortSignal} removed
   */
  constructor(model, kernel, removed) {
    this.#kernel = kernel;
    this.#widgets = model.widget_manager;
    this.#button.addEventListener("click", async () => {
      this.#button.disabled = true;
      fill(this.#failure);
      await (this.#view ? this.#close() : this.#open()).catch((error) => {
        fill(this.#failure, error.message);
      });
      this.#button.disabled = false;
    });
    removed.addEventListener("abort", () => this.#view?.remove());
    this.#label();
  }

  /** @param {MonitorAlarm | null} alarm */
  show(alarm) {
    this.element.hidden = !alarm;
    if (!alarm || JSON.stringify(alarm) === this.#shown) return;
    this.#shown = JSON.stringify(alarm);
    if (this.#view) this.#close();
    const { label, text, span } = alarm.source;
    const [start, end] = span ?? [0, 0];
    const parts = [text.slice(0, start).trimStart(), html("mark", {}, text.slice(start, end))];
    const code = html("code", {}, ...parts, text.slice(end));
    const caveat = alarm.isSampled && 'It may have begun between samples: try `stop_on="nan"`.';
    fill(
      this.#text,
      html("b", { class: "wb-alarm" }, ...prose(alarm.message)),
      html("p", {}, code, html("span", {}, label), caveat && html("span", {}, ...prose(caveat))),
    );
    this.#button.hidden = !alarm.hasTape;
  }

  async #open() {
    const { model, title } = await this.#kernel.ask("open");
    const view = await this.#widgets.create_view(await this.#widgets.get_model(model));
    this.#view = view;
    this.graph.append(view.el);
    this.#label();
    // In a loop the view would select the state. Its cards come a moment after its element.
    const select = () => {
      const cards = [...view.el.querySelectorAll(".wb-card")];
      if (!cards.length) return;
      arrival.disconnect();
      const card = cards.findLast((each) => each.getAttribute("aria-label") === title);
      card?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
      this.graph.scrollIntoView({ block: "nearest" });
    };
    const arrival = new MutationObserver(select);
    arrival.observe(view.el, { childList: true, subtree: true });
    select();
  }

  async #close() {
    this.#view?.remove();
    this.#view = null;
    this.#label();
    await this.#kernel.ask("close");
  }

  #label() {
    this.#button.textContent = this.#view ? "Close the graph" : "Open in the graph";
  }
}
