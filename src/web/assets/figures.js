// Draws what second models say about an object: keypoints, outlines and parts.

import { svg } from "./dom.js";
import { pointList } from "./geometry.js";

/** Chains of COCO's 17 keypoints: the head, the arms, the trunk and the legs. */
const CHAINS = [[3, 1, 0, 2, 4], [9, 7, 5, 6, 8, 10], [5, 11], [6, 12], [15, 13, 11, 12, 14, 16]];
const VISIBLE_SCORE = 0.5;

/** `scale` is screen pixels for each of the picture's. @param {Found} object @param {number} scale */
export function figureOf({ keypoints = [], polygons = [], attributes = {} }, scale) {
  /** @param {number[]} point @returns {Point} */
  const placed = ([x, y]) => [x * scale, y * scale];
  /** @param {number[]} keypoint */
  const isVisible = (keypoint) => keypoint[2] >= VISIBLE_SCORE;
  const pairs = keypoints.length === 17 ? CHAINS.flatMap((chain) => chain.slice(1).map((to, index) => [chain[index], to])) : [];
  const limbs = pairs.map((pair) => pair.map((index) => keypoints[index])).filter((ends) => ends.every(isVisible));
  const parts = Object.values(attributes).flatMap(({ box }) => (box ? [box.map((value) => value * scale)] : []));
  return [
    ...polygons.map((points) => svg("polygon", { class: "outline", points: pointList(points.map(placed)) })),
    ...limbs.map((ends) => svg("polyline", { class: "limb", points: pointList(ends.map(placed)) })),
    ...keypoints.filter(isVisible).map(placed).map(([cx, cy]) => svg("circle", { class: "keypoint", cx, cy, r: 1.5 })),
    ...parts.map(([x, y, x2, y2]) => svg("rect", { class: "part", x, y, width: x2 - x, height: y2 - y })),
  ];
}

/** An object's or an event's speed and attributes, in words. @param {Qualities} object */
export function qualitiesOf({ speed_kmh, attributes = {} }) {
  const answers = Object.entries(attributes).map(([stage, { label }]) => `${stage}: ${label}`);
  return speed_kmh === undefined ? answers : [`${Math.round(speed_kmh)} km/h`, ...answers];
}
