// The page for a camera's zones, lines and masks.

import { Refusal, cameraPath, explain, request } from "./api.js";
import { LARGEST_PICTURE, cameraHeading } from "./camera.js";
import { card, fill, h, say, sentence } from "./dom.js";
import { Draft, KINDS, isNamed, title } from "./draft.js";
import { onStatus } from "./live.js";
import { play } from "./pictures.js";
import { Sketch } from "./sketch.js";
import { Stage } from "./stage.js";

const CHECK_DELAY_MS = 250;

/** @type {Record<import("./draft.js").Kind, string>} */
const MEANINGS = {
  zone: "An object is inside when the chosen point of its box is.",
  line: "The arrow points forward.",
  motion_mask: "Motion here does not wake the detector.",
  object_mask: "Objects that stand here are ignored.",
};

const ANCHORS = { bottom: "Bottom, where it stands", center: "Centre", top: "Top" };

/** By camera, so that a look at another page loses nothing. @type {Map<string, Draft>} */
const drafts = new Map();

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some((draft) => draft.changed)) event.preventDefault();
});

/** @param {string} text @param {() => unknown} onclick @param {import("./dom.js").Attributes} more */
function button(text, onclick, more = {}) {
  return h("button", { type: "button", "data-key": text, onclick, ...more }, text);
}

/** @param {Sketch} sketch */
function hintFor({ drawing, draft }) {
  const keys = "By keyboard: arrows move, Space places a point, Enter finishes, Escape cancels.";
  if (drawing) return `${drawing.kind === "line" ? "Click both ends." : "Click each corner, then the first again."} ${keys}`;
  if (!draft.selected) return "Add a shape, or choose one to change it.";
  return "Drag the shape or its points. By keyboard: Tab goes to a point, arrows move it, + adds one, Delete removes it.";
}

/** @param {Draft} draft @param {import("./draft.js").Item} item @param {() => void} changed */
function fields(draft, item, changed) {
  /** @param {"name" | "dwell" | "labels"} key @param {string} text @param {string} placeholder */
  const field = (key, text, placeholder) => {
    const input = h("input", { name: key, value: item[key], placeholder, autocomplete: "off", autocapitalize: "off" });
    input.addEventListener("focus", () => input.addEventListener("beforeinput", () => draft.remember(), { once: true }));
    input.addEventListener("input", () => {
      item[key] = input.value;
      changed();
    });
    return h("label", {}, text, input);
  };
  const options = Object.entries(ANCHORS).map(([value, text]) => h("option", { value, selected: value === item.anchor }, text));
  const anchor = h("select", { name: "anchor" }, ...options);
  anchor.addEventListener("change", () => {
    draft.remember();
    item.anchor = anchor.value;
    changed();
  });
  return [
    h("p", { class: "muted" }, MEANINGS[item.kind]),
    isNamed(item) && field("name", "Name", ""),
    isNamed(item) && field("labels", "Labels", "All, or such as person, car"),
    isNamed(item) && h("label", {}, "Point of the box that counts", anchor),
    item.kind === "zone" && field("dwell", "Report a stay after", "Never, or such as 30s"),
  ];
}

