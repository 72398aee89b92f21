// The entry point of a page written by `wb.save_html`.

import { unpack } from "./bytes.js";
import { CachedView } from "./cached-view.js";
import { DifferenceView } from "./difference.js";
import { find, html } from "./dom.js";
import { MonitorView } from "./monitor-view.js";
import { Archive, SavedModel } from "./saved-model.js";
import { SavedTape } from "./saved-tape.js";
import { SavedCachedOp, SavedMonitor } from "./saved-views.js";
import { GraphView } from "./view.js";

/** @typedef {new (model: Model, removed: AbortSignal) => {element: HTMLElement}} View */

/** @type {Record<string, [typeof SavedModel, View]>} */
const KINDS = {
  tape: [SavedTape, GraphView],
  cached: [SavedCachedOp, CachedView],
  monitor: [SavedMonitor, MonitorView],
  difference: [SavedModel, DifferenceView],
};

const archive = new Archive(await unpack(find(document, "#archive").textContent ?? ""));

/** @type {MonitorModel["widget_manager"]} A view that holds others gets them from this. */
const manager = {
  async get_model(number) {
    const [Model] = KINDS[archive.get(number).kind];
    return new Model(archive, Number(number), manager);
  },
  async create_view(/** @type {SavedModel} */ model) {
    const [, View] = KINDS[archive.get(model.number).kind];
    const removal = new AbortController();
    const el = html("div", {}, new View(model, removal.signal).element);
    return {
      el,
      remove() {
        removal.abort();
        el.remove();
      },
    };
  },
};

const { el } = await manager.create_view(await manager.get_model(0));
find(document, "main").append(el);
