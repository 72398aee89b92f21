// The bar under the graph that changes leaves: a slider for a scalar, and cells for a small array.

import { button } from "./controls.js";
import { fill, html } from "./dom.js";
import { newestOnly } from "./kernel.js";
import { roundUp } from "./plot.js";

// With no more scalars than this all have sliders. Otherwise only the selected and changed do.
const FEW_SCALARS = 3;
const REACH = 5; // A slider goes at least this many times as far from zero as the value is.
const NOTCHES = 500;

/** @typedef {[node: number, place: number, value: number]} Entry */

export class WhatIf {
  /** @type {Map<number, {recorded: string, element: HTMLElement}>} */
  #editors = new Map();
  /** @type {Map<string, Entry>} What the user has entered and the kernel has not yet been sent. */
  #unsent = new Map();
  /** @type {Set<number>} */
  #touched = new Set();
  /** @type {Leaf[]} */
  #leaves = [];
  /** @type {number | null} */
  #selected = null;
  #changed = false;
  #queue = newestOnly();
  #list = html("div", { class: "wb-editors" });
  #failure = html("p", { class: "wb-failure", role: "alert" });
  #reset;
  #change;

  /** @param {{change: (entries: Entry[]) => Promise<void>, restore: () => Promise<void>}} on */
  constructor(on) {
    this.#change = on.change;
    this.#reset = button({ label: "Reset changes", keys: [] }, () =>
      this.#queue(async () => {
        await on.restore();
        this.#forget();
        this.select(this.#selected);
      }),
    );
    this.#reset.classList.add("wb-action");
    this.element = html(
      "div",
      { class: "wb-what-if", role: "group", "aria-label": "What if" },
      html("h4", {}, "What if"),
      this.#list,
      this.#reset,
      this.#failure,
    );
  }

  /** @param {Scene} scene */
  show({ picture, changed }) {
    if (this.#changed && !changed) this.#forget();
    this.#changed = changed;
    this.#leaves = picture?.leaves ?? [];
    this.select(this.#selected);
  }

  /** @param {number | null} selected */
  select(selected) {
    this.#selected = selected;
    const few = this.#leaves.filter(isScalar).length <= FEW_SCALARS;
    const wanted = this.#leaves.filter(
      (leaf) =>
        leaf.node === selected ||
        (few && isScalar(leaf)) ||
        this.#touched.has(leaf.node) ||
        Object.keys(leaf.entries).length,
    );
    // Editors that stay are left in the page, since moving one would end a drag on it.
    for (const [node, { recorded, element }] of this.#editors) {
      if (wanted.some((leaf) => leaf.node === node && `${leaf.recorded}` === recorded)) continue;
      element.remove();
      this.#editors.delete(node);
    }
    for (const leaf of wanted.filter(({ node }) => !this.#editors.has(node))) {
      const element = this.#editor(leaf);
      this.#editors.set(leaf.node, { recorded: `${leaf.recorded}`, element });
      this.#list.append(element);
    }
    this.element.hidden = !wanted.length;
    this.#reset.ariaDisabled = `${!this.#changed && !this.#touched.size}`;
  }

  #forget() {
    for (const each of [this.#editors, this.#unsent, this.#touched]) each.clear();
    for (const each of [this.#list, this.#failure]) fill(each);
    this.#leaves = this.#leaves.map((leaf) => ({ ...leaf, entries: {} }));
  }

  /** @param {Leaf} leaf */
  #editor(leaf) {
    const columns = leaf.shape.at(-1) ?? 1;
    const cells = leaf.recorded.map((recorded, place) => {
      const index =
        leaf.shape.length < 2 ? [place] : [Math.floor(place / columns), place % columns];
      const label = isScalar(leaf) ? `Value of ${leaf.name}` : `${leaf.name}[${index.join(", ")}]`;
      const cell = html("input", { type: "number", step: "any", "aria-label": label });
      cell.title = `${label}, recorded as ${recorded ?? "NaN or infinity"}`;
      cell.value = `${leaf.entries[place] ?? recorded ?? ""}`;
      cell.classList.toggle("wb-edited", place in leaf.entries);
      cell.addEventListener("input", () => {
        if (!Number.isFinite(cell.valueAsNumber)) return;
        cell.classList.add("wb-edited");
        this.#enter([leaf.node, place, cell.valueAsNumber]);
      });
      return cell;
    });
    const grid = html("div", { class: "wb-cells" }, ...cells);
    grid.style.gridTemplateColumns = `repeat(${columns}, auto)`;
    const slider = isScalar(leaf) && sliderFor(cells[0], leaf.name);
    return html("div", { class: "wb-editor" }, html("code", {}, leaf.name), slider, grid);
  }

  /** @param {Entry} entry */
  #enter(entry) {
    this.#unsent.set(`${entry.slice(0, 2)}`, entry);
    this.#touched.add(entry[0]);
    this.#reset.ariaDisabled = "false";
    this.#queue(async () => {
      const entries = new Map(this.#unsent);
      try {
        await this.#change([...entries.values()]);
        this.#changed = true;
        // After a failure they stay, so that the next picture is of all that the bar shows.
        entries.forEach((sent, key) => this.#unsent.get(key) === sent && this.#unsent.delete(key));
        fill(this.#failure);
      } catch (error) {
        const { message } = /** @type {Error} */ (error);
        fill(this.#failure, html("b", {}, "The graph does not show this change. "), message);
      }
    });
  }
}

/** @param {Leaf} leaf */
function isScalar(leaf) {
  return leaf.recorded.length === 1;
}

/**
 * A slider that moves with `cell`, and grows if a number beyond its ends is typed there.
 * @param {HTMLInputElement} cell
 * @param {string} name
 */
function sliderFor(cell, name) {
  const slider = html("input", { type: "range", max: 0, "aria-label": `Slide ${name}` });
  const follow = () => {
    const size = Math.abs(cell.valueAsNumber) || 0;
    if (slider.max === "0" || size > Number(slider.max)) {
      const end = Number(roundUp(REACH * size || 1).toPrecision(1));
      const step = (end / NOTCHES).toPrecision(1);
      Object.assign(slider, { min: `${-end}`, max: `${end}`, step });
    }
    slider.value = cell.value;
  };
  follow();
  cell.addEventListener("input", follow);
  slider.addEventListener("input", () => {
    cell.value = slider.value;
    cell.dispatchEvent(new Event("input"));
  });
  return slider;
}
