// The graph view: it holds what the user has chosen, and keeps the parts in step with that.

import { TAPE_COMMANDS, button, listenForKeys } from "./controls.js";
import { clamp, fill, html } from "./dom.js";
import { exportSvg } from "./export.js";
import { Footer } from "./footer.js";
import { Kernel } from "./kernel.js";
import { Lookahead } from "./lookahead.js";
import { Loops } from "./loops.js";
import { Panel } from "./panel.js";
import { Player } from "./player.js";
import { Remarks } from "./remarks.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";
import { NOT_WALKING } from "./walk.js";
import { WhatIf } from "./whatif.js";

// The least heights are those that the panel needs.
const SCALARS_HEIGHT = 380;
const ARRAYS_HEIGHT = 510;
const MAX_HEIGHT = 580;
const LOOP_HEIGHT = 470; // Fixed, or the scrubber would move under the pointer.
const PAN_STEP = 80;
const ZOOM_STEP = 1.25;
const REVIEW_MS = 350; // The pause after new numbers before they are diagnosed.
const FOLLOWERS = ["details", "norms", "heat", "shares", "truncation"];

export class GraphView {
  /** @type {Scene} */
  #scene;
  /** @type {number | null} The user's choice. Until they make one, the head is shown. */
  #chosen = null;
  /** @type {Colouring | null} Until the user chooses, gradients are coloured once there are any. */
  #chosenColour = null;
  /** @type {number | null} The call that is being opened or closed. */
  #toggling = null;
  #match = 0;
  #pointed = 0;
  #reviewTimer = 0;
  /** The model's scene, as last seen. What is drawn may be ahead of it. */
  #received = "";
  /** The scene's text and the position, as they were last drawn. */
  #drawn = { scene: "", position: NOT_WALKING };
  /** @type {(number | null)[]} What was selected outside each cached call that is open. */
  #chosenOutside = [];
  #trail = html("nav", { class: "wb-trail", "aria-label": "Open cached calls" });
  #notices = html("div", { class: "wb-notices", role: "status" });

