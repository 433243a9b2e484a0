// Small plots of the statuses that this tab has received.

import { h, svg } from "./dom.js";
import { pointList } from "./geometry.js";
import { samples } from "./live.js";

/** A plot spans at least this many samples, and grows with them. */
const SHORTEST = 15;
/** Rates are taken over this many samples, which steadies those of slow cameras. */
const SPAN = 3;

/** @typedef {(status: Status) => number | undefined} Reading */
/** @typedef {(number | undefined)[]} Series */

/** @param {Reading} read @returns {Series} */
export function level(read) {
  return samples.map(({ status }) => read(status));
}

/** A counter's growth for each second, or for each unit of `per`. @param {Reading} read @param {Reading} [per] @returns {Series} */
export function rate(read, per) {
  const [counts, units] = [level(read), per ? level(per) : samples.map(({ at }) => at)];
  return counts.map((_, index) => {
    const [more, over] = [counts, units].map((all) => (all[index] ?? NaN) - (all[Math.max(0, index - SPAN)] ?? NaN));
    return more >= 0 && over > 0 ? more / over : undefined;
  });
}

/** @param {number | undefined} value */
function figure(value) {
  if (value === undefined) return "–";
  return value.toLocaleString(undefined, { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/**
 * The latest value, and its course from zero up.
 * @param {string} title @param {Series} series @param {string} unit
 * @param {{top?: number, warn?: number}} scale The least height of the plot, and the value above which it warns.
 */
export function plot(title, series, unit, { top = 1, warn = Infinity } = {}) {
  const highest = Math.max(0, ...series.map((value) => value ?? 0));
  const [height, steps] = [Math.max(top, highest * 1.15), Math.max(SHORTEST, series.length - 1)];
  /** @type {Point[]} */
  const points = [];
  series.forEach((value, index) => {
    if (value !== undefined) points.push([100 - (100 * (series.length - 1 - index)) / steps, 29 - (28 * value) / height]);
  });
  const last = series.at(-1);
  const picture = svg(
    "svg",
    { viewBox: "0 0 100 30", preserveAspectRatio: "none", role: "img", "aria-label": `Highest: ${figure(highest)} ${unit}` },
    points.length > 1 && svg("polygon", { points: pointList([[points[0][0], 30], ...points, [points[points.length - 1][0], 30]]) }),
    svg("polyline", { points: pointList(points) }),
  );
  const caption = h("figcaption", {}, h("span", { class: "muted" }, title), h("b", {}, figure(last), h("small", {}, ` ${unit}`)));
  return h("figure", { class: (last ?? 0) > warn ? "plot warn" : "plot", title: `Highest: ${figure(highest)} ${unit}` }, caption, picture);
}
