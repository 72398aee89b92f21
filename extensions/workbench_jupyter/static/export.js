// Saves the picture, as it now stands, as an SVG file.

import { find, html } from "./dom.js";

/** @import { Graph } from "./graph.js" */

/**
 * The drawing carries its own light colours, so the file needs nothing from this page.
 * @param {Graph} graph
 * @param {string} tint The colour of the scale in use.
 * @param {string} legend What that colour means.
 */
export function exportSvg(graph, tint, legend) {
  const file = new DOMParser().parseFromString(graph.picture.svg, "image/svg+xml");
  const world = /** @type {Element} */ (graph.world.cloneNode(true));
  world.removeAttribute("transform");
  world.querySelectorAll(".wb-tint").forEach((each) => each.setAttribute("fill", tint));
  find(file, ".wb-world").replaceWith(world);
  find(file, ".wb-footnotes text").textContent = legend;

  const text = new XMLSerializer().serializeToString(file);
  const address = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  html("a", { href: address, download: "graph.svg" }).click();
  URL.revokeObjectURL(address);
}
