// The view of a cached op or a graph: it holds what the user has chosen, and joins the tabs.

import { Graphs } from "./cached-graphs.js";
import { History } from "./cached-history.js";
import { machineTab } from "./cached-machine.js";
import { memoryTab } from "./cached-memory.js";
import { Switch, counted, prose } from "./cached-parts.js";
import { RewriteSlider } from "./cached-slider.js";
import { cacheTab, codeTab } from "./cached-tables.js";
import { COMMANDS, button, listenForKeys } from "./controls.js";
import { clamp, fill, html, note } from "./dom.js";
import { Kernel, newestOnly } from "./kernel.js";

/** @import { Actions } from "./controls.js" */

const PIECES = /** @type {const} */ (["scene", "cache", "plan", "machine", "traced", "rewritten"]);
const [LEAST_HEIGHT, MAX_HEIGHT] = [200, 520];
const PAN_STEP = 80;
const ZOOM_STEP = 1.25;

export class CachedView {
  /**
   * @type {{scene: CachedScene, cache: CacheReport | null, plan: PlanData | null,
   *   machine: MachineReport | null, traced: TracedPicture | null,
   *   rewritten: TracedPicture | null}}
   */
  #data = Object();
  /** @type {Record<string, string>} The JSON that each piece of the data came from. */
  #texts = {};
  #tab = "Graphs";
  /** Where the slider is. The picture follows when the kernel has drawn it. */
  #position = 0;
  #inTurn = newestOnly();
  #model;
  #name = html("span", { class: "wb-summary" });
  #notices = html("div", { class: "wb-notices", role: "status" });
  #sheet = html("div", { class: "wb-sheet", tabindex: 0, role: "region" });
  #tabs = new Switch("Tabs", (index) => this.#openTab(this.#tabNames[index]));
  #parts = new Switch("Pass", (part) => this.#ask("part", { part }));

