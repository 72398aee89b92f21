// The graph view: it holds what the user has chosen, and keeps the parts in step with that.

import { listenForKeys } from "./controls.js";
import { clamp, fill, html } from "./dom.js";
import { exportSvg } from "./export.js";
import { Footer } from "./footer.js";
import { Kernel } from "./kernel.js";
import { Panel } from "./panel.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";
import { NOT_WALKING } from "./walk.js";

// The least heights are those that the panel needs.
const SCALARS_HEIGHT = 380;
const ARRAYS_HEIGHT = 510;
const MAX_HEIGHT = 580;
const PAN_STEP = 80;
const ZOOM_STEP = 1.25;

export class GraphView {
  /** @type {Scene} */
  #scene;
  /** @type {number | null} The user's choice. Until they make one, the head is shown. */
  #chosen = null;
  /** @type {Role | null} Until the user chooses, gradients are coloured once there are any. */
  #chosenColour = null;
  /** @type {number | null} The call that is being opened or closed. */
  #toggling = null;
  #match = 0;
  #notices = html("div", { class: "wb-notices", role: "status" });

  /**
   * @param {Model} model
   * @param {AbortSignal} removed
   */
  constructor(model, removed) {
    const actions = this.#actions();
    this.#scene = JSON.parse(model.get("scene"));
    this.kernel = new Kernel(model);
    this.player = new Player(model, this.kernel, (moved) => this.#onPlayer(moved));
    this.panel = new Panel(this.kernel);
    this.footer = new Footer((position) => this.player.seek(position));
    this.toolbar = new Toolbar(actions, {
      search: (direction) => this.#search(direction),
      colourBy: (role) => this.#colour(role),
      chooseStep: (step) => this.#ask("step", { step }),
    });
    this.stage = new Stage(
      { select: (node) => this.#select(node), toggle: (call) => this.#toggle(call) },
      removed,
    );
    this.element = html(
      "div",
      { class: model.get("docked") ? "wb wb-docked" : "wb", role: "group" },
      this.toolbar.element,
      this.#notices,
      html("div", { class: "wb-main" }, this.stage.element, this.panel.element),
      this.footer.element,
    );
    this.element.ariaLabel = "Recorded graph";
    listenForKeys(this.element, actions, removed);
    removed.addEventListener("abort", () => this.player.pause());
    model.on("change:scene", () => this.#showScene(JSON.parse(model.get("scene"))));
    this.#showScene(this.#scene);
  }

  /** @returns {import("./controls.js").Actions} */
  #actions() {
    return {
      step: () => this.player.move(1),
      undo: () => this.player.position > 0 && this.player.move(-1),
      play: () => this.player.playOrPause(),
      reset: () => this.player.seek(0),
      finish: () => this.player.seek(Infinity),
      previous: () => this.#selectNeighbour(-1),
      next: () => this.#selectNeighbour(1),
      toggle: () => {
        const card = this.stage.graph?.cardOf(this.#selected);
        const call = card?.call ?? card?.frames.at(-1);
        if (call !== undefined) this.#toggle(call);
      },
      search: () => this.toolbar.search.select(),
      colour: () => this.#colour(this.#colourBy === "value" ? "gradient" : "value"),
      fit: () => this.stage.camera.fit(),
      zoomIn: () => this.stage.camera.zoom(ZOOM_STEP),
      zoomOut: () => this.stage.camera.zoom(1 / ZOOM_STEP),
      panLeft: () => this.stage.camera.pan(PAN_STEP, 0),
      panRight: () => this.stage.camera.pan(-PAN_STEP, 0),
      panUp: () => this.stage.camera.pan(0, PAN_STEP),
      panDown: () => this.stage.camera.pan(0, -PAN_STEP),
      save: () => this.#export(),
    };
  }

  get #selected() {
    return this.#chosen ?? this.#scene.head;
  }

  /** The walk, once the user has started it. */
  get #walk() {
    return this.player.position === NOT_WALKING ? null : this.player.walk;
  }

  /** @returns {Role} */
  get #colourBy() {
    const gradients = Object.keys(this.#scene.picture?.readings.gradient ?? {});
    return this.#chosenColour ?? (this.#walk || gradients.length ? "gradient" : "value");
  }

  get #scale() {
    const recorded = this.#scene.picture?.scales[this.#colourBy];
    return recorded ?? (this.#colourBy === "gradient" ? this.#walk?.scale : null) ?? null;
  }

  /** @param {Scene} scene */
  #showScene(scene) {
    this.#scene = scene;
    const cards = scene.picture?.cards ?? [];
    const least = cards.some((card) => card.outline.shape.length) ? ARRAYS_HEIGHT : SCALARS_HEIGHT;
    const height = clamp(scene.picture?.height ?? 0, least, MAX_HEIGHT);
    this.element.style.setProperty("--wb-height", `${height}px`);
    this.element.classList.toggle("wb-empty", !cards.length);
    this.#notify();
    this.toolbar.showTrainingStep(scene);
    const call = this.#toggling ?? NaN;
    const toggled = cards.findLast((card) => card.call === call || card.frames.includes(call));
    this.#toggling = null;
    this.#chosen = this.#successor(cards);
    this.stage.show(scene.picture, [toggled?.node ?? null, this.#chosen, scene.head]);
    if (toggled) this.stage.camera.goHome();
    this.#markMatches();
    this.#paint();
    this.#showSelection();
  }

  /**
   * The chosen node in a new scene. In another training step, that is the same code's.
   * @param {Card[]} cards
   */
  #successor(cards) {
    const chosen = this.#chosen ?? NaN;
    if (cards.some((card) => card.node === chosen || card.nodes.includes(chosen))) return chosen;
    const before = this.stage.graph?.cardOf(chosen);
    if (!before) return null;
    /** @param {Card} card */
    const origin = ({ heading, outline }) => JSON.stringify([heading, outline.source]);
    const wanted = origin(before);
    const rank = this.stage.graph?.cards.filter((card) => origin(card) === wanted).indexOf(before);
    return cards.filter((card) => origin(card) === wanted)[rank ?? 0]?.node ?? null;
  }

  /** @param {string[]} errors Shown after the scene's own notices. */
  #notify(...errors) {
    const texts = [...this.#scene.notices, ...errors];
    fill(this.#notices, ...texts.map((text) => html("p", {}, text)));
  }

  /**
   * @param {string} ask
   * @param {object} parameters
   */
  #ask(ask, parameters) {
    this.kernel.ask(ask, parameters).catch((error) => this.#notify(error.message));
  }

  /** @param {boolean} moved */
  #onPlayer(moved) {
    this.#paint();
    if (!moved) return;
    if (this.#walk) {
      this.#chosen = this.#walk.stepBefore(this.player.position)?.node ?? null;
      this.stage.reveal(this.#selected);
    }
    this.#showSelection();
  }

  #paint() {
    const { position, playing, done, message } = this.player;
    const colourBy = this.#colourBy;
    this.element.dataset.colour = colourBy;
    this.stage.graph?.paint(colourBy, this.#scale, this.#walk, position);
    this.toolbar.update({ colourBy, playing, canUndo: position > 0, canStep: !done });
    this.footer.showLegend(colourBy, this.#scale);
    const count = this.#scene.nodeCount;
    const size = `${count.toLocaleString("en")} ${count === 1 ? "node" : "nodes"}`;
    this.footer.showProgress(this.#walk, position, message || `${size} · click one to inspect it`);
  }

  /** @param {Role} role */
  #colour(role) {
    this.#chosenColour = role;
    this.#paint();
  }

  /** @param {number} node */
  #select(node) {
    this.#chosen = node;
    this.#showSelection();
  }

  #showSelection() {
    const node = this.#selected;
    const home = this.stage.graph?.cardOf(node);
    this.stage.graph?.mark("wb-selected", (card) => card === home || card.node === node);
    const outline = home?.node === node ? home.outline : undefined;
    const { position } = this.player;
    this.panel.show(node === null ? null : { node, outline, walk: this.#walk, position });
  }

  /** @param {number} direction */
  #selectNeighbour(direction) {
    const graph = this.stage.graph;
    const nodes = [...new Set(graph?.cards.map((card) => card.node))];
    const index = nodes.indexOf(graph?.cardOf(this.#selected)?.node ?? NaN);
    const node = nodes[index + direction];
    if (node === undefined) return;
    this.#select(node);
    this.stage.reveal(node);
  }

  /** @param {number} call */
  #toggle(call) {
    this.#toggling = call;
    this.#ask("toggle", { call });
  }

  /** Dims the cards that the search does not find, and returns the nodes that it does. */
  #markMatches() {
    const query = this.toolbar.search.value.trim().toLowerCase();
    this.stage.graph?.mark("wb-dimmed", (card) => !card.words.includes(query));
    const found = this.stage.graph?.cards.filter((card) => query && card.words.includes(query));
    // Someone who types "h" most likely wants the node of that name, not every tanh.
    const named = found?.filter((card) => card.heading[0].toLowerCase() === query);
    return [...new Set([...(named ?? []), ...(found ?? [])].map((card) => card.node))];
  }

  /** @param {number} direction 0 starts a new search. */
  #search(direction) {
    const nodes = this.#markMatches();
    this.#match = direction && (this.#match + direction + nodes.length) % (nodes.length || 1);
    const place = nodes.length ? `${this.#match + 1}/${nodes.length}` : "none";
    this.toolbar.matches.textContent = this.toolbar.search.value.trim() && place;
    if (!nodes.length) return;
    this.#select(nodes[this.#match]);
    this.stage.reveal(nodes[this.#match]);
  }

  #export() {
    if (!this.stage.graph) return;
    const tint = getComputedStyle(this.element).getPropertyValue("--wb-tint");
    const [low, high] = this.#scale ?? [];
    const legend = `Colour: ${this.#colourBy} size, on a log scale from 1e${low} to 1e${high}`;
    exportSvg(this.stage.graph, tint, this.#scale ? legend : "");
  }
}
