// Everything that the user can do, by button or by key, listed once.

import { html, svg } from "./dom.js";

/**
 * @typedef {object} Command
 * @property {string} label Its accessible name.
 * @property {string[]} keys As `KeyboardEvent.key` gives them, after "Shift+" for arrows.
 * @property {string} [icon] Path data on a 16-pixel grid.
 */

/** @satisfies {Record<string, Command>} */
export const COMMANDS = {
  step: { label: "Step backward", keys: ["ArrowRight", "s"] },
  undo: {
    label: "Undo step",
    keys: ["ArrowLeft", "u"],
    icon: "M5.5 3 2.5 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  },
  play: { label: "Play", keys: [" ", "p"], icon: "M5 3v10l8-5z" },
  reset: { label: "Reset", keys: ["Home", "r"], icon: "M4 3v10M12.5 3.5 7 8l5.5 4.5" },
  finish: { label: "Run to the end", keys: ["End"], icon: "M12 3v10M3.5 3.5 9 8l-5.5 4.5" },
  previous: { label: "Select the previous node", keys: ["ArrowUp"] },
  next: { label: "Select the next node", keys: ["ArrowDown"] },
  toggle: { label: "Open or close the selected call", keys: ["Enter"] },
  search: { label: "Search", keys: ["/"] },
  colour: { label: "Colour by value or gradient", keys: ["c"] },
  fit: {
    label: "Fit",
    keys: ["f"],
    icon: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  },
  zoomIn: { label: "Zoom in", keys: ["+", "="], icon: "M3.5 8h9M8 3.5v9" },
  zoomOut: { label: "Zoom out", keys: ["-"], icon: "M3.5 8h9" },
  panLeft: { label: "Pan left", keys: ["Shift+ArrowLeft"] },
  panRight: { label: "Pan right", keys: ["Shift+ArrowRight"] },
  panUp: { label: "Pan up", keys: ["Shift+ArrowUp"] },
  panDown: { label: "Pan down", keys: ["Shift+ArrowDown"] },
  save: { label: "Export SVG", keys: ["e"], icon: "M8 2.5V10M5 7l3 3 3-3M3 13.5h10" },
};

export const PAUSE = { label: "Pause", keys: [], icon: "M5.5 3v10M10.5 3v10" };

/** Those that only a tape's view has. */
export const TAPE_COMMANDS = {
  ...COMMANDS,
  stepIteration: {
    label: "Step one iteration",
    keys: ["PageDown", "i"],
    icon: "M3 3.5 8 8l-5 4.5M8.5 3.5l5 4.5-5 4.5",
  },
  undoIteration: {
    label: "Undo one iteration",
    keys: ["PageUp", "I"],
    icon: "M13 3.5 8 8l5 4.5M7.5 3.5 2.5 8l5 4.5",
  },
  stepHere: {
    label: "Step to this node",
    keys: ["t"],
    icon: "M1.5 8H8M5.5 5l3 3-3 3M14.5 8a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  },
  stepToNonFinite: { label: "Step to the first NaN or infinity", keys: ["N"] },
  nextFinding: { label: "Go to the next finding", keys: ["n"] },
  earlier: { label: "Previous iteration", keys: ["["], icon: "M10 3.5 5 8l5 4.5" },
  later: { label: "Next iteration", keys: ["]"], icon: "M6 3.5 11 8l-5 4.5" },
  leave: { label: "Leave the cached call", keys: ["Backspace"], icon: "M13 8H3M7 4 3 8l4 4" },
};

/** @typedef {Record<keyof typeof TAPE_COMMANDS, () => void>} Actions */

/** @type {Record<string, string>} */
const KEY_NAMES = { ArrowRight: "→", ArrowLeft: "←", " ": "Space" };

/**
 * @param {Command} command
 * @param {() => void} action
 */
export function button(command, action) {
  const element = html("button", { type: "button", class: "wb-button" });
  element.addEventListener("click", action);
  dress(element, command);
  return element;
}

/**
 * @param {HTMLButtonElement} element
 * @param {Command} command
 */
export function dress(element, { label, keys, icon }) {
  element.setAttribute("aria-label", label);
  element.title = keys.length ? `${label} (${KEY_NAMES[keys[0]] ?? keys[0]})` : label;
  element.replaceChildren(
    icon ? svg("svg", { viewBox: "0 0 16 16" }, svg("path", { d: icon })) : label,
  );
}

/**
 * A row of buttons, of which one is pressed.
 * @template Value
 * @param {string} label
 * @param {[value: Value, text: string, hint: string][]} options
 * @param {(value: Value) => void} choose
 */
export function toggles(label, options, choose) {
  const buttons = options.map(([value, text, hint]) => {
    const element = html("button", { type: "button", class: "wb-button", title: hint }, text);
    element.addEventListener("click", () => choose(value));
    return element;
  });
  return {
    element: html("div", { class: "wb-switch", role: "group", "aria-label": label }, ...buttons),
    /** @param {Value | undefined} pressed */
    press: (pressed) =>
      buttons.forEach((each, at) => (each.ariaPressed = `${options[at][0] === pressed}`)),
  };
}

/**
 * Takes keys pressed inside `root` before JupyterLab does, and leaves it those that mean nothing
 * here, such as Shift+Enter and Ctrl+S.
 * @param {HTMLElement} root
 * @param {Actions} actions
 * @param {AbortSignal} removed
 */
export function listenForKeys(root, actions, removed) {
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    const { target, key } = event;
    if (!(target instanceof Element) || !root.contains(target)) return;
    const named = key.length > 1;
    const forNotebook = event.ctrlKey || event.metaKey || event.altKey || key === "Escape";
    const runsCell = event.shiftKey && key === "Enter";
    // In command mode single letters would otherwise delete or convert the cell.
    target.toggleAttribute("data-lm-suppress-shortcuts", !forNotebook && !runsCell);
    const pressesButton = target.matches("button") && [" ", "Enter"].includes(key);
    if (forNotebook || pressesButton || target.matches("input, select")) return;

    const pressed = event.shiftKey && named ? `Shift+${key}` : key;
    const names = /** @type {(keyof Actions)[]} */ (Object.keys(actions));
    const name = names.find((each) => TAPE_COMMANDS[each].keys.includes(pressed));
    if (!name) return;
    event.preventDefault();
    event.stopPropagation();
    actions[name]();
  };
  window.addEventListener("keydown", onKey, { capture: true, signal: removed });
}
