// What the review and counts pages share: filters that live in the address, and times on the node's clock.

import { explain, request } from "./api.js";
import { byName, fill, h } from "./dom.js";
import { configChanges, live, privacyChanges } from "./live.js";

/**
 * A page that is built once the node has described its config, and again when that changes.
 * @param {AbortSignal} signal @param {(site: Site, until: AbortSignal) => import("./dom.js").Child[]} build
 */
export function pageWithSite(signal, build) {
  const page = h("div");
  let [shown, building] = ["", new AbortController()];
  let loadedAt = -1;
  const load = async () => {
    const askedAt = configChanges;
    if (askedAt === loadedAt) return;
    try {
      /** @type {Site} */
      const site = await (await request("console", { signal })).json();
      loadedAt = askedAt;
      // The count of encoded pictures changes all the time, and is no part of the config.
      const described = JSON.stringify({ ...site, pictures: undefined, privacyChanges });
      if (described === shown) return;
      building.abort();
      [shown, building] = [described, new AbortController()];
      fill(page, ...build(site, AbortSignal.any([signal, building.signal])));
    } catch (error) {
      if (!shown) fill(page, h("p", { class: "empty" }, explain(error)));
    }
  };
  live.addEventListener("status", load, { signal });
  load();
  return page;
}

/** @param {string} consequence */
export function historyAdvice(consequence) {
  return h("p", { class: "notice", role: "note" }, `${consequence} Add a line with `, h("code", {}, "[history]"), " to the config file.");
}

/** @param {Site} site @param {Intl.DateTimeFormatOptions} options */
export function clockOf({ timezone }, options) {
  return new Intl.DateTimeFormat(undefined, { ...options, timeZone: timezone ?? undefined });
}

export class Filters {
  /** @param {string} page @param {URLSearchParams} values @param {() => void} changed */
  constructor(page, values, changed) {
    this.page = page;
    this.values = values;
    this.changed = changed;
  }

  /** @param {string} key @param {string} text @param {HTMLInputElement | HTMLSelectElement} control */
  #bind(key, text, control) {
    control.name = key;
    control.value = this.values.get(key) ?? "";
    control.addEventListener("change", () => {
      if (control.value.trim()) this.values.set(key, control.value.trim());
      else this.values.delete(key);
      history.replaceState(null, "", `#/${this.page}?${this.values}`);
      this.changed();
    });
    return h("label", {}, text, control);
  }

  /** A value from the address is offered too. @param {string} key @param {string} text @param {[value: string, words: string][]} choices */
  choice(key, text, choices) {
    const given = this.values.get(key) ?? "";
    const all = choices.some(([value]) => value === given) ? choices : [...choices, [given, given]];
    return this.#bind(key, text, h("select", {}, ...all.map(([value, words]) => h("option", { value }, words))));
  }

  /** Left out if there is nothing to choose. @param {string} key @param {string} text @param {string[]} names */
  name(key, text, names) {
    /** @type {[string, string][]} */
    const choices = names.toSorted(byName).map((name) => [name, name]);
    return (names.length > 0 || this.values.has(key)) && this.choice(key, text, [["", "All"], ...choices]);
  }

  /** Takes any text, because some labels are only in a model's file. @param {string[]} known */
  label(known) {
    const field = this.#bind("label", "Label", h("input", { type: "search", list: "labels", placeholder: "All", autocapitalize: "off" }));
    field.append(h("datalist", { id: "labels" }, ...known.map((value) => h("option", { value }))));
    return field;
  }

  /** The address may hold a time that the picker cannot show, such as `2h`. @param {string} key @param {string} text */
  time(key, text) {
    const fitsPicker = /^(\d{4}-\d\d-\d\dT\d\d:\d\d)?$/.test(this.values.get(key) ?? "");
    return this.#bind(key, text, h("input", { type: fitsPicker ? "datetime-local" : "text" }));
  }

  /** Left out unless the address has it. @param {string} key @param {string} text */
  given(key, text) {
    return this.values.has(key) && this.#bind(key, text, h("input", { type: "search" }));
  }
}
