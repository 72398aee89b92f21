// The panel's sections for a `wb.Function` or `wb.Operator`, and the check of its backward.

import { drawPlane } from "./arrays.js";
import { fill, html, note, shapeText, title } from "./dom.js";
import { row, section, table } from "./sections.js";

/**
 * What comes before the arrays: the docstring and the ports.
 * @param {Custom} custom
 */
export function ports({ docstring, inputs, outputs }) {
  /** @param {[string, string][]} list @param {string} arrow */
  const lines = (list, arrow) =>
    list.map(([port, name]) => html("li", {}, title([port, name && ` ${arrow} ${name}`])));
  return [
    docstring && html("p", { class: "wb-docstring" }, docstring),
    inputs.length > 0 &&
      html(
        "div",
        { class: "wb-arrays wb-ports" },
        section("Inputs", html("ul", {}, ...lines(inputs, "←"))),
        section("Outputs", html("ul", {}, ...lines(outputs, "→"))),
      ),
  ];
}

/**
 * What comes after them: the saved arrays and the source.
 * @param {Custom} custom
 */
export function workings({ saved, savedCount, source, released }) {
  const arrays = saved.map(({ name, shape, plane }) =>
    html(
      "div",
      { class: "wb-saved" },
      html("p", {}, title([name, ""]), " ", html("small", {}, shapeText(shape))),
      drawPlane(plane, shape, shape.slice(2).fill(0)),
    ),
  );
  const others = savedCount - saved.length;
  return [
    section(
      "Saved for backward",
      ...arrays,
      !savedCount && note(released ? "Released from memory." : "Nothing."),
      others > 0 && note(`and ${others} more`),
    ),
    source && section("Source", html("pre", { class: "wb-source", tabindex: 0 }, source)),
  ];
}

/** The button that checks one node's backward. It keeps its result while that node is shown. */
export class GradientCheck {
  #result = html("div", { role: "status" });

  /**
   * @param {Custom} custom
   * @param {() => Promise<Check>} run
   */
  constructor({ isLoss, released }, run) {
    const button = html("button", { type: "button", class: "wb-button wb-action" });
    button.append("Check gradient");
    button.title = "Runs this op's forward and backward again, on its recorded inputs";
    button.disabled = released;
    button.addEventListener("click", async () => {
      fill(this.#result, note("Comparing backward with finite differences…"));
      try {
        fill(this.#result, ...verdict(await run(), isLoss));
        this.#result.scrollIntoView({ block: "nearest" });
      } catch (error) {
        fill(this.#result, html("p", { class: "wb-alarm" }, /** @type {Error} */ (error).message));
      }
    });
    this.element = html("section", { class: "wb-check wb-needs-kernel" }, button, this.#result);
    this.element.ariaLabel = "Gradient check";
  }
}

/**
 * @param {Check} check
 * @param {boolean} isLoss
 */
function verdict({ passed, weighted, inputs }, isLoss) {
  const failed = inputs.filter((input) => !input.passed).map((input) => input.port);
  const text = passed
    ? "✓ backward agrees with finite differences"
    : `✗ backward disagrees with finite differences for ${failed.join(", ")}`;
  return [
    html("p", { class: `wb-verdict ${passed ? "wb-agrees" : "wb-disagrees"}` }, text),
    !passed && isLoss && note("That is expected: with need_top_grad = False, backward is its own."),
    ...inputs.flatMap(compared),
    !passed &&
      weighted &&
      note("The outputs were given random gradients, so errors cannot cancel."),
  ];
}

/** @param {Check["inputs"][number]} input */
function compared({ port, tried, size, entries, shape, difference }) {
  const count = tried < size ? `${tried} of ${size} entries` : size > 1 && `all ${size} entries`;
  if (!entries || !shape) return [note(`${port} agrees${count ? ` on ${count}` : ""}`)];
  const rows = entries.map(({ index, analytic, numeric, error }, rank) => {
    const name = title([port, index.length ? `[${index.join(", ")}]` : ""]);
    return row(name, [analytic, numeric, error], rank ? "" : "wb-worst");
  });
  return [
    table(["Entry", "backward", "Numerical", "Off by"], rows),
    difference && note(`backward minus numerical, on ${count}`),
    difference && drawPlane(difference, shape, shape.slice(2).fill(0)),
  ];
}
