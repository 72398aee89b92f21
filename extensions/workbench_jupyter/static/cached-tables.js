// The Cache and Code tabs.

import { counted, prose } from "./cached-parts.js";
import { html, note } from "./dom.js";
import { section } from "./sections.js";

/**
 * @param {CacheReport} report
 * @param {(entry: number) => void} choose
 */
export function cacheTab({ hits, misses, entries, reasons, reasonCount, comparisons }, choose) {
  const figures = /** @type {const} */ ([
    ["Hits", hits, "calls that ran a plan"],
    ["Misses", misses, "calls that ran your Python code"],
    ["Entries", entries.length, "traced versions kept"],
  ]).map(([name, count, meaning]) =>
    html(
      "div",
      { class: "wb-figure", "aria-label": name },
      html("span", {}, name),
      html("b", {}, count.toLocaleString("en")),
      note(meaning),
    ),
  );

  const entryRows = entries.map((entry, index) => {
    const radio = html("input", { type: "radio", "aria-label": `Show entry ${index + 1}` });
    radio.checked = entry.shown;
    radio.addEventListener("change", () => choose(entry.id));
    const chips = entry.arguments.map((text) => html("span", {}, text));
    const facts = html("span", { class: "wb-facts" }, ...chips, !chips.length && "no arguments");
    const stale =
      entry.stale && html("p", { class: "wb-note" }, "Out of date: ", ...prose(entry.stale));
    return [
      html("label", {}, radio, html("span", {}, facts, stale)),
      entry.ops,
      entry.guards,
      entry.hits,
    ];
  });
  const items = reasons.map((reason) => html("li", {}, ...prose(reason))).reverse();
  const older = reasonCount - reasons.length;
  const costRows = comparisons.map(({ path, size, microseconds }) => [
    html("code", {}, path),
    size,
    `${microseconds.toLocaleString("en", { maximumSignificantDigits: 2 })} µs`,
  ]);

  return [
    html("div", { class: "wb-figures" }, ...figures),
    section(
      "Why it missed, newest first",
      items.length
        ? html("ol", { reversed: "", start: reasonCount }, ...items)
        : note("Nothing has caused a second trace."),
      older > 0 && note(`cache_info().reasons has ${counted(older, "older reason")}.`),
    ),
    entries.length > 0 &&
      section("Entries", table(["Show the one traced for", "Ops", "Guards", "Hits"], entryRows)),
    entries.length > 0 &&
      section(
        "Content comparisons",
        costRows.length > 0 && table(["Compared at every call", "Size", "Time"], costRows),
        note(
          costRows.length
            ? "The function reads these from outside. Pass one as an argument to save its time."
            : "The entry shown compares no arrays by content.",
        ),
      ),
  ];
}

/**
 * @param {PlanData["code"]} code
 * @param {(node: number) => void} find
 */
export function codeTab({ lines, leftOut }, find) {
  const rows = lines.map(({ text, node, meaning }, index) => {
    const link = html("button", { type: "button", class: "wb-text-button" }, meaning);
    link.addEventListener("click", () => node !== null && find(node));
    const cells = [`${index + 1}`, text, node !== null && link];
    return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
  });
  return [
    note("What a hit runs. Each v is a value, b a planned buffer, and k a function or constant."),
    html("table", { class: "wb-code", "aria-label": "Generated source" }, ...rows),
    leftOut > 0 && note(`And ${counted(leftOut, "more line")}, which are not shown.`),
  ];
}

/**
 * @param {string[]} headings
 * @param {(Node | string | number)[][]} rows
 */
function table(headings, rows) {
  const cell = (/** @type {Node | string | number} */ content) =>
    html("td", {}, typeof content === "number" ? content.toLocaleString("en") : content);
  return html(
    "table",
    { class: "wb-table" },
    html("tr", {}, ...headings.map((heading) => html("th", {}, heading))),
    ...rows.map((row) => html("tr", {}, ...row.map(cell))),
  );
}
