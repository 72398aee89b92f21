// A monitor's dashboard: it holds what the user has chosen, and joins the parts.

import { NEGATIVE, POSITIVE } from "./arrays.js";
import { Switch, counted, prose } from "./cached-parts.js";
import { listenForKeys } from "./controls.js";
import { clamp, fill, html, note } from "./dom.js";
import { Kernel, newestOnly } from "./kernel.js";
import { AlarmBanner } from "./monitor-alarm.js";
import { StepChart } from "./monitor-chart.js";
import { KINDS, Names, eventTable } from "./monitor-tables.js";

/** @import { Actions } from "./controls.js" */

const TABS = ["Charts", "Events"];
const NO_CURVES = {
  value: "No values yet.",
  gradient: "No backward pass has reached these names.",
  ratio: "Only variables have this ratio.",
};
const HISTOGRAMS = [
  { what: "Values", rgb: NEGATIVE },
  { what: "Gradients", rgb: POSITIVE },
];

export class MonitorView {
  /** @type {MonitorReport} */
  #report = Object();
  #look = { query: "", chosen: "", log: false };
  /** @type {number | null} The step under the pointer. */
  #pointed = null;
  #inTurn = newestOnly();
  #filter = html("input", { type: "text", placeholder: "Filter", "aria-label": "Filter" });
  #tabs = new Switch("Tabs", (index) => this.#change({ log: index === 1 }));
  #names = new Names((chosen) => this.#change({ chosen }));
  #progress = html("span", { class: "wb-progress" });
  #notices = html("div", { class: "wb-notices", role: "status" });
  #empty = html("div", { class: "wb-placeholder" });
  #events = html("div", { class: "wb-rows wb-events", tabindex: 0, role: "region" });
  #reading = html("h4");
  #model;
  #kernel;
  #alarm;
  #curves;
  #histograms;
  #board;

  /**
   * @param {Model} model
   * @param {AbortSignal} removed
   */
  constructor(model, removed) {
    this.#model = model;
    this.#kernel = new Kernel(model);
    this.#alarm = new AlarmBanner(/** @type {MonitorModel} */ (model), this.#kernel, removed);
    const chart = () => new StepChart((step) => this.#pointAt(step), removed);
    this.#curves = KINDS.map(chart);
    this.#histograms = HISTOGRAMS.map(chart);
    const title = html("div", { class: "wb-chart-title" }, this.#reading);
    const names = html("section", { "aria-label": "Names" }, title, this.#names.element);
    const [curves, histograms] = [this.#curves, this.#histograms].map((charts) =>
      charts.map((each) => each.element),
    );
    this.#board = html(
      "div",
      { class: "wb-board" },
      html("div", { class: "wb-curves" }, ...curves),
      html("div", { class: "wb-spreads" }, names, ...histograms),
    );
    this.#events.ariaLabel = "Event log";
    this.#filter.classList.add("wb-needs-kernel");
    this.#filter.spellcheck = false;
    this.#filter.addEventListener("input", () => this.#change({ query: this.#filter.value }));
    const frame = html(
      "div",
      { class: "wb wb-monitor", role: "group", "aria-label": "Monitor", tabindex: -1 },
      html("div", { class: "wb-toolbar" }, this.#filter, this.#tabs.element, this.#progress),
      ...[this.#alarm.element, this.#notices, this.#empty, this.#board, this.#events],
    );
    this.element = html("div", {}, frame, this.#alarm.graph);
    const actions = {
      previous: () => this.#move(-1),
      next: () => this.#move(1),
      search: () => this.#filter.select(),
    };
    listenForKeys(frame, /** @type {Actions} */ (/** @type {unknown} */ (actions)), removed);
    model.on("change:report", () => this.#update());
    this.#update();
  }

  /** @param {{query?: string, chosen?: string, log?: boolean}} change */
  #change(change) {
    Object.assign(this.#look, change);
    this.#draw();
    this.#inTurn(() =>
      this.#kernel.ask("look", this.#look).catch((error) => this.#notify([error.message])),
    );
  }

  /** @param {number} direction */
  #move(direction) {
    if (this.#look.log) return this.#events.scrollBy(0, 80 * direction);
    const names = this.#report.lines.map((line) => line.name);
    const at = names.indexOf(this.#look.chosen || (this.#report.chosen ?? "")) + direction;
    if (names.length) this.#change({ chosen: names[clamp(at, 0, names.length - 1)] });
  }

  #update() {
    this.#report = JSON.parse(this.#model.get("report"));
    this.#draw();
  }

  /** @param {string[]} texts */
  #notify(texts) {
    fill(this.#notices, ...texts.map((text) => html("p", {}, ...prose(text))));
  }

  #draw() {
    const { steps, interval, lines, events, alarm, notices } = this.#report;
    const { log, query } = this.#look;
    this.#tabs.show(TABS, Number(log));
    const sampling = interval > 1 && ` · one in ${interval.toLocaleString("en")} sampled`;
    fill(this.#progress, html("b", {}, counted(steps, "step")), sampling);
    this.#alarm.show(alarm);
    this.#notify(notices);
    const isEmpty = !(log ? events : lines).length;
    const waiting = "Nothing yet. Train inside `with monitor:`, and every named array shows here.";
    fill(this.#empty, query ? note("Nothing matches.") : html("p", {}, ...prose(waiting)));
    this.#empty.hidden = !isEmpty;
    this.#board.hidden = isEmpty || log;
    this.#events.hidden = isEmpty || !log;
    if (log) fill(this.#events, eventTable(events));
    else this.#drawCharts();
  }

  #drawCharts() {
    const { x, charts, lines, chosen, histograms } = this.#report;
    const alarm = this.#report.alarm?.step;
    /** @type {string[]} */
    const colours = this.#model.get("colours");
    const colourOf = (/** @type {MonitorLine} */ line) => colours[line.colour % colours.length];
    KINDS.forEach((kind, at) => {
      const [chart, { title, y }] = [this.#curves[at], charts[kind]];
      fill(chart.title, title, kind === "value" && html("small", {}, "RMS of an array"));
      const drawn = lines.map((line) => ({
        points: line[kind],
        colour: colourOf(line),
        chosen: line.name === chosen,
      }));
      if (y) chart.draw({ x, y, alarm, lines: drawn });
      else chart.say(NO_CURVES[kind]);
    });
    HISTOGRAMS.forEach(({ what, rgb }, at) => {
      const [chart, histogram] = [this.#histograms[at], histograms[at]];
      fill(chart.title, `${what} of `, html("code", {}, chosen));
      if (histogram) chart.draw({ x, y: histogram.y, alarm, heat: { histogram, rgb } });
      else chart.say(`It has no finite ${what.toLowerCase()}.`);
    });
    this.#names.show(lines, chosen, colourOf);
    this.#pointAt(this.#pointed);
  }

  /** @param {number | null} step */
  #pointAt(step) {
    this.#pointed = step;
    const shown = this.#names.readAt(step) ?? 0;
    this.#reading.textContent = `At step ${shown.toLocaleString("en")}`;
    for (const chart of [...this.#curves, ...this.#histograms]) {
      chart.pointAt(step === null ? null : shown);
    }
  }
}
