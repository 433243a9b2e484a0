// A camera's picture with its overlay. The overlay is in screen pixels, so strokes and text keep their size.

import { conditionOf } from "./condition.js";
import { fill, h, say, svg } from "./dom.js";
import { figureOf, qualitiesOf } from "./figures.js";
import { pointList } from "./geometry.js";

/** @typedef {"objects" | "shapes" | "motion" | "regions" | "masks" | "rejected"} Layer */

const TRACK_COLOURS = 8;
const TRAIL_MS = 4000;
/** A narrower stage has no room for captions. */
const ROOMY = 520;
/** Of a caption, in a wide font. */
const CHARACTER_WIDTH = 7.5;
const LINE_HEIGHT = 13;
/** In seconds: the age up to which a picture is live, and from which it is marked as old. */
const [LIVE_AGE, OLD_AGE] = [2, 10];

/** @type {Record<string, string>} */
export const REJECTIONS = { masked: "in a mask", too_small: "too small", too_large: "too large", low_score: "low score" };

/** An arrow across the line's middle, pointing forward. @param {Point[]} ends */
export function arrow([[x1, y1], [x2, y2]]) {
  const angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI - 90;
  const transform = `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${angle})`;
  return svg("path", { class: "arrow", d: "M0 0H16M10 -5L16 0L10 5", transform });
}

