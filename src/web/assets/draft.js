// A camera's shapes while they are edited: one list, with undo.

/** @typedef {"zone" | "line" | "motion_mask" | "object_mask"} Kind */
/** @typedef {{kind: Kind, name: string, points: Point[], dwell: string, labels: string, anchor: string, others: object}} Item */

/** @type {Record<Kind, string>} */
export const KINDS = { zone: "Zone", line: "Line", motion_mask: "Motion mask", object_mask: "Object mask" };

/** @param {Item} item */
export function isNamed(item) {
  return item.kind === "zone" || item.kind === "line";
}

/** @param {Item} item */
export function title(item) {
  return isNamed(item) ? item.name : KINDS[item.kind];
}

/** `others` holds the keys that the editor does not show, so that saving keeps them.
 * @param {Kind} kind @param {string} name @param {Shapes["zones"][string]} shape @returns {Item} */
function makeItem(kind, name, { points, dwell, labels, anchor, ...others }) {
  return { kind, name, points, dwell: dwell ?? "", labels: labels?.join(", ") ?? "", anchor: anchor ?? "", others };
}

export class Draft {
  /** @type {Item | undefined} */
  selected;
  /** @type {string[]} */
  #earlier = [];

  /** @param {ShapesFile} file */
  constructor({ shapes, revision }) {
    this.revision = revision;
    this.items = [
      ...Object.entries(shapes.zones).map(([name, zone]) => makeItem("zone", name, zone)),
      ...Object.entries(shapes.lines).map(([name, line]) => makeItem("line", name, line)),
      ...shapes.motion_masks.map((points) => makeItem("motion_mask", "", { points })),
      ...shapes.object_masks.map((points) => makeItem("object_mask", "", { points })),
    ];
    this.saved = JSON.stringify(this.items);
  }

  get changed() {
    return JSON.stringify(this.items) !== this.saved;
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  /** Call before a change. */
  remember() {
    this.#earlier.push(JSON.stringify(this.items));
  }

  undo() {
    const index = this.selected ? this.items.indexOf(this.selected) : -1;
    this.items = JSON.parse(this.#earlier.pop() ?? JSON.stringify(this.items));
    this.selected = this.items[index];
  }

  /** @param {Kind} kind @param {Point[]} points */
  add(kind, points) {
    this.remember();
    let number = 1;
    while (this.items.some((item) => item.name === `${kind}${number}`)) number++;
    this.selected = makeItem(kind, `${kind}${number}`, { points });
    this.items.push(this.selected);
  }

  removeSelected() {
    this.remember();
    this.items = this.items.filter((item) => item !== this.selected);
    this.selected = undefined;
  }

  /** What the node cannot see, because two equal names would reach it as one. */
  problem() {
    const names = this.items.filter(isNamed).map((item) => `${item.kind}s are called “${item.name.trim()}”`);
    if (this.items.some((item) => isNamed(item) && !item.name.trim())) return "Every zone and line needs a name.";
    const twice = names.find((name, index) => names.indexOf(name) !== index);
    return twice ? `Two ${twice}; rename one.` : "";
  }

  /** @returns {Shapes} */
  shapes() {
    /** @param {Kind} kind */
    const all = (kind) => this.items.filter((item) => item.kind === kind);
    /** @param {Item} item */
    const entry = ({ name, points, dwell, labels, anchor, others }) => {
      const list = labels.split(",").map((label) => label.trim()).filter(Boolean);
      return [name.trim(), { ...others, points, dwell: dwell.trim() || undefined, labels: list.length ? list : undefined, anchor: anchor || undefined }];
    };
    return {
      zones: Object.fromEntries(all("zone").map(entry)),
      lines: Object.fromEntries(all("line").map(entry)),
      motion_masks: all("motion_mask").map((item) => item.points),
      object_masks: all("object_mask").map((item) => item.points),
    };
  }
}
