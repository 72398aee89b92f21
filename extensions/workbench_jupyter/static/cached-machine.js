// The Machine code tab: each fused region and product, with its time and its generated code.

import { counted } from "./cached-parts.js";
import { html, note } from "./dom.js";

/**
 * @param {MachineReport} report
 * @param {(node: number) => void} find
 */
export function machineTab({ pieces, language, seconds, notices }, find) {
  const slowest = Math.max(...pieces.map((piece) => piece.seconds ?? 0));
  return [
    ...notices.map((text) => note(text)),
    seconds > 0 &&
      note(
        `One call spends ${duration(seconds)} in the rows that have a time, as measured on its ` +
          "first inputs. " +
          `Open a row for its ${language} code.`,
      ),
    ...pieces.map((piece) => pieceRow(piece, language, slowest, find)),
  ];
}

/**
 * @param {MachinePiece} piece
 * @param {string} language
 * @param {number} slowest
 * @param {(node: number) => void} find
 */
function pieceRow(piece, language, slowest, find) {
  const { kind, detail, ops, moreOps, sources, code, seconds, runs } = piece;
  const names = [...new Set(ops.map((op) => op.name))].join(", ") + (moreOps ? ", …" : "");
  const width = `width: ${(100 * (seconds ?? 0)) / (slowest || 1)}%`;
  const links = ops.map(({ name, node }) => {
    if (node === null) return html("span", {}, name);
    const link = html("button", { type: "button", class: "wb-text-button" }, name);
    link.addEventListener("click", () => find(node));
    return link;
  });
  const repeats = runs === 1 ? "" : ` · ${counted(runs, "time")}`;
  return html(
    "details",
    { class: `wb-piece wb-piece-${kind.toLowerCase()}` },
    html(
      "summary",
      {},
      html("b", {}, kind),
      html("span", {}, detail + repeats),
      html("code", {}, names || "part of a reduction"),
      html("div", { class: "wb-meter" }, html("i", { style: width })),
      html("span", {}, seconds === null ? "" : duration(seconds)),
    ),
    html("p", {}, ...links, moreOps > 0 && `and ${moreOps} more`, note(sources.join("; "))),
    code && html("pre", { tabindex: 0, "aria-label": `${language} code` }, code),
  );
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1e-7) return "< 0.1 µs";
  const [amount, unit] = seconds < 1e-3 ? [seconds * 1e6, "µs"] : [seconds * 1e3, "ms"];
  return `${amount.toLocaleString("en", { maximumSignificantDigits: 2 })} ${unit}`;
}