  /**
   * @param {Model} model
   * @param {AbortSignal} removed
   */
  constructor(model, removed) {
    this.#model = model;
    this.kernel = new Kernel(model);
    const actions = this.#actions();
    const seek = (/** @type {number} */ position) => this.#seek(position);
    this.graphs = new Graphs({ seek, toggle: (node) => this.#ask("toggle", { node }) }, removed);
    this.slider = new RewriteSlider(seek, actions);
    const viewing = /** @type {const} */ (["zoomOut", "zoomIn", "fit", "save"]);
    this.viewing = html("div", { class: "wb-viewing" });
    this.viewing.append(...viewing.map((name) => button(COMMANDS[name], actions[name])));
    const tools = [this.#tabs.element, this.#parts.element, this.viewing, this.#name];
    this.element = html(
      "div",
      { class: `wb wb-plans${model.get("docked") ? " wb-docked" : ""}`, role: "group" },
      html("div", { class: "wb-toolbar" }, ...tools),
      this.#notices,
      this.graphs.element,
      this.#sheet,
      this.slider.element,
    );
    this.element.ariaLabel = "Traced graph and its cache";
    listenForKeys(this.element, actions, removed);
    for (const piece of PIECES) model.on(`change:${piece}`, () => this.#update());
    this.#update();
  }

  /** The tape view's commands, of which those that mean something here act on the graphs. */
  #actions() {
    const cameras = () => this.graphs.panes.map((pane) => pane.camera);
    /** @type {(dx: number, dy: number) => () => void} */
    const pan = (dx, dy) => () => cameras().forEach((camera) => camera.pan(dx, dy));
    /** @type {Partial<Actions>} */
    const onGraphs = {
      step: () => this.#seek(this.#position < this.#rewriteCount ? this.#position + 1 : 1),
      undo: () => this.#seek(this.#position - 1),
      reset: () => this.#seek(0),
      finish: () => this.#seek(Infinity),
      previous: () => this.graphs.selectNeighbour(-1),
      next: () => this.graphs.selectNeighbour(1),
      toggle: () => {
        const card = this.graphs.panes[this.graphs.side].cardOf(this.graphs.selected);
        if (card?.hasBody) this.#ask("toggle", { node: card.node });
      },
      fit: () => cameras().forEach((camera) => camera.fit()),
      zoomIn: () => cameras().forEach((camera) => camera.zoom(ZOOM_STEP)),
      zoomOut: () => cameras().forEach((camera) => camera.zoom(1 / ZOOM_STEP)),
      panLeft: pan(PAN_STEP, 0),
      panRight: pan(-PAN_STEP, 0),
      panUp: pan(0, PAN_STEP),
      panDown: pan(0, -PAN_STEP),
      save: () => this.#export(),
    };
    /** @type {Partial<Actions>} */
    const onSheets = {
      previous: () => this.#sheet.scrollBy(0, -PAN_STEP),
      next: () => this.#sheet.scrollBy(0, PAN_STEP),
      reset: () => this.#sheet.scrollTo(0, 0),
      finish: () => this.#sheet.scrollTo(0, this.#sheet.scrollHeight),
    };
    const names = /** @type {(keyof Actions)[]} */ (Object.keys(COMMANDS));
    const acting = () => (this.#tab === "Graphs" ? onGraphs : onSheets);
    return /** @type {Actions} */ (
      Object.fromEntries(names.map((n) => [n, () => acting()[n]?.()]))
    );
  }

  get #rewriteCount() {
    return this.#data.plan?.rewrites.length ?? 0;
  }

  get #tabNames() {
    const { plan, cache } = this.#data;
    const names = plan ? ["Graphs", "Memory", "Code"] : [];
    return [...names, ...(plan?.isNative ? ["Machine code"] : []), ...(cache ? ["Cache"] : [])];
  }

  /** Pieces that change together arrive together, so this takes in all that have. */
  #update() {
    const changed = PIECES.filter((piece) => this.#model.get(piece) !== this.#texts[piece]);
    if (!changed.length) return;
    const hadPlan = Boolean(this.#data.plan);
    for (const piece of changed) {
      this.#data[piece] = JSON.parse((this.#texts[piece] = this.#model.get(piece)));
    }
    const { graphs } = this;
    const { plan, traced, rewritten } = this.#data;
    if (changed.includes("plan")) {
      graphs.history = new History(plan?.rewrites ?? []);
      graphs.selected = null;
      graphs.replaying = false;
      this.#position = rewritten?.position ?? 0;
    }
    if (changed.includes("traced")) {
      graphs.showTraced(traced, rewritten);
      const height = clamp(graphs.sharedHeight, LEAST_HEIGHT, MAX_HEIGHT);
      this.element.style.setProperty("--wb-height", `${height}px`);
    }
    const redrawn = changed.some((piece) => !["scene", "cache", "machine"].includes(piece));
    if (redrawn) graphs.showRewritten(rewritten);
    this.#openTab(hadPlan && this.#tabNames.includes(this.#tab) ? this.#tab : this.#tabNames[0]);
    graphs.paint();
    if (redrawn) graphs.look();
  }

  /** @param {string} tab */
  #openTab(tab) {
    const { scene, cache, plan, machine } = this.#data;
    if (tab !== this.#tab) this.#sheet.scrollTo(0, 0);
    this.#tab = this.#sheet.ariaLabel = tab;
    this.#tabs.show(this.#tabNames, this.#tabNames.indexOf(tab));
    const byPart = tab === "Graphs" || (tab !== "Cache" && !scene.onePlan);
    this.#parts.show(byPart ? scene.parts : [], scene.part);
    const counts =
      cache && `${counted(cache.hits, "hit")} · ${counted(cache.misses, "miss", "misses")}`;
    fill(this.#name, html("code", {}, scene.name), counts);
    this.#sheet.hidden = tab === "Graphs";
    for (const part of [this.graphs.element, this.slider.element, this.viewing]) {
      part.hidden = tab !== "Graphs";
    }
    this.#notify();

    const hadFocus = this.#sheet.contains(document.activeElement);
    const find = (/** @type {number} */ node) => this.#find(node);
    const choose = (/** @type {number} */ entry) => this.#ask("entry", { entry });
    if (tab === "Cache" && cache) fill(this.#sheet, ...cacheTab(cache, choose));
    if (tab === "Memory" && plan) fill(this.#sheet, ...memoryTab(plan.memory, find));
    if (tab === "Code" && plan) fill(this.#sheet, ...codeTab(plan.code, find));
    if (tab === "Machine code") {
      fill(this.#sheet, ...(machine ? machineTab(machine, find) : [note("Timing…")]));
      if (!machine) this.#ask("machine");
    }
    if (hadFocus) this.#sheet.focus({ preventScroll: true });
    if (plan) this.slider.show(plan, this.#position, this.graphs.replaying);
  }

  /** @param {string[]} errors */
  #notify(...errors) {
    const { scene, cache, plan } = this.#data;
    const onGraphs = this.#tab === "Graphs";
    const notices = onGraphs || !plan ? scene.notices : [];
    const texts = [notices.join(" "), ...errors].filter(Boolean);
    const lines = texts.map((text) => html("p", {}, ...prose(text)));
    if (onGraphs && scene.pageCount > 1) {
      for (const [label, page] of /** @type {const} */ ([
        ["Earlier ops", scene.page - 1],
        ["Later ops", scene.page + 1],
      ])) {
        const turn = html("button", { type: "button", class: "wb-text-button" }, label);
        turn.disabled = page < 0 || page >= scene.pageCount;
        turn.addEventListener("click", () => {
          this.graphs.panes[0].viewport.focus({ preventScroll: true }); // The button is rebuilt.
          this.#ask("page", { page });
        });
        lines[0].append(turn);
      }
    }
    const reason = onGraphs && cache?.reasons.at(-1);
    const miss = reason && html("p", {}, html("b", {}, "Last miss: "), ...prose(reason));
    fill(this.#notices, miss, ...lines);
  }

  /**
   * @param {string} ask
   * @param {object} [parameters]
   */
  #ask(ask, parameters) {
    return this.kernel.ask(ask, parameters).catch((error) => this.#notify(error.message));
  }

  /** @param {number} wanted */
  #seek(wanted) {
    const { graphs } = this;
    const position = (this.#position = clamp(wanted, 0, this.#rewriteCount));
    graphs.replaying = true;
    graphs.selected = null;
    if (this.#data.plan) this.slider.show(this.#data.plan, position, true);
    this.#inTurn(async () => {
      await this.#ask("rewrite", { position });
      graphs.paint(); // The picture may be the one already shown.
      graphs.look();
    });
  }

  /** @param {number} node An op to show in the graphs, on whichever page it is. */
  async #find(node) {
    if (!this.graphs.panes[0].cardOf(node)) await this.#ask("find", { node });
    this.#openTab("Graphs");
    this.graphs.panes[1].viewport.focus({ preventScroll: true });
    this.graphs.select(node);
  }

  async #export() {
    const answer = await this.#ask("export");
    if (!answer?.svg) return;
    const address = URL.createObjectURL(new Blob([answer.svg], { type: "image/svg+xml" }));
    html("a", { href: address, download: "graph.svg" }).click();
    URL.revokeObjectURL(address);
  }
}
