// Stands in for a widget's model and its kernel in a saved page, by looking answers up.

export const LEFT_OUT = "That is left out of this file. The notebook that saved it can show it.";

/** @typedef {Record<string, number | null | undefined>} Choices */
/** @typedef {{at: Choices, traits: Record<string, number>}} State */

/** JSON values by key, as saving/archive.py wrote them. Each is parsed when it is wanted. */
export class Archive {
  /** @type {Map<string, string>} */
  #texts = new Map();

  /** @param {string} lines */
  constructor(lines) {
    for (const [key, text] of lines
      .split("\n")
      .filter(Boolean)
      .map((line) => line.split("\t"))) {
      this.#texts.set(JSON.stringify(JSON.parse(key)), text);
    }
  }

  /** @param {unknown[]} key */
  find(...key) {
    const text = this.#texts.get(JSON.stringify(key));
    return text === undefined ? undefined : JSON.parse(text);
  }

  /** @param {unknown[]} key */
  get(...key) {
    const value = this.find(...key);
    if (value === undefined) throw new Error(LEFT_OUT);
    return value;
  }

  /** @param {number} view */
  statesOf(view) {
    /** @type {State[]} */
    const states = [];
    for (let next; (next = this.find(view, "state", states.length));) states.push(next);
    return states;
  }
}

export class SavedModel {
  /** @type {Record<string, any>} */
  #traits = {};
  /** @type {[event: string, callback: (...data: any[]) => void][]} */
  #listeners = [];

  /**
   * @param {Archive} archive
   * @param {number} number
   * @param {MonitorModel["widget_manager"]} manager
   */
  constructor(archive, number, manager) {
    this.archive = archive;
    this.number = number;
    this.widget_manager = manager;
    this.states = archive.statesOf(number);
    this.state = this.states[0];
    this.change(this.traitsOf(this.state));
  }

  /** @param {string} name */
  get(name) {
    return this.#traits[name];
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  set(name, value) {
    this.change({ [name]: value });
  }

  save_changes() {}

  /**
   * @param {string} event
   * @param {(...data: any[]) => void} callback
   */
  on(event, callback) {
    this.#listeners.push([event, callback]);
  }

  /** @param {any} request */
  async send(request) {
    await null; // As from a kernel, nothing changes until the asker has finished its own work.
    let reply;
    try {
      reply = { answer: this.answer(request) };
    } catch (error) {
      reply = { error: /** @type {Error} */ (error).message };
    }
    this.#tell("msg:custom", { id: request.id, ...reply });
  }

  /**
   * @param {any} request
   * @returns {unknown}
   */
  answer(request) {
    throw new Error(`A saved page cannot answer “${request.ask}”. That needs a kernel.`);
  }

  /** @param {Record<string, unknown>} traits All are in place before the first event. */
  change(traits) {
    const changed = Object.keys(traits).filter((name) => traits[name] !== this.#traits[name]);
    Object.assign(this.#traits, traits);
    for (const name of changed) this.#tell(`change:${name}`);
  }

  /**
   * @param {State} state
   * @returns {Record<string, any>}
   */
  traitsOf({ traits }) {
    const pairs = Object.entries(traits).map(([name, at]) => [name, this.archive.get("trait", at)]);
    return Object.fromEntries(pairs);
  }

  /**
   * The state that is closest to `wanted` and, of several such, most like the present one.
   * @param {Choices} wanted
   */
  nearest(wanted) {
    const now = this.state.at;
    const scored = this.states.map((state) => ({
      state,
      miss: distance(state.at, wanted, Object.keys(wanted)),
      upset: distance(state.at, now, Object.keys({ ...now, ...state.at })),
    }));
    const [{ state, miss }] = scored.sort((a, b) => a.miss - b.miss || a.upset - b.upset);
    return { state, isExact: miss === 0 };
  }

  /**
   * @param {string} event
   * @param {unknown[]} data
   */
  #tell(event, ...data) {
    for (const [name, callback] of this.#listeners) if (name === event) callback(...data);
  }
}

/**
 * Each choice that differs counts from 1 to 2, by how far apart the two are.
 * @param {Choices} first
 * @param {Choices} second
 * @param {string[]} names
 */
function distance(first, second, names) {
  const gaps = names
    .filter((name) => first[name] !== second[name])
    .map((name) => Math.abs((first[name] ?? Infinity) - (second[name] ?? -Infinity)));
  return gaps.reduce((sum, gap) => sum + 2 - 1 / (1 + gap), 0);
}