/** @param {string} camera @param {Stage} stage @param {Draft} draft @param {ShapesFile} file @param {() => void} reload */
function workbench(camera, stage, draft, file, reload) {
  const [tools, list, actions] = [h("div", { class: "row" }), h("div", { class: "shapes" }), h("div", { class: "row" })];
  const [form, hint] = [h("div", { class: "stack" }), h("p", { id: "hint", class: "muted" })];
  const problem = h("p", { class: "notice bad", role: "alert", hidden: true });
  const warning = h("p", { class: "notice", role: "note", hidden: true });
  const outcome = h("span", { class: "muted", role: "status" });
  const toml = h("pre", { tabindex: 0, "aria-label": "TOML" });
  const sketch = new Sketch(stage, draft, update);
  /** @type {import("./draft.js").Item | undefined} */
  let inForm;
  let [checked, timer, saving] = ["", 0, false];

  async function check() {
    const asked = checked;
    try {
      const body = { shapes: draft.shapes() };
      const answer = await (await request(cameraPath(camera, "shapes/check"), { method: "POST", body })).json();
      if (asked !== checked) return;
      say(warning, answer.warnings.map((/** @type {string} */ text) => `${sentence(text)}.`).join(" "));
      toml.textContent = answer.toml || "# Nothing is drawn yet.";
      say(problem, draft.problem());
    } catch (error) {
      if (asked === checked) say(problem, draft.problem() || explain(error));
    }
  }

  async function save() {
    if (saving || !draft.changed) return;
    say(problem, draft.problem());
    if (draft.problem()) return;
    const [body, sent] = [{ shapes: draft.shapes(), revision: draft.revision }, JSON.stringify(draft.items)];
    saving = true;
    try {
      draft.revision = (await (await request(cameraPath(camera, "shapes"), { method: "PUT", body })).json()).revision;
      draft.saved = sent;
      update();
      say(outcome, "Saved");
    } catch (error) {
      const stale = error instanceof Refusal && error.status === 409;
      say(problem, stale ? "The config file has changed meanwhile, so nothing was saved. Copy the TOML to keep your work, then choose Revert." : explain(error));
    }
    saving = false;
  }

  async function copy() {
    getSelection()?.selectAllChildren(toml);
    try {
      await navigator.clipboard.writeText(toml.textContent ?? "");
      say(outcome, "Copied");
    } catch {
      // There is no clipboard on plain HTTP.
      say(outcome, "Selected; copy it");
    }
  }

  /** @param {() => void} action */
  const andUpdate = (action) => () => {
    action();
    update();
  };

  function update() {
    const kinds = /** @type {import("./draft.js").Kind[]} */ (Object.keys(KINDS));
    const adders = kinds.map((kind) => button(`Add ${KINDS[kind].toLowerCase()}`, () => sketch.begin(kind), { id: `add-${kind}` }));
    const undo = button("Undo", andUpdate(() => draft.undo()), { class: "end", "aria-disabled": String(!draft.canUndo) });
    const finish = button("Finish", () => sketch.finish(), { class: "primary", disabled: !sketch.canFinish });
    fill(tools, ...(sketch.drawing ? [finish, button("Cancel", () => sketch.cancel())] : [...adders, undo]));
    const rows = draft.items.map((item, index) => {
      const onclick = () => {
        draft.selected = item;
        sketch.cancel();
      };
      const attributes = { type: "button", class: item.kind, "aria-pressed": String(item === draft.selected), "data-key": index, onclick };
      return h("button", attributes, h("span", {}, title(item)), isNamed(item) && h("small", { class: "muted" }, item.kind));
    });
    fill(list, ...rows, !rows.length && h("p", { class: "muted" }, "Nothing is drawn yet."));
    if (inForm !== draft.selected) {
      inForm = draft.selected;
      const remove = () => {
        draft.removeSelected();
        sketch.cancel();
      };
      fill(form, ...(inForm ? [...fields(draft, inForm, update), button("Delete this shape", remove, { class: "danger" })] : []));
    }
    const saver = button("Save", save, { id: "save", class: "primary", "aria-disabled": String(!draft.changed) });
    fill(actions, !file.read_only && saver, button("Copy", copy), button("Revert", reload), outcome);
    say(hint, hintFor(sketch));
    sketch.draw();
    if (checked === JSON.stringify(draft.items)) return;
    checked = JSON.stringify(draft.items);
    say(outcome, draft.changed ? "Not saved" : "");
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_DELAY_MS);
  }

  toml.textContent = file.toml;
  update();
  const readOnly = file.read_only && h("p", { class: "notice" }, `${sentence(file.read_only)}.`);
  return [
    h("div", { class: "stack" }, tools, h("div", { class: "well large" }, stage.element), hint),
    h("div", { class: "stack" }, card("Shapes", list, form), card("In the config file", problem, warning, actions, readOnly, toml)),
  ];
}

/** @param {string} camera @param {AbortSignal} signal */
export function editorPage(camera, signal) {
  const body = h("div", { class: "split" });
  let shown = new AbortController();

  async function load() {
    try {
      /** @type {ShapesFile} */
      const file = await (await request(cameraPath(camera, "shapes"), { signal })).json();
      shown.abort();
      shown = new AbortController();
      const [stage, until] = [new Stage(new Set(["objects"])), AbortSignal.any([signal, shown.signal])];
      play(camera, stage, LARGEST_PICTURE, until);
      onStatus(until, ({ cameras }) => stage.explain(cameras[camera]));
      const kept = drafts.get(camera);
      const draft = kept?.changed ? kept : new Draft(file);
      draft.revision ??= file.revision;
      drafts.set(camera, draft);
      const revert = () => {
        drafts.delete(camera);
        load();
      };
      fill(body, ...workbench(camera, stage, draft, file, revert));
    } catch (error) {
      fill(body, h("p", { class: "notice bad" }, explain(error)));
    }
  }

  load();
  return h("div", {}, cameraHeading(camera, true), body);
}
