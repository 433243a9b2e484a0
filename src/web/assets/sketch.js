// Draws and moves shapes on a stage, with a mouse, a finger or the keyboard.

import { fill, focusKey, svg } from "./dom.js";
import { POINTS_OF, title } from "./draft.js";
import { distance, midpoint, pointList, shifted, tidy, touches } from "./geometry.js";
import { arrow } from "./stage.js";

/** @type {Record<string, Point>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** Fractions of the picture for one press of an arrow key, without and with Shift. */
const [STEP, STRIDE] = [0.01, 0.05];
/** In screen pixels: a press this near a point means that point. */
const [MOUSE_REACH, FINGER_REACH] = [12, 22];
/** In screen pixels: a press that moves less is a tap, and changes nothing. */
const LEAST_DRAG = 3;

/** @typedef {{item: import("./draft.js").Item, corner?: number, middleAfter?: number}} Target */

export class Sketch {
  /** @type {Point} */
  #cursor = [0.5, 0.5];
  /** Without `index`, the whole shape moves. @type {{from: Point, points: Point[], index?: number, moved: boolean} | undefined} */
  #drag;
  /** The last press draws or drags, so it must not scroll the page. */
  #isPressTaken = false;
  element = svg("svg", { class: "overlay sketch", tabindex: 0, role: "application", "aria-label": "Drawing area", "aria-describedby": "hint" });

