// The editor's cards that check a draft, show its TOML and save it.

import { Refusal, cameraPath, explain, request } from "./api.js";
import { button, card, h, say, sentence } from "./dom.js";
import { configChanges, live } from "./live.js";

const CHECK_DELAY_MS = 250;

/**
 * `onSaved` gets what the file holds afterwards.
 * @param {string} camera @param {import("./draft.js").Draft} draft
 * @param {{onSaved: (file: DescribedDrawing) => void, revert: () => void}} actions
 */
export function savingCards(camera, draft, { onSaved, revert }) {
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
  }

  /** Checks again at the first status at which it is due. @param {() => boolean} isDue */
  function checkWhen(isDue) {
    const own = lastRequest;
    const atStatus = () => {
      if (own !== lastRequest || !toml.isConnected) return;
      if (isDue()) check();
      else checkWhen(isDue);
    };
    live.addEventListener("status", atStatus, { once: true });
  }

  /** Returns whether the TOML on show is that of the draft. */
  async function check() {
    clearTimeout(timer);
    const [asked, own] = [JSON.stringify(draft.items), ++lastRequest];
    const askedAt = configChanges;
    let why = draft.problem();
    /** @type {DescribedDrawing | undefined} */
    let answer;
    try {
      if (!why) answer = await (await request(cameraPath(camera, "drawing/check"), { method: "POST", body: draft.edit().body })).json();
    } catch (error) {
      why = explain(error);
      const isInvalid = error instanceof Refusal && error.status === 422;
      if (!isInvalid) checkWhen(() => true);
    }
    if (own !== lastRequest || asked !== JSON.stringify(draft.items)) return false;
    // The operator may be switching saving on in the file at this moment.
    if (answer?.read_only) checkWhen(() => configChanges !== askedAt);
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
    if (draft.problem()) return problem.scrollIntoView({ block: "nearest" });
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
      problem.scrollIntoView({ block: "nearest" });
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

  const actions = h("div", { class: "card row saving" }, saver, button("Copy", copy, { id: "copy" }), button("Revert", revert, { id: "revert" }), outcome);
  const report = h("div", { class: "stack report" }, problem, overwriter, warning, toml);
  return { parts: [actions, card("In the config file", report)], refresh, outcome };
}
