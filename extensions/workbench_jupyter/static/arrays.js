// Draws an array: as numbers when it is small, as a heat map when large, and its statistics.

import { bytesOf } from "./bytes.js";
import { clamp, html, note } from "./dom.js";

const MAX_MAP_HEIGHT = 132;
const MIN_MAP_HEIGHT = 22;
const MAP_WIDTH = 150;
// Blue and orange stay distinct under every common kind of colour blindness. Zero is transparent,
// so it takes the theme's background.
export const NEGATIVE = [46, 134, 235];
export const POSITIVE = [236, 112, 20];
export const NOT_FINITE = [120, 120, 120, 255];

/**
 * @param {Plane} plane
 * @param {number[]} shape The whole array's.
 * @param {number[]} index The plane's place on the leading axes.
 */
export function drawPlane(plane, shape, index) {
  if (!("numbers" in plane)) return heatMap(plane, shape, index);
  const kind = plane.numbers.length === 1 ? "wb-scalar" : "wb-grid";
  const grid = html("div", { class: `wb-numbers ${kind}` });
  grid.style.gridTemplateColumns = `repeat(${plane.columns}, auto)`;
  plane.numbers.forEach((text, at) => {
    const cell = html("span", { class: /NaN|∞/.test(text) ? "wb-alarm" : "" }, text);
    const place = shape.length < 2 ? [at] : [Math.floor(at / plane.columns), at % plane.columns];
    if (shape.length) cell.title = `[${[...index, ...place].join(", ")}]`;
    grid.append(cell);
  });
  return grid;
}

/**
 * @param {HeatMap} plane
 * @param {number[]} shape
 * @param {number[]} index
 */
function heatMap(plane, shape, index) {
  const { columns, strides } = plane;
  const numbers =
    "digits" in plane
      ? Float64Array.from(plane.digits.split(" "), Number)
      : new Float64Array(bytesOf(plane.float64).buffer);
  const rows = numbers.length / columns;
  const finite = numbers.filter(Number.isFinite);
  const [low, high] = colourRange(finite);

  // Colour grows from zero or, where the numbers all have one sign, from the one nearest to it.
  const origin = clamp(0, low, high);
  const reach = Math.max(high - origin, origin - low);
  const image = new ImageData(columns, rows);
  numbers.forEach((number, at) => {
    const opacity = reach && (Math.abs(number - origin) / reach) * 255;
    const colour = [...(number < 0 ? NEGATIVE : POSITIVE), opacity];
    image.data.set(Number.isFinite(number) ? colour : NOT_FINITE, 4 * at);
  });
  const canvas = html("canvas", { width: columns, height: rows, role: "img" });
  canvas.ariaLabel = `Heat map of ${rows} by ${columns} numbers`;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  const square = (MAP_WIDTH * rows) / columns;
  canvas.style.height = `${Math.max(MIN_MAP_HEIGHT, Math.min(MAX_MAP_HEIGHT, square))}px`;

  const stops = [low < 0 && `rgb(${NEGATIVE})`, "transparent", high > 0 && `rgb(${POSITIVE})`];
  const ramp = html("span", { class: "wb-signed-ramp" });
  ramp.style.background = `linear-gradient(to right, ${stops.filter(Boolean)})`;
  const key = reach ? [brief(low), ramp, brief(high)] : [finite.length ? "All zero" : ""];
  const caption = html("figcaption", {}, ...key);
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const row = Math.floor((offsetY / canvas.clientHeight) * rows);
    const column = Math.floor((offsetX / canvas.clientWidth) * columns);
    if (row < 0 || row >= rows || column < 0 || column >= columns) return;
    const place = [row * strides[0], column * strides[1]].slice(-shape.length);
    const number = brief(numbers[row * columns + column], 4);
    caption.replaceChildren(`[${[...index, ...place].join(", ")}] = ${number}`);
  });
  canvas.addEventListener("pointerleave", () => caption.replaceChildren(...key));

  const [rowStride, columnStride] = strides;
  const skipped = [
    rowStride > 1 && `1 row in ${rowStride}`,
    columnStride > 1 && `1 ${shape.length > 1 ? "column" : "element"} in ${columnStride}`,
  ].filter(Boolean);
  return html(
    "figure",
    { class: "wb-map" },
    canvas,
    caption,
    finite.length < numbers.length && note("Grey is NaN or infinite"),
    skipped.length > 0 && note(`Shows ${skipped.join(", ")}`),
  );
}

/**
 * The numbers at the two ends of a heat map's scale, which is symmetric if it crosses zero.
 * @param {Float64Array} finite
 */
function colourRange(finite) {
  if (!finite.length) return [0, 0];
  const low = finite.reduce((a, b) => Math.min(a, b));
  const high = finite.reduce((a, b) => Math.max(a, b));
  if (low === high) return [Math.min(low, 0), Math.max(high, 0)];
  const largest = Math.max(-low, high);
  return low < 0 && high > 0 ? [-largest, largest] : [low, high];
}

/** @param {number} number */
function brief(number, digits = 2) {
  const size = Math.abs(number);
  const plain = size === 0 || (size >= 1e-3 && size < 1e4) || !Number.isFinite(size);
  const text = plain ? `${Number(number.toPrecision(digits))}` : number.toExponential(digits - 1);
  return text.replace("Infinity", "∞").replace("e+", "e").replaceAll("-", "−");
}

/** @param {Statistics} statistics */
export function drawStatistics({ rows, histogram }) {
  const tallest = Math.max(...histogram);
  const bars = histogram.map((count) => {
    const bar = html("span", { title: `${count}` });
    bar.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : "0";
    return bar;
  });
  const label = `Histogram from ${rows.min} to ${rows.max}`;
  const list = Object.entries(rows).flatMap(([name, text]) => {
    const alarming = ["NaN", "infinite"].includes(name) && text !== "0";
    return [html("dt", {}, name), html("dd", { class: alarming ? "wb-alarm" : "" }, text)];
  });
  return html(
    "div",
    { class: "wb-statistics" },
    bars.length > 0 &&
      html("div", { class: "wb-histogram", role: "img", "aria-label": label }, ...bars),
    html("dl", {}, ...list),
  );
}
