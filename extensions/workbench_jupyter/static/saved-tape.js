// Answers the graph view from what saving/tapes.py saved.

import { clamp } from "./dom.js";
import { LEFT_OUT, SavedModel } from "./saved-model.js";
import { NOT_WALKING, Walk } from "./walk.js";

/** @import { Archive, Choices, State } from "./saved-model.js" */
/** @typedef {{summary: WalkData, iterations: Choices[], ends: number[]}} Course */

export class SavedTape extends SavedModel {
  /** @type {{graph: number, state: State}[]} The tape, then each cached call that is open. */
  #trail = [];
  /** @type {Course | undefined} */
  #course;
  /** @type {Walk | undefined} */
  #walk;
  /** @type {Scene["pointer"]} */
  #pointer = [0, null];

  /**
   * @param {Archive} archive
   * @param {number} number
   * @param {MonitorModel["widget_manager"]} manager
   */
  constructor(archive, number, manager) {
    super(archive, number, manager);
    this.#show(this.#enter(0, number));
    const { remark, position } = archive.get(number).start;
    if (archive.find(number, "remark", remark)) this.#goToRemark(remark, false);
    if (position !== undefined && this.#walk) this.#move(position);
  }

  get #graph() {
    return this.#trail[this.#trail.length - 1].graph;
  }

  /**
   * @param {string} name The view sets nothing but the position.
   * @param {any} position
   */
  set(name, position) {
    this.#move(position);
  }

  /** @param {any} request */
  answer(request) {
    switch (request.ask) {
      case "review":
        return { undiagnosed: false };
      case "details":
        return this.#details(request.node, request.position);
      case "move":
        if (!this.#walk) throw new Error("This file holds no backward pass to step through.");
        return this.#move(this.#positionFor(request), request.node);
      case "remark":
        return this.#goToRemark(request.number, request.step);
      case "toggle": {
        const call = `call ${request.call}`;
        const { state, isExact } = this.nearest({ [call]: this.state.at[call] ? undefined : 1 });
        if (!isExact) throw new Error(LEFT_OUT);
        this.state = state;
        return this.#show();
      }
      case "iteration":
        return this.#goToIteration(request.loop, request.number);
      case "open": {
        const inside = this.archive.get(this.#graph, "inside", request.node);
        return this.#show(this.#enter(this.#trail.length, inside));
      }
      case "leave": {
        const { graph, state } = this.#trail[request.depth];
        return this.#show(this.#enter(request.depth, graph, state));
      }
      case "norms":
      case "heat":
      case "shares":
      case "truncation":
        return this.#chart(request);
      default:
        return super.answer(request);
    }
  }

  /**
   * Turns to the tape or a cached call, and returns the traits that change with that.
   * @param {number} depth
   * @param {number} graph
   * @param {State} [state]
   */
  #enter(depth, graph, state) {
    this.states = this.archive.statesOf(graph);
    this.state = state ?? this.states[0];
    this.#trail = [...this.#trail.slice(0, depth), { graph, state: this.state }];
    this.#course = this.archive.find(graph, "walk");
    this.#walk = this.#course && new Walk(this.#course.summary);
    return { walk: JSON.stringify(this.#course?.summary ?? null), position: NOT_WALKING };
  }

  /**
   * @param {object} [traits] Others that change with the scene.
   * @param {string[]} notices
   */
  #show(traits, ...notices) {
    this.#trail[this.#trail.length - 1].state = this.state;
    /** @type {Scene} */
    const scene = JSON.parse(this.traitsOf(this.state).scene);
    scene.pointer = this.#pointer;
    scene.notices.push(...notices);
    this.change({ ...traits, scene: JSON.stringify(scene) });
  }

  /** @param {number} node */
  #pointAt(node) {
    this.#pointer = [this.#pointer[0] + 1, node];
  }

  /**
   * @param {number} loop
   * @param {number} number
   */
  #goToIteration(loop, number) {
    const { state, isExact } = this.nearest({ [`loop ${loop}`]: number });
    const instead = `Iteration ${number} is not in this file. This is iteration ${state.at[`loop ${loop}`]}.`;
    this.state = state;
    this.#show({}, ...(isExact ? [] : [instead]));
  }

  /**
   * @param {number} position
   * @param {number} [node] To select.
   */
  #move(position, node) {
    // A loop inside a closed call is in no picture, and the call stays closed.
    const iterations = Object.entries(this.#course?.iterations[position] ?? {});
    const drawn = iterations.filter(([loop]) => loop in this.state.at);
    const { state, isExact } = this.nearest(Object.fromEntries(drawn));
    this.state = state;
    if (node !== undefined) this.#pointAt(node);
    this.#show({ position }, ...(isExact ? [] : ["This step's iteration is not in this file."]));
  }

  /** @param {{to?: number, steps?: number, iterations?: number, node?: number}} request */
  #positionFor({ to, steps = 0, iterations, node }) {
    const [walk, { ends }] = /** @type {[Walk, Course]} */ ([this.#walk, this.#course]);
    const here = Math.max(0, this.get("position"));
    if (iterations === 1) return ends.find((end) => end > here) ?? here;
    if (iterations === -1) return ends.findLast((end) => end < here) ?? here;
    if (node === undefined) return clamp(to ?? here + steps, 0, walk.length);
    const applied = walk.appliedAt(node);
    const position = applied < Infinity ? applied : walk.arrivals(node).at(-1)?.position;
    if (position === undefined) throw new Error("The backward pass never reaches this node.");
    return position;
  }

  /**
   * @param {number} number
   * @param {boolean} step Whether to run the backward pass up to it.
   */
  #goToRemark(number, step) {
    const { graph, at, node } = this.archive.get(this.number, "remark", number);
    const traits = graph === this.#graph ? {} : this.#enter(graph === this.number ? 0 : 1, graph);
    this.state = this.nearest(at).state;
    this.#pointAt(node);
    this.#show(traits);
    if (step) this.answer({ ask: "move", node });
  }

  /**
   * @param {number} node
   * @param {number} position
   */
  #details(node, position) {
    /** @type {Details} */
    const details = this.archive.get(this.#graph, "details", node);
    if (position === NOT_WALKING || !this.#walk) return details;
    const latest = this.#walk.arrivals(node).findLast((each) => each.position <= position);
    const since = latest?.position ?? (this.#walk.seeds[node] ? 0 : null);
    const none = { derivatives: details.derivatives.map((each) => ({ ...each, numbers: null })) };
    const stage = since === null ? none : this.archive.get(this.#graph, "gradient", node, since);
    if (!stage.derivatives) return details; // By now it is the recorded gradient.
    details.derivatives = stage.derivatives;
    details.statistics.gradient = stage.statistics;
    if (stage.plane) details.planes.gradient = stage.plane;
    else delete details.planes.gradient;
    return details;
  }

  /** @param {{ask: string, loop: number, choice?: number, of?: Role}} request */
  #chart({ ask, loop, choice, of }) {
    /** @type {Scene} */
    const { picture } = JSON.parse(this.get("scene"));
    const run = picture?.loops.find(({ key }) => key === loop)?.run;
    const chosen = [choice, of].filter((each) => each !== undefined);
    return this.archive.get(this.#graph, "chart", loop, run, ask, ...chosen);
  }
}
