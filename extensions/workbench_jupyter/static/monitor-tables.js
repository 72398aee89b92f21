// The dashboard's two tables: the names, which are also the charts' legend, and the event log.

import { fill, html } from "./dom.js";
import { sizeText } from "./plot.js";

export const KINDS = /** @type {const} */ (["value", "gradient", "ratio"]);

/** @param {string[]} titles */
function head(...titles) {
  const cells = titles.map((title) => html("th", { scope: "col" }, title));
  return html("thead", {}, html("tr", {}, ...cells));
}

/**
 * @param {MonitorPoint[]} points
 * @param {number} step
 */
function nearest(points, step) {
  const distance = (/** @type {MonitorPoint} */ point) => Math.abs(point[0] - step);
  return points.reduce((best, each) => (distance(each) < distance(best) ? each : best), points[0]);
}

/** @param {number} number */
function numberText(number) {
  return number ? `${number < 0 ? "−" : ""}${sizeText(Math.log10(Math.abs(number)))}` : "0";
}

export class Names {
  #body = html("tbody");
  #head = head("Name", "Shape", "Value", "‖∇‖", "‖∇‖ / ‖w‖");
  element = html("div", { class: "wb-rows" }, html("table", {}, this.#head, this.#body));
  #listed = "";
  /** @type {MonitorLine[]} */
  #lines = [];
  #choose;

  /** @param {(name: string) => void} choose */
  constructor(choose) {
    this.#choose = choose;
  }

  /**
   * @param {MonitorLine[]} lines
   * @param {string | null} chosen
   * @param {(line: MonitorLine) => string} colourOf
   */
  show(lines, chosen, colourOf) {
    this.#lines = lines;
    // Rows that stay are not rebuilt, or a live update could swallow a click or drop the focus.
    const listed = JSON.stringify(lines.map((line) => line.name));
    if (listed !== this.#listed) {
      this.#listed = listed;
      fill(this.#body, ...lines.map((line) => this.#row(line, colourOf(line))));
    }
    this.#body.querySelectorAll("button").forEach((button, at) => {
      button.ariaPressed = `${lines[at].name === chosen}`;
    });
  }

  /**
   * @param {MonitorLine} line
   * @param {string} colour
   */
  #row({ name, op, shape, source }, colour) {
    const style = `--wb-series: ${colour}`;
    const button = html("button", { type: "button", class: "wb-name", style, "aria-label": name });
    const code = html("code", { title: name }, html("bdi", { dir: "ltr" }, name));
    button.append(code, html("small", {}, name.startsWith(`${op}@`) ? "" : op));
    const row = html(
      "tr",
      { title: source },
      html("th", { scope: "row" }, button),
      html("td", { class: "wb-dim" }, shape.join("×") || "scalar"),
      ...KINDS.map(() => html("td")),
    );
    row.addEventListener("click", () => this.#choose(name));
    return row;
  }

  /** @param {number | null} wanted Null for the newest. Returns the step that is shown. */
  readAt(wanted) {
    /** @type {number | undefined} */
    let shown;
    this.#lines.forEach((line, row) => {
      KINDS.forEach((kind, column) => {
        const point = wanted === null ? line[kind].at(-1) : nearest(line[kind], wanted);
        const cell = this.#body.rows[row].cells[column + 2];
        cell.textContent = !point ? "" : point[1] === null ? "not finite" : numberText(point[1]);
        cell.classList.toggle("wb-alarm", point?.[1] === null);
        shown ??= point?.[0];
      });
    });
    return shown;
  }
}

/** @param {MonitorEvent[]} events */
export function eventTable(events) {
  const titles = ["Step", "Name", "Op", "Phase", "Min", "Max", "Mean", "Std", "Norm", "Zeros"];
  const rows = events.map(({ step, name, op, phase, numbers, trouble }) =>
    html(
      "tr",
      { class: trouble ? "wb-broken" : "" },
      html("td", { class: "wb-dim" }, step.toLocaleString("en")),
      html("td", {}, html("code", {}, name)),
      html("td", { class: "wb-dim" }, op),
      html("td", {}, html("span", { class: `wb-phase wb-${phase}` }, phase)),
      ...numbers.map((text) => html("td", {}, text)),
      html("td", { class: "wb-alarm" }, trouble),
    ),
  );
  return html("table", {}, head(...titles, "Not finite"), html("tbody", {}, ...rows));
}
