// The editor's card that checks a draft, shows its TOML and saves it.

import { Refusal, cameraPath, explain, request } from "./api.js";
import { button, card, h, say, sentence } from "./dom.js";
import { live } from "./live.js";

const CHECK_DELAY_MS = 250;

/**
 * `onSaved` gets what the file holds afterwards.
 * @param {string} camera @param {import("./draft.js").Draft} draft
 * @param {{onSaved: (file: DescribedDrawing) => void, revert: () => void}} actions
 */
export function savingCard(camera, draft, { onSaved, revert }) {
  const problem = h("p", { class: "notice bad", role: "alert", hidden: true });
  const warning = h("p", { class: "notice", role: "note", hidden: true });
  const outcome = h("span", { id: "outcome", class: "muted", role: "status" });
  const toml = h("pre", { tabindex: 0, "aria-label": "TOML", hidden: true });
  const saver = button("Save", () => save(false), { id: "save", class: "primary" });
  const overwriter = button("Save mine anyway", () => save(true), { id: "overwrite", class: "danger", hidden: true });
  let [checked, timer, isSaving] = ["", 0, false];
  /** Counts checks and saves, so that the answer to an earlier one is not shown. */
  let lastRequest = 0;

  /** @param {DescribedDrawing} file */
  function show(file) {
    say(problem, "");
    say(warning, [...file.warnings, ...(file.read_only ? [file.read_only] : [])].map((text) => `${sentence(text)}.`).join("\n"));
    say(toml, file.toml || "# Nothing is drawn yet.");
    // The operator may be switching saving on in the file at this moment.
    if (file.read_only) checkAtNextStatus();
  }

  function checkAtNextStatus() {
    const own = lastRequest;
    live.addEventListener("status", () => own === lastRequest && toml.isConnected && check(), { once: true });
  }

  /** Returns whether the TOML on show is that of the draft. */
  async function check() {
    clearTimeout(timer);
    const [asked, own] = [JSON.stringify(draft.items), ++lastRequest];
    let [why, answer] = [draft.problem(), undefined];
    try {
      if (!why) answer = await (await request(cameraPath(camera, "drawing/check"), { method: "POST", body: draft.edit().body })).json();
    } catch (error) {
      why = explain(error);
      const isInvalid = error instanceof Refusal && error.status === 422;
      if (!isInvalid) checkAtNextStatus();
    }
    if (own !== lastRequest || asked !== JSON.stringify(draft.items)) return false;
    if (answer) show(answer);
    else {
      say(problem, why);
      say(toml, "");
    }
    return !why;
  }

  /** @param {boolean} overwrite */
  async function save(overwrite) {
    if (isSaving || !draft.changed) return;
    clearTimeout(timer);
    say(problem, draft.problem());
    if (draft.problem()) return;
    const edit = draft.edit();
    isSaving = true;
    lastRequest++;
    try {
      const file = await (await request(cameraPath(camera, "drawing"), { method: "PATCH", body: { ...edit.body, overwrite } })).json();
      edit.onSaved();
      overwriter.hidden = true;
      show(file);
      refresh();
      say(outcome, draft.changed ? "Not saved" : "Saved");
      onSaved(file);
    } catch (error) {
      overwriter.hidden = !(error instanceof Refusal && error.status === 409);
      say(problem, `${explain(error)}\nNothing was saved, and your work is still here.`);
      say(toml, "");
    }
    isSaving = false;
  }

  async function copy() {
    if (!(await check())) return say(outcome, "Not copied");
    getSelection()?.selectAllChildren(toml);
    try {
      await navigator.clipboard.writeText(toml.textContent ?? "");
      say(outcome, "Copied");
    } catch {
      // There is no clipboard on plain HTTP.
      say(outcome, "Selected; copy it");
    }
  }

  /** Call after the draft may have changed. */
  function refresh() {
    saver.ariaDisabled = String(!draft.changed);
    if (checked === JSON.stringify(draft.items)) return;
    checked = JSON.stringify(draft.items);
    say(outcome, draft.changed ? "Not saved" : "");
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_DELAY_MS);
  }

  const actions = h("div", { class: "row" }, saver, button("Copy", copy, { id: "copy" }), button("Revert", revert, { id: "revert" }), outcome);
  const report = h("div", { class: "stack report" }, problem, overwriter, warning, toml);
  return { element: card("In the config file", actions, report), refresh, outcome };
}
