// Recent events with their snapshots.

import { explain, request } from "./api.js";
import { byName, cameraLink, fill, h, say, sentence } from "./dom.js";
import { live, onStatus } from "./live.js";

const SHOWN = 60;
const REFRESH_MS = 1000;
/** An event comes before its snapshot is encoded. */
const SNAPSHOT_RETRY_MS = 1500;
const TYPES = "alert object object.start object.update object.end zone zone.enter zone.dwell zone.exit line.cross camera".split(" ");

/** @param {NodeEvent} event */
function inWords({ type, label = "", zone, line, direction, direction_name, alert, reason, stationary, initial, dwell_seconds = 0 }) {
  const [who, stay] = [sentence(label), `${Math.round(dwell_seconds)}\u00a0s`];
  /** @type {Record<string, string>} */
  const words = {
    "object.start": `${who} ${initial ? "was already there" : "appeared"}`,
    "object.update": `${who} is ${stationary ? "stationary" : "moving"}`,
    "object.end": `${who} is gone (${reason?.replaceAll("_", " ")})`,
    "zone.enter": `${who} entered ${zone}`,
    "zone.dwell": `${who} in ${zone} for ${stay}`,
    "zone.exit": `${who} left ${zone} after ${stay}`,
    "line.cross": `${who} crossed ${line} ${direction_name ?? direction}`,
    alert: `Alert ${alert}: ${label}`,
    "camera.online": "Camera online",
    "camera.offline": `Camera offline: ${reason}`,
    "camera.frozen": "The picture is frozen",
    "camera.moved": "The camera moved",
  };
  return words[type] ?? type;
}

/** @param {NodeEvent} event */
function snapshot({ track, picture }) {
  const src = picture ? `.${picture}` : `api/snapshots/${track}.jpg`;
  const image = h("img", { loading: "lazy", alt: "", src });
  let tries = 0;
  image.addEventListener("error", () => {
    if (++tries > 2) image.remove();
    else setTimeout(() => image.setAttribute("src", `${src}?try=${tries}`), SNAPSHOT_RETRY_MS);
  });
  return h("a", { href: src, target: "_blank", "aria-label": `Snapshot of track ${track}` }, image);
}

/** @param {NodeEvent} event */
function eventRow(event) {
  const time = new Date(event.time);
  const today = time.toDateString() === new Date().toDateString();
  const when = h("time", { datetime: event.time }, today ? time.toLocaleTimeString() : time.toLocaleString());
  const text = [
    h("strong", {}, inWords(event)),
    h("span", {}, h("a", { href: cameraLink(event.camera) }, event.camera), " · ", when),
    h("small", { class: "muted" }, event.track === undefined ? event.type : `${event.type} · #${event.track}`),
  ];
  if (event.clip) text.push(h("a", { href: `.${event.clip}`, target: "_blank" }, "Play the clip"));
  const picture = h("div", { class: "thumb" }, event.track !== undefined && snapshot(event));
  return h("li", { class: "event card", "data-type": event.type }, picture, h("div", {}, ...text));
}

/** @param {URLSearchParams} filter @param {AbortSignal} signal */
export function eventsPage(filter, signal) {
  const [list, nothing] = [h("ol", { class: "events" }), h("p", { class: "empty", hidden: true })];
  /** @type {Map<string, HTMLElement>} */
  let rows = new Map();
  let [stale, paused] = [false, false];

  /** @param {string} key @param {string} all */
  function chooser(key, all) {
    const select = h("select", { name: key, "aria-label": sentence(key) });
    const known = new Set(filter.getAll(key));
    /** @param {string[]} values */
    const offer = (values) => {
      if (select.length && values.every((value) => known.has(value))) return;
      for (const value of values) known.add(value);
      /** @param {string} value */
      const option = (value) => h("option", { value }, key === "type" && !value.includes(".") ? `${value}.*` : value);
      fill(select, h("option", { value: "" }, all), ...[...known].sort(byName).map(option));
      select.value = filter.get(key) ?? "";
    };
    select.addEventListener("change", () => {
      if (select.value) filter.set(key, select.value);
      else filter.delete(key);
      history.replaceState(null, "", `#/events?${filter}`);
      load();
    });
    offer(key === "type" ? TYPES : []);
    return { select, offer };
  }
  const [cameras, labels, types] = [chooser("camera", "All cameras"), chooser("label", "All labels"), chooser("type", "All types")];

  async function load() {
    const asked = String(filter);
    stale = false;
    try {
      /** @type {NodeEvent[]} */
      const events = await (await request(`events?limit=${SHOWN}&${asked}`, { signal })).json();
      if (asked !== String(filter)) return;
      const next = new Map(events.map((event) => [event.id, rows.get(event.id) ?? eventRow(event)]));
      // Rows that stay are not moved, so they keep their pictures and the focus.
      for (const [id, row] of rows) if (!next.has(id)) row.remove();
      [...next.values()].forEach((row, index) => {
        if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
      });
      rows = next;
      labels.offer(events.flatMap((event) => event.label ?? []));
      say(nothing, events.length ? "" : asked ? "No recent event matches." : "Nothing has happened since the node started.");
    } catch (error) {
      say(nothing, explain(error));
    }
  }

  const pause = h("button", { type: "button" }, "Pause");
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
  });
  function markStale() {
    stale = true;
    // The history has an event a moment after it is announced.
    setTimeout(() => (stale = true), REFRESH_MS);
  }
  for (const kind of ["event", "open"]) live.addEventListener(kind, markStale, { signal });
  const timer = setInterval(() => stale && !paused && load(), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  onStatus(signal, (status) => cameras.offer(Object.keys(status.cameras)));
  load();
  const filters = h("div", { class: "row filters" }, cameras.select, labels.select, types.select, pause);
  return h("div", {}, h("div", { class: "heading" }, h("h1", {}, "Events"), filters), list, nothing);
}