  /** @param {import("./stage.js").Stage} stage @param {import("./draft.js").Draft} draft @param {() => void} changed */
  constructor(stage, draft, changed) {
    this.stage = stage;
    this.draft = draft;
    this.changed = changed;
    stage.element.append(this.element);
    new ResizeObserver(() => this.draw()).observe(stage.element);
    this.element.addEventListener("pointerdown", (event) => this.#press(event));
    this.element.addEventListener("touchstart", (event) => this.#isPressTaken && event.preventDefault(), { passive: false });
    this.element.addEventListener("pointermove", (event) => this.#move(event));
    this.element.addEventListener("lostpointercapture", () => {
      this.#drag = undefined;
      changed();
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (!(draft.unfinished ? this.#keyWhileDrawing(event) : this.#keyOnShape(event))) return;
      event.preventDefault();
      changed();
    });
  }

  /** @param {import("./draft.js").Kind} kind */
  begin(kind) {
    this.draft.unfinished = { kind, points: [] };
    this.draft.select(undefined);
    this.element.focus();
    this.changed();
  }

  get canFinish() {
    const { unfinished } = this.draft;
    return !!unfinished && unfinished.points.length >= (POINTS_OF[unfinished.kind] ?? 3);
  }

  finish() {
    const { unfinished } = this.draft;
    if (!unfinished || !this.canFinish) return;
    this.draft.add(unfinished.kind, unfinished.points);
    this.cancel();
  }

  cancel() {
    this.draft.unfinished = undefined;
    this.element.focus({ preventScroll: true });
    this.changed();
  }

  /** @param {PointerEvent} event */
  #at({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return tidy([(clientX - left) / width, (clientY - top) / height]);
  }

  /** A point on the first or the last one closes the shape. @param {number} reach */
  #placePoint(reach) {
    const { unfinished } = this.draft;
    if (!unfinished) return;
    const [cursor, ...placed] = this.stage.place([this.#cursor, ...unfinished.points]);
    const closes = [placed[0], placed.at(-1)].some((end) => end && distance(end, cursor) < reach);
    if (!closes) unfinished.points.push(this.#cursor);
    if (closes || POINTS_OF[unfinished.kind]) this.finish();
  }

  /** @param {import("./draft.js").Item} item */
  #middles({ kind, points }) {
    return POINTS_OF[kind] ? [] : this.stage.place(points.map((_, index) => midpoint(points, index)));
  }

  /** The selected shape comes first, also where it lies under another. @param {Point} at @param {number} reach @returns {Target | undefined} */
  #targetAt(at, reach) {
    const { stage, draft: { selected, items } } = this;
    const [pixel] = stage.place([at]);
    if (selected) {
      const corners = stage.place(selected.points).map((point, corner) => ({ point, corner }));
      const middles = this.#middles(selected).map((point, middleAfter) => ({ point, middleAfter }));
      const [nearest] = [...corners, ...middles].sort((a, b) => distance(a.point, pixel) - distance(b.point, pixel));
      if (nearest && distance(nearest.point, pixel) <= reach) return { item: selected, ...nearest };
    }
    const item = [selected, ...items.toReversed()].find((shape) => shape && touches(stage.place(shape.points), pixel, reach));
    return item && { item };
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button !== 0 || !event.isPrimary) return;
    event.preventDefault();
    this.element.focus({ preventScroll: true });
    const isFinger = event.pointerType === "touch";
    const reach = isFinger ? FINGER_REACH : MOUSE_REACH;
    this.#cursor = this.#at(event);
    this.#isPressTaken = !!this.draft.unfinished;
    if (this.draft.unfinished) this.#placePoint(reach);
    else this.#grab(this.#targetAt(this.#cursor, reach), isFinger);
    if (this.#drag) this.element.setPointerCapture(event.pointerId);
    this.changed();
    if (this.#drag?.index !== undefined) focusKey(this.element, `point${this.#drag.index}`);
  }

  /** @param {Target | undefined} target @param {boolean} isFinger */
  #grab(target, isFinger) {
    const { draft } = this;
    // A finger drags only what is selected, so that it can still scroll the page from a large zone.
    const mayDrag = !isFinger || target?.item === draft.selected;
    draft.select(target?.item);
    if (!target || !mayDrag) return;
    draft.point = target.corner;
    if (target.middleAfter !== undefined) this.#insertAfter(target.middleAfter);
    this.#drag = { from: this.#cursor, points: target.item.points, index: draft.point, moved: target.middleAfter !== undefined };
    this.#isPressTaken = true;
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (!event.isPrimary) return;
    const [drag, { selected, unfinished }, at] = [this.#drag, this.draft, this.#at(event)];
    if (drag && selected) {
      const { points, index, from } = drag;
      const [start, end] = this.stage.place([from, at]);
      if (!drag.moved && distance(start, end) < LEAST_DRAG) return;
      if (!drag.moved) this.draft.remember();
      drag.moved = true;
      /** @type {Point} */
      const by = [at[0] - from[0], at[1] - from[1]];
      selected.points = index === undefined ? shifted(points, by) : points.with(index, shifted([points[index]], by)[0]);
    } else if (unfinished) this.#cursor = at;
    else {
      this.element.classList.toggle("over", !!this.#targetAt(at, MOUSE_REACH));
      return;
    }
    this.draw();
  }

  /** @param {number} index */
  #insertAfter(index) {
    const { selected } = this.draft;
    if (!selected || POINTS_OF[selected.kind]) return;
    this.draft.remember();
    selected.points = selected.points.toSpliced(index + 1, 0, midpoint(selected.points, index));
    this.draft.point = index + 1;
  }

  /** @param {KeyboardEvent} event @returns {Point | undefined} */
  #nudge({ key, shiftKey }) {
    const [direction, step] = [ARROWS[key], shiftKey ? STRIDE : STEP];
    return direction && [direction[0] * step, direction[1] * step];
  }

  /** Returns whether the key meant anything. @param {KeyboardEvent} event */
  #keyWhileDrawing(event) {
    const by = this.#nudge(event);
    if (by) [this.#cursor] = shifted([this.#cursor], by);
    else if (event.key === " ") this.#placePoint(1);
    else if (event.key === "Enter") this.finish();
    else if (event.key === "Escape") this.cancel();
    else if (event.key === "Backspace") this.draft.unfinished?.points.pop();
    else return false;
    return true;
  }

  /** Acts on the point in focus, or else on the whole shape. @param {KeyboardEvent} event */
  #keyOnShape(event) {
    const { draft } = this;
    const { selected } = draft;
    if (!selected?.points.length) return false;
    const point = event.target instanceof SVGElement ? event.target.dataset.point : undefined;
    const [by, index] = [this.#nudge(event), Number(point)];
    const removes = event.key === "Delete" || event.key === "Backspace";
    draft.point = point ? index : undefined;
    if (by) {
      if (!event.repeat) draft.remember();
      const { points } = selected;
      selected.points = point ? points.with(index, shifted([points[index]], by)[0]) : shifted(points, by);
    } else if (point && (event.key === "+" || event.key === "Insert")) this.#insertAfter(index);
    else if (point && removes) {
      draft.removePoint();
      focusKey(this.element, `point${draft.point}`);
    } else if (removes) draft.removeSelected();
    else if (event.key === "Escape") {
      draft.select(undefined);
      this.element.focus();
    } else return false;
    return true;
  }

  /** @param {import("./draft.js").Item} item */
  #handles(item) {
    const corners = this.stage.place(item.points).map(([cx, cy], index) => {
      const label = `Point ${index + 1} at ${item.points[index].join(", ")}`;
      const access = { tabindex: 0, role: "button", "aria-label": label, "data-key": `point${index}` };
      return svg("circle", { class: index === this.draft.point ? "handle chosen" : "handle", cx, cy, r: 7, "data-point": index, ...access });
    });
    return [...this.#middles(item).map(([cx, cy]) => svg("circle", { class: "handle middle", cx, cy, r: 5 })), ...corners];
  }

  /** @param {import("./draft.js").Item} item */
  #shape(item) {
    const placed = this.stage.place(item.points);
    const top = placed.reduce((a, b) => (b[1] < a[1] ? b : a));
    const captions = item.kind === "ground" ? placed.map((point, index) => ({ text: `${index + 1}`, point })) : [{ text: title(item), point: top }];
    return svg(
      "g",
      { class: `${item.kind} ${item === this.draft.selected ? "selected" : ""}` },
      svg("polygon", { points: pointList(placed) }),
      item.kind === "line" && arrow(placed),
      ...captions.map(({ text, point: [x, y] }) => this.stage.caption(text, [x + 8, y - 4])),
    );
  }

  draw() {
    const { items, selected, unfinished } = this.draft;
    const shapes = items.filter((item) => item.points.length).map((item) => this.#shape(item));
    if (unfinished) {
      const [[x, y], ...placed] = this.stage.place([this.#cursor, ...unfinished.points]);
      const outline = svg("polygon", { points: pointList([...placed, [x, y]]) });
      const dots = placed.map(([cx, cy]) => svg("circle", { class: "handle", cx, cy, r: 5 }));
      const cross = svg("path", { class: "arrow", d: `M${x - 10} ${y}h20M${x} ${y - 10}v20` });
      shapes.push(svg("g", { class: `${unfinished.kind} selected` }, outline, ...dots, cross));
    }
    this.element.classList.toggle("drawing", !!unfinished);
    fill(this.element, ...shapes, ...(selected ? this.#handles(selected) : []));
  }
}
