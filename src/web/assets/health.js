// Rates, drops, latency, tiers and sinks.

import { conditionOf } from "./condition.js";
import { byName, cameraLink, fill, h, say } from "./dom.js";
import { live, onStatus } from "./live.js";
import { level, plot, rate } from "./plot.js";

/** @param {number} seconds */
function uptime(seconds) {
  const [days, hours, minutes] = [seconds / 86_400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  return days ? `${days} d ${hours} h` : hours ? `${hours} h ${minutes} min` : minutes ? `${minutes} min` : `${seconds} s`;
}

/** For all cameras together, or for the one that is named. @param {string} [name] */
function cameraPlots(name) {
  /** @param {(camera: CameraStatus) => number} read @returns {import("./plot.js").Reading} */
  const total = (read) => (status) => {
    const cameras = name === undefined ? Object.values(status.cameras) : [status.cameras[name]];
    return cameras.reduce((sum, camera) => sum + (camera ? read(camera) : 0), 0);
  };
  return [
    plot("Analysed", rate(total((camera) => camera.examined + camera.skipped)), "fps"),
    plot("Examined", rate(total((camera) => camera.examined)), "fps"),
    plot("Dropped", rate(total((camera) => camera.dropped)), "fps", { warn: 0 }),
    plot("Mean latency", rate(total((camera) => camera.latency.sum_seconds * 1000), total((camera) => camera.latency.count)), "ms"),
  ];
}

/** @param {string} tone @param {import("./dom.js").Child} name @param {string} note @param {Element[]} plots */
function line(tone, name, note, plots) {
  const about = h("div", {}, h("h3", { class: "state", "data-tone": tone }, name), h("p", { class: "muted" }, note));
  return h("div", { class: "gauges" }, about, ...plots);
}

/** @param {string} name @param {CameraStatus} camera */
function cameraLine(name, camera) {
  const link = h("a", { href: cameraLink(name), "data-key": name }, name);
  const drops = Object.entries(camera.drops).map(([reason, count]) => `${count} ${reason}`);
  const { tone, words } = conditionOf(name, camera);
  return line(tone, link, drops.length ? `${words}. Dropped so far: ${drops.join(", ")}` : words, cameraPlots(name));
}

/** @param {TierStatus} tier */
function tierLine({ name, trouble, detectors }) {
  /** @param {(tier: TierStatus) => number} read @returns {import("./plot.js").Reading} */
  const own = (read) => (status) => status.tiers.filter((tier) => tier.name === name).map(read)[0];
  const busy = rate(own((tier) => (tier.busy_seconds * 100) / tier.workers));
  const models = detectors.map(({ model, device, precision }) => `${model}, ${precision} on ${device}`).join("; ");
  return line(trouble ? "bad" : "good", name, trouble ?? models, [
    plot("Load asked", level(own((tier) => tier.load * 100)), "%", { top: 100, warn: 100 }),
    // A batch is counted when it ends, which can make a short span look more than full.
    plot("Busy", busy.map((share) => share && Math.min(100, share)), "%", { top: 100 }),
    plot("Batch time", rate(own((tier) => tier.inference.sum_seconds * 1000), own((tier) => tier.inference.count)), "ms"),
    plot("Canvas filled", rate(own((tier) => tier.patch_pixels * 100), own((tier) => tier.canvas_pixels)), "%", { top: 100 }),
  ]);
}

/** @param {SinkStatus} sink */
function sinkLine({ name, connected, last_error, degraded }) {
  /** @param {(sink: SinkStatus) => number} read @returns {import("./plot.js").Reading} */
  const own = (read) => (status) => status.sinks.filter((sink) => sink.name === name).map(read)[0];
  return line(connected && !degraded ? "good" : "bad", name, degraded ?? (connected ? "connected" : (last_error ?? "not connected")), [
    plot("Delivered", rate(own((sink) => sink.delivered)), "/s"),
    plot("Backlog", level(own((sink) => sink.backlog)), "events", { warn: connected ? 100 : 0 }),
    plot("Dropped", rate(own((sink) => sink.dropped)), "/s", { warn: 0 }),
    plot("Rejected", rate(own((sink) => sink.rejected)), "/s", { warn: 0 }),
  ]);
}

/** @param {[string, StageStatus]} stage */
function stageLine([name, { serves, troubles, models }]) {
  const running = models.map(({ model, device, precision }) => `${model}, ${precision} on ${device}`);
  /** @param {"answered" | "shed" | "failed"} outcome */
  const crops = (outcome) => rate(({ cameras }) => Object.values(cameras).reduce((sum, camera) => sum + (camera.stages[name]?.[outcome] ?? 0), 0));
  return line(serves ? (troubles.length ? "warn" : "good") : "bad", `Stage ${name}`, (troubles.length ? troubles : running).join("; "), [
    plot("Answered", crops("answered"), "/s"),
    plot("Shed", crops("shed"), "/s", { warn: 0 }),
    plot("Failed", crops("failed"), "/s", { warn: 0 }),
  ]);
}

/** What a tier's detector sees. @param {string} tier */
function canvasFigure(tier) {
  const well = h("div", { class: "canvas" }, h("p", { class: "muted" }, "Waiting for a batch…"));
  const element = h("figure", { class: "packed" }, well, h("figcaption", { class: "muted" }, `A recent canvas of ${tier}: the regions as the detector sees them.`));
  let [asked, busy] = [0, false];
  const refresh = async () => {
    if (busy) return;
    busy = true;
    const image = h("img", { alt: "Packed canvas", src: `api/tiers/${encodeURIComponent(tier)}/canvas.jpg?n=${Date.now()}-${asked++}` });
    // Until a batch has run there is no picture, and the last one stays.
    await image.decode().then(() => fill(well, image), () => undefined);
    busy = false;
  };
  return { element, refresh };
}

/** @param {AbortSignal} signal */
export function healthPage(signal) {
  const [tiers, sinks, cameras] = [1, 2, 3].map(() => h("div", { class: "card lines" }));
  const [summary, totals, outbox] = [h("span", { class: "muted" }), h("div", { class: "totals" }), h("p", { class: "muted" })];
  /** @type {Map<string, ReturnType<typeof canvasFigure>>} */
  const canvases = new Map();
  live.addEventListener("privacy", () => canvases.clear(), { signal });
  onStatus(signal, (status) => {
    say(summary, `Version ${status.version}, up for ${uptime(status.uptime_seconds)}`);
    fill(totals, ...cameraPlots().map((figure) => h("div", { class: "card" }, figure)));
    const tierLines = status.tiers.flatMap((tier) => {
      const canvas = canvases.get(tier.name) ?? canvasFigure(tier.name);
      canvases.set(tier.name, canvas);
      canvas.refresh();
      return [tierLine(tier), canvas.element];
    });
    fill(tiers, ...tierLines, ...Object.entries(status.stages).map(stageLine));
    say(outbox, `Events in the outbox: ${status.outbox.events}. Given up to its limits: ${status.outbox.evicted}.`);
    fill(sinks, ...status.sinks.map(sinkLine), outbox);
    fill(cameras, ...Object.keys(status.cameras).sort(byName).map((name) => cameraLine(name, status.cameras[name])));
  });
  const heading = h("div", { class: "heading" }, h("h1", {}, "Health"), summary);
  return h("div", { class: "health" }, heading, totals, h("h2", {}, "Tiers"), tiers, h("h2", {}, "Sinks"), sinks, h("h2", {}, "Cameras"), cameras);
}
