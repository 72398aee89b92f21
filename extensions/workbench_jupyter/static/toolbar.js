// The bar above the graph: search, colours, the training step, and the backward pass's buttons.

import { COMMANDS, button, dress } from "./controls.js";
import { html } from "./dom.js";

/** @import { Actions } from "./controls.js" */

const PAUSE = { ...COMMANDS.play, label: "Pause", icon: "M5.5 3v10M10.5 3v10" };

export class Toolbar {
  /**
   * @param {Actions} actions
   * @param {{search: (direction: number) => void, colourBy: (role: Role) => void,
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

    this.colours = /** @type {Role[]} */ (["value", "gradient"]).map((role) => {
      const element = html("button", { type: "button", class: "wb-button" });
      element.append(role === "value" ? "Values" : "Gradients");
      element.title = `Colour by ${role} size (c)`;
      element.addEventListener("click", () => on.colourBy(role));
      return { role, element };
    });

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
    this.picker = html("label", { class: "wb-picker" }, "Training step");
    this.picker.append(this.trainingStep, this.stepCount);

    const names = /** @type {const} */ (["reset", "undo", "step", "finish", "play"]);
    const [reset, undo, step, finish, play] = names.map((n) => button(COMMANDS[n], actions[n]));
    step.classList.add("wb-primary");
    this.buttons = { reset, undo, step, finish, play };

    const viewing = /** @type {const} */ (["zoomOut", "zoomIn", "fit", "save"]);
    const colours = this.colours.map((each) => each.element);
    this.element = html(
      "div",
      { class: "wb-toolbar" },
      html("div", { class: "wb-search" }, this.search, this.matches),
      html("div", { class: "wb-switch", role: "group", "aria-label": "Colour by" }, ...colours),
      html("div", { class: "wb-viewing" }, ...viewing.map((n) => button(COMMANDS[n], actions[n]))),
      this.picker,
      html(
        "div",
        { class: "wb-transport", role: "group", "aria-label": "Backward pass" },
        ...Object.values(this.buttons),
      ),
    );
  }

  /** @param {Scene} scene */
  showTrainingStep({ step, stepCount }) {
    this.picker.hidden = stepCount < 2;
    this.trainingStep.max = `${stepCount}`;
    this.trainingStep.defaultValue = `${step + 1}`;
    // A live update must not overwrite what the user is typing.
    if (document.activeElement !== this.trainingStep) this.trainingStep.value = `${step + 1}`;
    this.stepCount.textContent = `of ${stepCount}`;
  }

  /** @param {{colourBy: Role, canUndo: boolean, canStep: boolean, playing: boolean}} state */
  update({ colourBy, canUndo, canStep, playing }) {
    for (const { role, element } of this.colours) element.ariaPressed = `${role === colourBy}`;
    const { undo, step, finish, play } = this.buttons;
    // Not `disabled`, which would drop the keyboard's focus at either end of the pass.
    undo.ariaDisabled = `${!canUndo}`;
    step.ariaDisabled = finish.ariaDisabled = `${!canStep}`;
    const wanted = playing ? PAUSE : COMMANDS.play;
    if (play.ariaLabel !== wanted.label) dress(play, wanted);
  }
}
