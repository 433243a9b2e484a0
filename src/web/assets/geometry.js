// Points and polygons.

/** @param {Point[]} points */
export function pointList(points) {
  return points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
}

/** A point within the picture, in fractions with three decimals. @param {Point} point @returns {Point} */
export function tidy([x, y]) {
  /** @param {number} value */
  const fraction = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;
  return [fraction(x), fraction(y)];
}

/** Moves points together, as far as the picture allows. @param {Point[]} points @param {Point} by */
export function shifted(points, by) {
  const [dx, dy] = by.map((length, axis) => {
    const values = points.map((point) => point[axis]);
    return Math.min(1 - Math.max(...values), Math.max(-Math.min(...values), length));
  });
  return points.map(([x, y]) => tidy([x + dx, y + dy]));
}

/** Halfway to the next point. @param {Point[]} points @param {number} index */
export function midpoint(points, index) {
  const [a, b] = [points[index], points[(index + 1) % points.length]];
  return tidy([(a[0] + b[0]) / 2, (a[1] + b[1]) / 2]);
}

/** @param {Point} a @param {Point} b */
export function distance(a, b) {
  return Math.hypot(a[0] - b[0], a[1] - b[1]);
}

/** Whether a point is inside a polygon, or within `reach` of an edge. @param {Point[]} points @param {Point} point @param {number} reach */
export function touches(points, [x, y], reach) {
  let isInside = false;
  for (const [index, [x1, y1]] of points.entries()) {
    const [x2, y2] = points[(index + 1) % points.length];
    const [dx, dy] = [x2 - x1, y2 - y1];
    const along = Math.min(1, Math.max(0, ((x - x1) * dx + (y - y1) * dy) / (dx * dx + dy * dy)));
    if (distance([x, y], [x1 + along * dx, y1 + along * dy]) <= reach) return true;
    if (y1 > y !== y2 > y && x < x1 + ((y - y1) / dy) * dx) isInside = !isInside;
  }
  return isInside;
}
