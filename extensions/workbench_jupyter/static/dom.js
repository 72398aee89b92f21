// Small helpers for building the page. Strings always become text nodes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children, leaving out any that are absent.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * A descendant that is known to exist.
 * @param {ParentNode} parent
 * @param {string} selector
 */
export function find(parent, selector) {
  return /** @type {SVGElement} */ (parent.querySelector(selector));
}

/** @param {string} text */
export function note(text) {
  return html("p", { class: "wb-note" }, text);
}

/** @param {string} text Shown only in a page written by `wb.save_html`. */
export function noteIfSaved(text) {
  return html("p", { class: "wb-note wb-if-saved" }, text);
}

/** @param {string} text A paragraph, with code between backticks. */
export function prose(text) {
  const parts = text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));
  return html("p", {}, ...parts);
}

/** @param {Heading} heading */
export function title([name, rest]) {
  return html("code", { class: "wb-heading" }, html("b", {}, name), rest);
}

/**
 * @param {number} number
 * @param {number} low
 * @param {number} high
 */
export function clamp(number, low, high) {
  return Math.max(low, Math.min(high, number));
}

/** @param {number[]} shape As Python writes it. */
export function shapeText(shape) {
  return shape.length ? `(${shape.join(", ")}${shape.length === 1 ? "," : ""})` : "scalar";
}
