// The bar above the graph: search, colours, the training step, and the backward pass's buttons.

import { PAUSE, TAPE_COMMANDS as COMMANDS, button, dress, toggles } from "./controls.js";
import { html } from "./dom.js";

/** @import { Actions } from "./controls.js" */

export class Toolbar {
  /**
   * @param {Actions} actions
   * @param {{search: (direction: number) => void, colourBy: (role: Colouring) => void,
   *   chooseStep: (step: number) => void}} on
   */
  constructor(actions, on) {
    this.search = html("input", { type: "text", placeholder: "Search", "aria-label": "Search" });
    this.search.spellcheck = false;
    this.search.addEventListener("input", () => on.search(0));
    this.search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" || event.key === "ArrowDown") on.search(1);
      if (event.key === "ArrowUp") on.search(-1);
    });
    this.matches = html("span", { class: "wb-matches", role: "status" });

    /** @type {[Colouring, string, string][]} */
    const colours = [
      ["value", "Values", "Colour by value size (c)"],
      ["gradient", "Gradients", "Colour by gradient size (c)"],
      ["cost", "Cost", "Colour by time or memory. This runs each op again"],
    ];
    this.colours = toggles("Colour by", colours, on.colourBy);
    this.colours.element.lastElementChild?.classList.add("wb-needs-kernel");

    this.trainingStep = html("input", { type: "number", min: 1, "aria-label": "Training step" });
    this.trainingStep.addEventListener("input", () => {
      if (this.trainingStep.checkValidity() && this.trainingStep.value) {
        on.chooseStep(this.trainingStep.valueAsNumber - 1);
      }
    });
    this.trainingStep.addEventListener("blur", () => {
      this.trainingStep.value = this.trainingStep.defaultValue;
    });
    this.stepCount = html("span");
    this.picker = html("label", { class: "wb-picker wb-needs-kernel" }, "Training step");
    this.picker.append(this.trainingStep, this.stepCount);

    const make = (/** @type {keyof Actions} */ name) => button(COMMANDS[name], actions[name]);
    this.buttons = {
      reset: make("reset"),
      undoIteration: make("undoIteration"),
      undo: make("undo"),
      step: make("step"),
      stepIteration: make("stepIteration"),
      finish: make("finish"),
      play: make("play"),
    };
    this.buttons.step.classList.add("wb-primary");

    const viewing = /** @type {const} */ (["zoomOut", "zoomIn", "fit", "save"]);
    this.element = html(
      "div",
      { class: "wb-toolbar" },
      html("div", { class: "wb-search" }, this.search, this.matches),
      this.colours.element,
      html("div", { class: "wb-viewing" }, ...viewing.map(make)),
      this.picker,
      html(
        "div",
        { class: "wb-transport", role: "group", "aria-label": "Backward pass" },
        ...Object.values(this.buttons),
      ),
    );
  }

  /** @param {Scene} scene */
  showScene({ step, stepCount, picture }) {
    this.buttons.stepIteration.hidden = this.buttons.undoIteration.hidden = !picture?.loops.length;
    this.picker.hidden = stepCount < 2;
    this.trainingStep.max = `${stepCount}`;
    this.trainingStep.defaultValue = `${step + 1}`;
    // A live update must not overwrite what the user is typing.
    if (document.activeElement !== this.trainingStep) this.trainingStep.value = `${step + 1}`;
    this.stepCount.textContent = `of ${stepCount}`;
  }

  /** @param {{colourBy: Colouring, canUndo: boolean, canStep: boolean, playing: boolean}} state */
  update({ colourBy, canUndo, canStep, playing }) {
    this.colours.press(colourBy);
    const { undo, undoIteration, step, stepIteration, finish, play } = this.buttons;
    // Not `disabled`, which would drop the keyboard's focus at either end of the pass.
    undo.ariaDisabled = undoIteration.ariaDisabled = `${!canUndo}`;
    step.ariaDisabled = stepIteration.ariaDisabled = finish.ariaDisabled = `${!canStep}`;
    const wanted = playing ? PAUSE : COMMANDS.play;
    if (play.ariaLabel !== wanted.label) dress(play, wanted);
  }
}