export class Stage {
  /** @type {View | undefined} */
  view;
  /** Of the picture that is shown. */
  pixels = 0;
  /** @type {(view: View) => void} */
  onView = () => undefined;
  /** @type {Map<number, {at: number, foot: Point}[]>} */
  #trails = new Map();
  #image = h("img", { alt: "", hidden: true });
  #overlay = svg("svg", { class: "overlay", "aria-hidden": "true" });
  #notice = h("p", { class: "curtain", hidden: true });
  #age = h("span", { class: "age", hidden: true });
  /** When the picture's frame reached the node, on the clock of `performance`. */
  #arrived = 0;
  /** @type {CameraStatus | undefined} */
  #camera;
  element = h("div", { class: "stage" }, this.#image, this.#overlay, this.#notice, this.#age);

  /** @param {Set<Layer>} layers */
  constructor(layers) {
    this.layers = layers;
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** Swaps the picture and its overlay together. @param {View} view @param {() => boolean} isStillWanted */
  async show(view, isStillWanted) {
    const image = h("img", { alt: "", draggable: "false", src: `data:image/jpeg;base64,${view.jpeg}` });
    await image.decode();
    if (!isStillWanted()) return;
    this.#image.replaceWith(image);
    this.#image = image;
    this.view = view;
    this.pixels = image.naturalWidth * image.naturalHeight;
    this.element.style.setProperty("--aspect", String(view.width / view.height));
    const at = performance.now();
    this.#arrived = at - view.age_seconds * 1000;
    this.tellAge();
    /** @param {Found} object @returns {[number, {at: number, foot: Point}[]]} */
    const extended = ({ track = 0, box: [x1, , x2, y2] }) => {
      const recent = (this.#trails.get(track) ?? []).filter((step) => at - step.at < TRAIL_MS);
      return [track, [...recent, { at, foot: [(x1 + x2) / 2 / view.width, y2 / view.height] }]];
    };
    this.#trails = new Map(view.objects.filter((object) => object.track !== undefined).map(extended));
    this.draw();
    this.onView(view);
  }

  /** Its shapes stay, since the editor needs them. */
  dropPicture() {
    this.#image.removeAttribute("src");
    this.#image.hidden = true;
  }

  get hasPicture() {
    return !this.#image.hidden;
  }

  /** Says why there is no live picture. @param {string} name @param {CameraStatus | undefined} camera */
  explain(name, camera) {
    const { tone, words } = conditionOf(name, camera);
    say(this.#notice, tone === "bad" || camera?.state !== "online" ? words : "");
    if (!this.view && camera?.width) this.element.style.setProperty("--aspect", String(camera.width / camera.height));
    this.#camera = camera;
    this.tellAge();
  }

  tellAge() {
    if (!this.view) return;
    const seconds = Math.floor((performance.now() - this.#arrived) / 1000);
    const age = seconds < LIVE_AGE ? "Live" : seconds < 120 ? `${seconds} s old` : `${Math.floor(seconds / 60)} min old`;
    // A frozen camera sends new frames of an old picture.
    say(this.#age, this.#camera?.frozen ? "" : this.#camera?.asleep ? `${age} · asleep` : age);
    this.#age.classList.toggle("old", seconds >= OLD_AGE);
  }

  /** From fractions of the picture to screen pixels. @param {Point[]} points @returns {Point[]} */
  place(points) {
    const { clientWidth, clientHeight } = this.element;
    return points.map(([x, y]) => [x * clientWidth, y * clientHeight]);
  }

  /** Above a point, moved into the picture if need be. @param {string} text @param {Point} point */
  caption(text, [x, y]) {
    const room = this.element.clientWidth - CHARACTER_WIDTH * text.length;
    return svg("text", { x: Math.max(3, Math.min(x, room)), y: Math.max(13, Math.min(y - 5, this.element.clientHeight - 3)) }, text);
  }

  draw() {
    const { view } = this;
    if (!view) return;
    const scale = this.element.clientWidth / view.width;
    const roomy = this.element.clientWidth >= ROOMY;
    /** @param {string} kind @param {Box} box @param {string} [text] */
    const box = (kind, [x1, y1, x2, y2], text) => {
      const place = { x: x1 * scale, y: y1 * scale, width: (x2 - x1) * scale, height: (y2 - y1) * scale, rx: 2 };
      return svg("g", { class: kind }, svg("rect", place), text && this.caption(text, [place.x, place.y]));
    };
    /** @param {string} kind @param {Point[]} points @param {string} text */
    const shape = (kind, points, text) => {
      const placed = this.place(points);
      const top = placed.reduce((a, b) => (b[1] < a[1] ? b : a));
      const outline = svg("polygon", { points: pointList(placed) });
      return svg("g", { class: kind }, outline, kind === "line" && arrow(placed), this.caption(text, top));
    };
    /** @param {Found} found */
    const object = (found) => {
      const { label, track, score, held, identity, box: corners } = found;
      const colour = track === undefined ? "untracked" : `track${track % TRACK_COLOURS}`;
      const words = [label, track !== undefined && `#${track}`, held ? "held" : score.toFixed(2)].filter(Boolean);
      const notes = roomy ? [...qualitiesOf(found), ...(identity === undefined ? [] : [`identity ${identity}`])] : [];
      const group = box(`object ${colour} ${held ? "held" : ""}`, corners, roomy ? words.join(" ") : undefined);
      const below = notes.map((note, row) => this.caption(note, [corners[0] * scale, corners[3] * scale + 5 + (row + 1) * LINE_HEIGHT]));
      group.append(...figureOf(found, scale), ...below);
      const trail = this.#trails.get(track ?? -1)?.map((step) => step.foot);
      if (trail) group.append(svg("polyline", { points: pointList(this.place(trail)) }));
      return group;
    };
    /** @param {View["rejected"][number]} found */
    const rejected = ({ label, reason, box: corners }) => box("rejected", corners, roomy ? `${label}: ${REJECTIONS[reason]}` : undefined);
    const { shapes, counts } = view;
    /** In painting order. @type {[Layer, () => SVGElement[]][]} */
    const layers = [
      ["masks", () => shapes.motion_masks.map((points) => shape("motion_mask", points, "motion mask"))],
      ["masks", () => shapes.object_masks.map((points) => shape("object_mask", points, "object mask"))],
      ["regions", () => view.regions.map(({ source: { x, y, width, height } }) => box("region", [x, y, x + width, y + height]))],
      ["motion", () => view.motion.map((corners) => box("motion", corners))],
      ["rejected", () => view.rejected.map(rejected)],
      ["shapes", () => Object.entries(shapes.zones).map(([name, zone]) => shape("zone", zone.points, `${name} · ${counts.zones[name] ?? 0}`))],
      ["shapes", () => Object.entries(shapes.lines).map(([name, line]) => shape("line", line.points, `${name} · ${crossings(counts.lines[name], line.names)}`))],
      ["objects", () => view.objects.map(object)],
    ];
    fill(this.#overlay, ...layers.flatMap(([layer, paint]) => (this.layers.has(layer) ? paint() : [])));
    thinOut([...this.#overlay.querySelectorAll("text")]);
  }
}

/** @param {Counts["lines"][string] | undefined} line @param {string[] | null} names */
function crossings(line, names) {
  return [line?.forward, line?.backward].map((count, way) => `${count ?? 0} ${names?.[way] ?? ""}`.trim()).join(" / ");
}

/** Of captions that collide, the one painted last stays. @param {SVGTextElement[]} captions */
function thinOut(captions) {
  /** @type {{left: number, right: number, y: number}[]} */
  const kept = [];
  for (const caption of captions.toReversed()) {
    const [left, y] = ["x", "y"].map((name) => Number(caption.getAttribute(name)));
    const right = left + CHARACTER_WIDTH * (caption.textContent ?? "").length;
    if (kept.some((other) => left < other.right && other.left < right && Math.abs(y - other.y) < LINE_HEIGHT)) caption.remove();
    else kept.push({ left, right, y });
  }
}