  /**
   * @param {Model} model
   * @param {AbortSignal} removed
   */
  constructor(model, removed) {
    const actions = this.#actions();
    this.#scene = JSON.parse(model.get("scene"));
    this.kernel = new Kernel(model);
    this.player = new Player(model, this.kernel, () => this.#paint());
    this.lookahead = new Lookahead(this.kernel);
    this.remarks = new Remarks({
      goTo: (number, step) => this.#ask("remark", { number, step }),
      diagnose: () => this.#review(true),
    });
    this.whatIf = new WhatIf({
      change: (entries) => this.#change(entries),
      restore: () => this.#ask("restore", {}),
    });
    this.panel = new Panel(this.kernel, {
      open: (node) => this.#open(node),
      stepHere: actions.stepHere,
      remarksOn: (node) => this.remarks.sectionsFor(node),
    });
    this.loops = new Loops(
      this.kernel,
      {
        ask: (ask, parameters) => this.#ask(ask, parameters),
        preview: (loop, number) => {
          // The backward pass is sent for one picture at a time, so then the kernel must be asked.
          const text = !this.#walk && this.lookahead.sceneAt(loop, number);
          if (text) this.#update(text);
          return Boolean(text);
        },
        rest: (...where) => {
          this.#update(this.#received);
          if (!this.#walk) this.lookahead.fetch(...where);
        },
      },
      removed,
    );
    this.footer = new Footer(
      (position) => this.player.seek(position),
      () => this.#paint(),
    );
    this.toolbar = new Toolbar(actions, {
      search: (direction) => this.#search(direction),
      colourBy: (role) => this.#colour(role),
      chooseStep: (step) => this.#ask("step", { step }),
    });
    this.stage = new Stage(
      {
        select: (node) => this.#select(node),
        toggle: (call) => this.#toggle(call),
        open: (node) => this.#open(node),
      },
      removed,
    );
    const copy = html(
      "div",
      { class: "wb-copy" },
      html("b", {}, "Changed copy"),
      html("span", {}, " · your variables are untouched"),
    );
    this.stage.element.append(this.remarks.element, copy);
    this.element = html(
      "div",
      { class: model.get("docked") ? "wb wb-docked" : "wb", role: "group" },
      this.toolbar.element,
      this.#trail,
      this.#notices,
      html("div", { class: "wb-main" }, this.stage.element, this.panel.element),
      this.whatIf.element,
      this.loops.element,
      this.footer.element,
    );
    this.element.ariaLabel = "Recorded graph";
    listenForKeys(this.element, actions, removed);
    removed.addEventListener("abort", () => {
      this.player.pause();
      clearTimeout(this.#reviewTimer);
    });
    // These often change in one message, and are then all in place by the first event.
    for (const name of ["scene", "walk", "position"]) {
      model.on(`change:${name}`, () => this.#receive(model));
    }
    this.#receive(model);
    this.#reviewSoon();
  }

  /** @param {Model} model */
  #receive(model) {
    const text = model.get("scene");
    const isNew = text !== this.#received;
    this.#received = text;
    if (isNew) this.lookahead.keep(text);
    this.#update(isNew && !this.loops.isPast(JSON.parse(text)) ? text : this.#drawn.scene);
  }

  /** @param {string} scene As text. */
  #update(scene) {
    const [before, walk] = [this.#drawn, this.player.walk];
    this.player.load();
    const { position } = this.player;
    const now = (this.#drawn = { scene, position });
    const [redrawn, moved] = [now.scene !== before.scene, position !== before.position];
    if (!redrawn && !moved && walk === this.player.walk) return;
    if (redrawn) this.#showScene(JSON.parse(now.scene));
    if (moved && this.#walk) {
      this.#chosen = this.#walk.stepBefore(position)?.node ?? this.#scene.head;
      this.stage.reveal(this.#chosen);
    }
    const [count, node] = this.#scene.pointer;
    if (count > this.#pointed) {
      [this.#pointed, this.#chosen] = [count, node];
      this.stage.reveal(node);
    }
    this.#paint();
    if (redrawn || moved || this.#walk) this.#showSelection();
  }

  /** @returns {import("./controls.js").Actions} */
  #actions() {
    return {
      step: () => this.player.move(1),
      undo: () => this.player.position > 0 && this.player.move(-1),
      stepIteration: () => this.loops.active && this.player.moveByIteration(1),
      undoIteration: () =>
        this.loops.active && this.player.position > 0 && this.player.moveByIteration(-1),
      stepHere: () => {
        this.player.pause();
        this.#ask("move", { node: this.#selected });
      },
      stepToNonFinite: () => this.remarks.stepToFirstNonFinite(),
      nextFinding: () => this.remarks.goToNext(this.#selected ?? NaN),
      earlier: () => this.loops.scrub(-1),
      later: () => this.loops.scrub(1),
      leave: () =>
        this.#scene.trail.length && this.#ask("leave", { depth: this.#scene.trail.length - 1 }),
      play: () => this.player.playOrPause(),
      reset: () => this.player.seek(0),
      finish: () => this.player.seek(Infinity),
      previous: () => this.#selectNeighbour(-1),
      next: () => this.#selectNeighbour(1),
      toggle: () => {
        const card = this.stage.graph?.cardOf(this.#selected);
        const call = card?.call ?? card?.frames.at(-1);
        if (card?.kind === "cached") this.#open(card.node);
        else if (call !== undefined) this.#toggle(call);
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
    return this.#chosen ?? this.loops.active?.loop.state ?? this.#scene.head;
  }

  /** The walk, once the user has started it. */
  get #walk() {
    return this.player.position === NOT_WALKING ? null : this.player.walk;
  }

  /** @returns {Colouring} */
  get #colourBy() {
    const gradients = Object.keys(this.#scene.picture?.readings.gradient ?? {});
    return this.#chosenColour ?? (this.#walk || gradients.length ? "gradient" : "value");
  }

  get #costs() {
    return this.#scene.picture?.costs?.[this.footer.measure];
  }

  get #scale() {
    if (this.#colourBy === "cost") return this.#costs?.scale ?? null;
    const recorded = this.#scene.picture?.scales[this.#colourBy];
    return recorded ?? (this.#colourBy === "gradient" ? this.#walk?.scale : null) ?? null;
  }

  /** @param {Scene} scene */
  #showScene(scene) {
    const depth = this.#scene.trail.length;
    this.kernel.forget();
    if (scene.revision !== this.#scene.revision) this.#reviewSoon();
    this.#scene = scene;
    this.element.classList.toggle("wb-changed", scene.changed);
    this.whatIf.show(scene);
    const cards = scene.picture?.cards ?? [];
    const least = cards.some((card) => card.outline.shape.length) ? ARRAYS_HEIGHT : SCALARS_HEIGHT;
    const fitted = clamp(scene.picture?.height ?? 0, least, MAX_HEIGHT);
    const height = scene.picture?.loops.length ? LOOP_HEIGHT : fitted;
    this.element.style.setProperty("--wb-height", `${height}px`);
    this.element.classList.toggle("wb-empty", !cards.length);
    this.#notify();
    this.toolbar.showScene(scene);
    this.loops.show(scene);
    this.#showTrail(scene.trail);
    const call = this.#toggling ?? NaN;
    const toggled = cards.findLast((card) => card.call === call || card.frames.includes(call));
    this.#toggling = null;
    if (scene.trail.length > depth) this.#chosenOutside[depth] = this.#chosen;
    const stayed = scene.trail.length === depth;
    const back = scene.trail.length < depth ? this.#chosenOutside[scene.trail.length] : null;
    this.#chosen = stayed ? this.#successor(cards) : this.#drawnIn(cards, back);
    const loop = toggled || this.#chosen !== null ? undefined : this.loops.active?.loop;
    this.stage.show(scene.picture, [toggled?.node ?? null, this.#selected, scene.head], loop);
    if (toggled || !stayed) this.stage.camera.goHome();
    this.remarks.show(this.stage.graph);
    this.#markMatches();
  }

  /**
   * Puts a replay's numbers on the cards that are there. The review then brings a whole scene.
   * @param {import("./whatif.js").Entry[]} entries
   */
  async #change(entries) {
    clearTimeout(this.#reviewTimer);
    const answer = this.kernel.askWith("change", { entries }, FOLLOWERS);
    const { revision, readings, scales } = await answer.finally(() => this.#reviewSoon());
    const { picture } = this.#scene;
    if (!picture || revision <= this.#scene.revision) return;
    Object.assign(this.#scene, { revision, changed: true });
    Object.assign(picture, { readings, scales, remarks: [], costs: null });
    picture.loops.forEach((loop) => (loop.context = NaN)); // No scene at hand has these numbers.
    this.element.classList.add("wb-changed");
    this.remarks.show(this.stage.graph);
    this.loops.follow(revision);
    this.#paint();
    this.#showSelection();
  }

  #reviewSoon() {
    clearTimeout(this.#reviewTimer);
    this.#reviewTimer = setTimeout(() => this.#review(false), REVIEW_MS);
  }

  /** @param {boolean} insist Diagnose the tape however large it is. */
  async #review(insist) {
    const answer = await this.#ask("review", { insist, costs: this.#colourBy === "cost" });
    if (answer?.undiagnosed) this.remarks.offer();
    if (!answer && this.#colourBy === "cost") this.#colour("value");
    if (insist && !answer) this.remarks.offer();
    else if (insist) this.remarks.close();
  }

  /**
   * @param {Card[]} cards
   * @param {number | null} node
   */
  #drawnIn(cards, node) {
    return cards.some((card) => card.node === node || card.nodes.includes(node ?? NaN))
      ? node
      : null;
  }

  /**
   * The chosen node in a new scene. In another iteration or training step, that is the same code's.
   * @param {Card[]} cards
   */
  #successor(cards) {
    const { graph } = this.stage;
    const before = graph?.cardOf(this.#chosen);
    if (!graph || !before || before.node !== this.#chosen)
      return this.#drawnIn(cards, this.#chosen);
    /** @param {Card} card */
    const origin = ({ kind, op, heading, outline }) =>
      JSON.stringify([kind, op, heading[0], outline.source]);
    const wanted = origin(before);
    const [earlier, alike] = [graph.cards, cards].map((all) =>
      all.filter((card) => origin(card) === wanted),
    );
    return (
      alike[earlier.indexOf(before)]?.node ??
      this.#drawnIn(cards, this.#chosen) ??
      alike.at(-1)?.node ??
      null
    );
  }

  /** @param {string[]} titles Of the cached calls that are open, outermost first. */
  #showTrail(titles) {
    this.#trail.hidden = !titles.length;
    const crumbs = ["Tape", ...titles].flatMap((text, depth) => {
      if (depth === titles.length)
        return [html("code", {}, text), html("small", {}, "cached call, replayed")];
      const crumb = button({ label: text, keys: [] }, () => this.#ask("leave", { depth }));
      return [crumb, html("span", {}, "›")];
    });
    fill(this.#trail, button(TAPE_COMMANDS.leave, this.#actions().leave), ...crumbs);
  }

  /** @param {number} node */
  #open(node) {
    this.#chosen = node;
    this.stage.viewport.focus({ preventScroll: true });
    this.#ask("open", { node });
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
    return this.kernel.ask(ask, parameters).catch((error) => this.#notify(error.message));
  }

  #paint() {
    const { position, playing, done, message } = this.player;
    const colourBy = this.#colourBy;
    this.element.dataset.colour = colourBy;
    this.stage.graph?.paint(colourBy, this.#scale, this.#walk, position, this.#costs);
    this.toolbar.update({ colourBy, playing, canUndo: position > 0, canStep: !done });
    if (colourBy === "cost") this.footer.showCostLegend(this.#costs);
    else this.footer.showLegend(colourBy, this.#scale);
    const count = this.#scene.nodeCount;
    const size = `${count.toLocaleString("en")} ${count === 1 ? "node" : "nodes"}`;
    const summed = colourBy === "cost" && this.loops.active;
    const hint = summed ? "costs are summed over iterations" : "click one to inspect it";
    this.footer.showProgress(this.#walk, position, message || `${size} · ${hint}`);
  }

  /** @param {Colouring} role */
  #colour(role) {
    this.#chosenColour = role;
    if (role === "cost") this.#review(false);
    this.#paint();
  }

  /** @param {number} node */
  #select(node) {
    this.#chosen = node;
    const loop = this.stage.graph?.cardOf(node)?.loops.at(-1);
    if (loop !== undefined) this.loops.choose(loop);
    this.#showSelection();
  }

  #showSelection() {
    const node = this.#selected;
    const home = this.stage.graph?.cardOf(node);
    this.stage.graph?.mark(
      "wb-selected",
      (card) => card === home || (card.node === node && card.kind !== "carried"),
    );
    this.whatIf.select(node);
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
    exportSvg(
      this.stage.graph,
      tint,
      !this.#scale ? "" : this.#colourBy === "cost" ? this.footer.costText : legend,
    );
  }
}
