// Small pieces that the tabs of the cached view share.

import { fill, html } from "./dom.js";

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

/** @param {string} text A sentence in which `backticks` surround code. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/** A row of buttons, of which one is pressed. */
export class Switch {
  #labels = "";
  #choose;

  /**
   * @param {string} name
   * @param {(index: number) => void} choose
   */
  constructor(name, choose) {
    this.#choose = choose;
    this.element = html("div", { class: "wb-switch", role: "group", "aria-label": name });
  }

  /**
   * @param {string[]} labels
   * @param {number} pressed
   */
  show(labels, pressed) {
    // Buttons that stay are not rebuilt, which would drop the keyboard's focus.
    if (labels.join() !== this.#labels) {
      this.#labels = labels.join();
      const buttons = labels.map((label, index) => {
        const button = html("button", { type: "button", class: "wb-button" }, label);
        button.addEventListener("click", () => this.#choose(index));
        return button;
      });
      fill(this.element, ...buttons);
    }
    [...this.element.children].forEach((each, at) => (each.ariaPressed = `${at === pressed}`));
    this.element.hidden = labels.length < 2;
  }
}
