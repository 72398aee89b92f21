// Pan and zoom.

import { clamp } from "./dom.js";

const MIN_ZOOM = 0.01;
const MAX_ZOOM = 3;
const READABLE_ZOOM = 0.8;
const DRAG_THRESHOLD = 4;
const BREATHING_ROOM = 70;

export class Camera {
  #x = 0;
  #y = 0;
  #zoom = 1;
  /** Until the user moves it, the camera follows the graph and the window. */
  #moved = false;
  /** @type {{world: SVGElement, width: number, height: number, anchor: Box} | null} */
  #target = null;
  #viewport;
  #looked;

  /**
   * @param {HTMLElement} viewport
   * @param {(visible: Box) => void} looked Told which part of the graph is in view.
   * @param {AbortSignal} removed
   */
  constructor(viewport, looked, removed) {
    this.#looked = looked;
    this.#viewport = viewport;
    viewport.addEventListener("pointerdown", (event) => this.#drag(event));
    viewport.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    const observer = new ResizeObserver(() => this.#settle());
    observer.observe(viewport);
    removed.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * @param {SVGElement} world
   * @param {{width: number, height: number}} size
   * @param {Box} anchor What to show first if the whole graph is too large to read.
   */
  watch(world, { width, height }, anchor) {
    this.#target = { world, width, height, anchor };
    this.#settle();
  }

  fit() {
    this.#moved = true;
    this.#centre(this.#fittingZoom());
  }

  /**
   * @param {number} dx
   * @param {number} dy
   */
  pan(dx, dy) {
    this.#moved = true;
    this.#place(this.#x + dx, this.#y + dy, this.#zoom);
  }

  /** @param {number} factor Applied about the point (x, y) of the viewport. */
  zoom(factor, x = this.#viewport.clientWidth / 2, y = this.#viewport.clientHeight / 2) {
    this.#moved = true;
    const zoom = clamp(this.#zoom * factor, MIN_ZOOM, MAX_ZOOM);
    const change = zoom / this.#zoom;
    this.#place(x - (x - this.#x) * change, y - (y - this.#y) * change, zoom);
  }

  /**
   * Moves as little as will bring `box` into view, at a size that can be read.
   * @param {Box} box
   */
  reveal([x, y, width, height]) {
    if (!this.#target) return;
    this.#target.anchor = [x, y, width, height];
    if (this.#zoom < READABLE_ZOOM) return this.goHome();
    const zoom = this.#zoom;
    /** @type {(...lengths: number[]) => number} How far to move along one axis. */
    const shift = (offset, start, length, all, room) => {
      const before = Math.max(0, start - BREATHING_ROOM) * zoom;
      const after = Math.min(all, start + length + BREATHING_ROOM) * zoom;
      return clamp(offset, -before, room - after) - offset;
    };
    const dx = shift(this.#x, x, width, this.#target.width, this.#viewport.clientWidth);
    const dy = shift(this.#y, y, height, this.#target.height, this.#viewport.clientHeight);
    this.#place(this.#x + dx, this.#y + dy, zoom);
  }

  #settle() {
    if (this.#moved) this.#place(this.#x, this.#y, this.#zoom);
    else this.goHome();
  }

  #fittingZoom() {
    const { clientWidth, clientHeight } = this.#viewport;
    const { width = 1, height = 1 } = this.#target ?? {};
    return clamp(Math.min(clientWidth / width, clientHeight / height), MIN_ZOOM, 1.1);
  }

  /** The whole graph if it can then be read, and otherwise the part around the anchor. */
  goHome() {
    this.#moved = false;
    if (!this.#target) return;
    const { clientWidth, clientHeight } = this.#viewport;
    const { width, height, anchor } = this.#target;
    const fitting = this.#fittingZoom();
    const zoom = fitting >= READABLE_ZOOM ? fitting : clamp(clientWidth / width, READABLE_ZOOM, 1);
    /** @type {(middle: number, all: number, room: number) => number} */
    const offset = (middle, all, room) =>
      all * zoom <= room
        ? (room - all * zoom) / 2
        : clamp(room / 2 - middle * zoom, room - all * zoom, 0);
    const x = offset(anchor[0] + anchor[2] / 2, width, clientWidth);
    this.#place(x, offset(anchor[1], height, clientHeight), zoom);
  }

  /** @param {number} zoom */
  #centre(zoom) {
    const { clientWidth, clientHeight } = this.#viewport;
    const { width = 0, height = 0 } = this.#target ?? {};
    this.#place((clientWidth - width * zoom) / 2, (clientHeight - height * zoom) / 2, zoom);
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} zoom
   */
  #place(x, y, zoom) {
    if (!this.#target) return;
    const { world, width, height } = this.#target;
    const { clientWidth, clientHeight } = this.#viewport;
    // Some of the graph always stays in sight.
    this.#x = clamp(x, BREATHING_ROOM - width * zoom, clientWidth - BREATHING_ROOM);
    this.#y = clamp(y, BREATHING_ROOM - height * zoom, clientHeight - BREATHING_ROOM);
    this.#zoom = zoom;
    const [left, top] = [Math.round(this.#x), Math.round(this.#y)];
    world.setAttribute("transform", `translate(${left},${top}) scale(${zoom})`);
    this.#looked([-left / zoom, -top / zoom, clientWidth / zoom, clientHeight / zoom]);
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.button !== 0) return;
    const viewport = this.#viewport;
    const released = new AbortController();
    const { signal } = released;
    let last = start;
    /** @param {PointerEvent} event */
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === start && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      viewport.setPointerCapture(event.pointerId); // This also keeps it from counting as a click.
      this.pan(dx, dy);
      last = event;
    };
    window.addEventListener("pointermove", move, { signal });
    window.addEventListener("pointerup", () => released.abort(), { signal });
    window.addEventListener("pointercancel", () => released.abort(), { signal });
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.#viewport.getBoundingClientRect();
      const factor = Math.exp(-clamp(event.deltaY, -25, 25) / 100);
      this.zoom(factor, event.clientX - left, event.clientY - top);
      event.preventDefault();
    } else if (document.activeElement === this.#viewport && this.#target) {
      // The wheel belongs to the notebook unless the graph has the focus and more to show.
      const hiddenAbove = Math.max(0, -this.#y);
      const below = this.#y + this.#target.height * this.#zoom - this.#viewport.clientHeight;
      const dy = clamp(-event.deltaY, -Math.max(0, below), hiddenAbove);
      if (Math.abs(dy) < 1 && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      this.pan(-event.deltaX, dy);
      event.preventDefault();
    }
  }
}
