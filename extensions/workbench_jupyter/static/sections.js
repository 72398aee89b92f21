// The parts of the side panel that are made of text.

import { html, note, shapeText, title } from "./dom.js";

/** @import { Walk } from "./walk.js" */

const MAX_ROWS = 8;

/**
 * @param {string} name
 * @param {import("./dom.js").Child[]} children
 */
export function section(name, ...children) {
  return html("section", { "aria-label": name }, html("h4", {}, name), ...children);
}

/** @param {Outline} outline */
export function header({ heading, shape, dtype, device, calls, source }) {
  const [start, end] = source.span ?? [0, 0];
  const line = [...source.text]; // Python counts characters, not UTF-16 units.
  const part = (/** @type {number[]} */ ...range) => line.slice(...range).join("");
  const code = [part(0, start).trimStart(), end > 0 && html("mark", {}, part(start, end))];
  const inside = calls.length ? `, in ${calls.at(-1)}()` : "";
  return html(
    "header",
    {},
    html("h3", {}, title(heading)),
    html("p", { class: "wb-facts" }, ...[dtype, shapeText(shape), device].map(chip)),
    source.text && html("pre", {}, ...code, end ? part(end) : source.text.trim()),
    note(source.label + inside),
  );
}

/** @param {string} text */
function chip(text) {
  return html("span", {}, text);
}

/** @param {Details} details */
export function formulas({ derivatives, derivativeCount }) {
  if (!derivatives.length) return null;
  const lines = derivatives.map(({ formula, numbers }) =>
    html("p", { class: "wb-formula" }, formula, numbers && html("span", {}, ` = ${numbers}`)),
  );
  const others = derivativeCount - derivatives.length;
  return section("Local derivative", ...lines, others > 0 && note(`and ${others} more inputs`));
}

/**
 * Each consumer's contribution to a node that has several, with the running sum.
 * @param {Walk} walk
 * @param {number} node
 * @param {number} position Infinity for the finished pass.
 */
export function partialSums(walk, node, position) {
  const arrivals = walk.arrivals(node);
  const { arrived, expected } = walk.progress(node, position);
  if (expected < 2) return null;
  const last = Math.max(Math.min(arrived + 1, expected), MAX_ROWS);
  const listed = arrivals.filter(({ flow }) => flow.rank > last - MAX_ROWS && flow.rank <= last);
  const rows = listed.map((each) => {
    const here = each.position <= position;
    const cells = here ? [each.flow.contribution[0], each.flow.total[0]] : ["not yet", ""];
    return row(title(each.from), cells, here ? "" : "wb-pending");
  });
  return section(
    "Partial sums",
    table(["From", "Adds", "Sum so far"], rows),
    note(`${arrived} of ${expected} contributions have arrived`),
  );
}

/**
 * What the latest step sent to each input, if that step was this node's.
 * @param {Walk} walk
 * @param {number} node
 * @param {number} position
 */
export function sent(walk, node, position) {
  const step = walk.stepBefore(position);
  if (step?.node !== node || !step.flows.length) return null;
  const rows = step.flows
    .slice(0, MAX_ROWS)
    .map(({ name, contribution, total }) => row(title([name, ""]), [contribution[0], total[0]]));
  const others = step.count - MAX_ROWS;
  const rest = others > 0 && note(`and ${others} more inputs`);
  return section("This step", table(["To", "Adds", "Sum so far"], rows), rest);
}

/**
 * @param {Node} name
 * @param {string[]} cells
 */
export function row(name, cells, className = "") {
  return html("tr", { class: className }, ...[name, ...cells].map((cell) => html("td", {}, cell)));
}

/**
 * @param {string[]} headings
 * @param {Node[]} rows
 */
export function table(headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", {}, heading)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows));
}
