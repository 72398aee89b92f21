// Makes a view into what anywidget renders.

import { html } from "./dom.js";

/** @param {new (model: Model, removed: AbortSignal) => {element: HTMLElement}} View */
export function liveWidget(View) {
  return {
    /** @param {{model: Model, el: HTMLElement}} context */
    render({ model, el }) {
      const removal = new AbortController();
      // The static picture is for readers with no kernel. This rule lasts as long as the view.
      const still = `.wb-still-${model.get("view_id")}`;
      const rule = `${still}, .jp-OutputArea-child:has(${still}) { display: none; }`;
      el.append(new View(model, removal.signal).element, html("style", {}, rule));
      return () => removal.abort();
    },
  };
}
