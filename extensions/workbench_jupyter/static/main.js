// The entry point that anywidget calls.

import { html } from "./dom.js";
import { GraphView } from "./view.js";

export default {
  /** @param {{model: Model, el: HTMLElement}} context */
  render({ model, el }) {
    const removal = new AbortController();
    const view = new GraphView(model, removal.signal);
    // The static picture is for readers with no kernel. This rule lasts as long as the live view.
    const still = `.wb-still-${model.get("view_id")}`;
    const rule = `${still}, .jp-OutputArea-child:has(${still}) { display: none; }`;
    el.append(view.element, html("style", {}, rule));
    return () => removal.abort();
  },
};
