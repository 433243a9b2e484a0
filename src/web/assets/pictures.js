// Fetches live pictures for the stages in view, within a budget that does not grow with the number of cameras.

import { cameraPath, request } from "./api.js";
import { live, privacyChanges } from "./live.js";

/** The node's cost is close to proportional to this. */
const PIXELS_PER_SECOND = 3e6;
/** What a request costs even if its picture is tiny, in pixels. */
const LEAST_PIXELS = 60_000;
const SHORTEST_INTERVAL_MS = 200;
const TICK_MS = 40;
const PATIENCE_MS = 20_000;
/** A browser opens six connections to a host, for all its tabs. */
const AT_ONCE = 2;
/** Sizes come in steps, so that similar viewers share a picture. */
const SIZE_STEP = 64;

/** @typedef {{camera: string, stage: import("./stage.js").Stage, largest: number, asked: number, busy: boolean}} Feed */

/** @type {Set<Feed>} */
const inView = new Set();

/** @param {Feed} feed */
async function refresh(feed) {
  const { stage } = feed;
  const needed = Math.max(stage.element.clientWidth, stage.element.clientHeight) * devicePixelRatio;
  const size = Math.min(feed.largest, Math.round(needed / SIZE_STEP) * SIZE_STEP);
  const askedAfter = privacyChanges;
  const have = stage.view && stage.hasPicture ? `&have=${stage.view.frame}` : "";
  Object.assign(feed, { busy: true, asked: performance.now() });
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await request(cameraPath(feed.camera, `view?size=${size}${have}`), { signal });
    if (response.status === 200) await stage.show(await response.json(), () => askedAfter === privacyChanges);
  } catch {
    // The banner and the stage say what is wrong; here it is enough to ask less often.
    feed.asked += 2000;
  }
  feed.busy = false;
  tick();
}

function tick() {
  if (document.hidden) return;
  const feeds = [...inView].sort((a, b) => a.asked - b.asked);
  for (const { stage } of feeds) stage.tellAge();
  const pixels = feeds.reduce((sum, feed) => sum + Math.max(LEAST_PIXELS, feed.stage.pixels), 0);
  const dueBefore = performance.now() - Math.max(SHORTEST_INTERVAL_MS, (1000 * pixels) / PIXELS_PER_SECOND);
  const free = Math.max(0, AT_ONCE - feeds.filter((feed) => feed.busy).length);
  const due = feeds.filter((feed) => !feed.busy && feed.asked <= dueBefore);
  due.slice(0, free).forEach(refresh);
}

setInterval(tick, TICK_MS);

/**
 * Keeps `stage` showing `camera` whenever it is in view, in pictures up to `largest` pixels long.
 * @param {string} camera @param {import("./stage.js").Stage} stage @param {number} largest @param {AbortSignal} signal
 */
export function play(camera, stage, largest, signal) {
  /** @type {Feed} */
  const feed = { camera, stage, largest, asked: Number.MIN_SAFE_INTEGER, busy: false };
  const observer = new IntersectionObserver((entries) => {
    if (entries.at(-1)?.isIntersecting) inView.add(feed);
    else inView.delete(feed);
  });
  observer.observe(stage.element);
  live.addEventListener("privacy", () => stage.dropPicture(), { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    inView.delete(feed);
  });
}
