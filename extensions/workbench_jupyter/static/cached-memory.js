// The Memory tab: peak bytes before and after planning, and when each value is live.

import { counted } from "./cached-parts.js";
import { html, note } from "./dom.js";
import { section } from "./sections.js";

const PEAKS = [
  ["As traced", "every value kept"],
  ["After the rewrites", "every value kept"],
  ["As planned", "buffers reused, the rest freed"],
];

/**
 * @param {MemoryChart} chart
 * @param {(node: number) => void} find Shows the op that makes a value.
 */
export function memoryTab(chart, find) {
  const most = Math.max(1, ...chart.peaks.map((peak) => peak.bytes));
  const figures = chart.peaks.map(({ bytes, text }, index) =>
    html(
      "div",
      { class: index === 2 ? "wb-figure wb-planned" : "wb-figure", "aria-label": PEAKS[index][0] },
      html("span", {}, PEAKS[index][0]),
      html("b", {}, text),
      html("div", { class: "wb-meter" }, html("i", { style: `width: ${percent(bytes, most)}` })),
      note(PEAKS[index][1]),
    ),
  );
  /** @type {(name: string, rows: MemoryRow[]) => false | HTMLElement} */
  const lifetimes = (name, rows) =>
    rows.length > 0 && section(name, ...rows.map((row) => lifetimeRow(row, chart.opCount, find)));
  const missing = chart.rowCount - chart.buffers.length - chart.others.length;
  return [
    section("Peak memory of one call", html("div", { class: "wb-figures" }, ...figures)),
    chart.countsSteps &&
      note("Only the planned figure counts the values inside loops, and the steps that they keep."),
    chart.rowCount > 0 && section("Bytes held, op by op", ...curves(chart)),
    missing > 0 &&
      note(
        `Below are the largest rows and an even sample of the rest, which leaves out ` +
          `${counted(missing, "row")}. The figures above count them all.`,
      ),
    lifetimes("Planned buffers, reused within and between calls", chart.buffers),
    lifetimes("Allocated at each call", chart.others),
    note(
      "A bar runs from the op that makes a value to the last op that reads it. Inputs, constants, " +
        "views, values that stay in registers, and those whose size depends on the data are not " +
        "counted.",
    ),
  ];
}

/** @param {MemoryChart} chart */
function curves({ kept, planned, peaks, opCount }) {
  const top = peaks[1].bytes > peaks[2].bytes ? peaks[1] : peaks[2];
  /** @type {(sizes: number[], kind: string) => HTMLElement} */
  const area = (sizes, kind) => {
    const corners = sizes.flatMap((size, at) =>
      [at, at + 1].map(
        (x) => `${percent(x, sizes.length)} ${percent(top.bytes - size, top.bytes)}`,
      ),
    );
    return html("i", { class: kind, style: `clip-path: polygon(0 100%, ${corners}, 100% 100%)` });
  };
  const keys = html(
    "span",
    { class: "wb-legend" },
    html("span", { class: "wb-swatch wb-kept" }, "every value kept"),
    html("span", { class: "wb-swatch wb-planned" }, "as planned"),
  );
  const plot = [area(kept, "wb-kept"), area(planned, "wb-planned"), keys];
  const axis = ["first op", `${counted(opCount, "op")}, in the order they run`, "return"];
  return [
    chartRow([html("span"), top.text], html("div", { class: "wb-curves" }, ...plot)),
    chartRow(
      [],
      html("div", { class: "wb-op-axis" }, ...axis.map((text) => html("span", {}, text))),
    ),
  ];
}

/**
 * @param {MemoryRow} row
 * @param {number} opCount
 * @param {(node: number) => void} find
 */
function lifetimeRow({ label, size, bars }, opCount, find) {
  const slots = opCount + 1;
  const buttons = bars.map(({ node, name, size, phase, span: [first, last] }, index) => {
    // From the middle of one op to the middle of another, as an op may write over its operand.
    const place = `left: ${percent(first + 0.5, slots)}; width: ${percent(last - first, slots)}`;
    const until = last === opCount ? "the return" : `op ${last + 1}`;
    const title = `${name}, ${size}, live from op ${first + 1} to ${until}`;
    const attributes = { class: `wb-bar wb-${phase}`, style: place, title, "aria-label": title };
    const bar = html("button", { type: "button", tabindex: index ? -1 : 0, ...attributes });
    bar.append(html("span", {}, name));
    bar.addEventListener("click", () => find(node));
    return bar;
  });
  return chartRow([html("code", {}, label), size], html("div", { class: "wb-track" }, ...buttons));
}

/**
 * @param {import("./dom.js").Child[]} label
 * @param {HTMLElement} content
 */
function chartRow(label, content) {
  return html("div", { class: "wb-chart-row" }, html("span", {}, ...label), content);
}

/**
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
  return `${((100 * part) / whole).toFixed(3)}%`;
}
