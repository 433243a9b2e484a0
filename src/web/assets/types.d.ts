// The parts of the API's answers that the console reads. /api/openapi.json describes them.

type Point = [number, number];
type Box = [number, number, number, number];

interface Shapes {
  zones: Record<string, { points: Point[]; dwell?: string | null; labels?: string[] | null; anchor?: string | null }>;
  lines: Record<string, { points: Point[]; labels?: string[] | null; anchor?: string | null }>;
  motion_masks: Point[][];
  object_masks: Point[][];
}

interface ShapesFile {
  shapes: Shapes;
  toml: string;
  revision: string | null;
  read_only: string | null;
}

interface Counts {
  total: number;
  objects: Record<string, number>;
  zones: Record<string, number>;
  lines: Record<string, { forward: number; backward: number }>;
}

interface Found {
  label: string;
  score: number;
  box: Box;
  track?: number;
  held?: boolean;
  stationary?: boolean;
}

interface View {
  frame: number;
  time: string;
  width: number;
  height: number;
  examined: "full" | "regions" | "none";
  objects: Found[];
  rejected: (Found & { reason: string })[];
  motion: Box[];
  regions: { source: { x: number; y: number; width: number; height: number } }[];
  counts: Counts;
  shapes: Shapes;
  jpeg: string;
}

interface NodeEvent {
  id: string;
  type: string;
  camera: string;
  time: string;
  track?: number;
  label?: string;
  stationary?: boolean;
  initial?: boolean;
  zone?: string;
  line?: string;
  direction?: string;
  reason?: string;
  dwell_seconds?: number;
  direction_name?: string;
  alert?: string;
  picture?: string;
  clip?: string;
}

interface Histogram {
  count: number;
  sum_seconds: number;
  p50_ms: number | null;
  p99_ms: number | null;
}

interface CameraStatus {
  state: "connecting" | "online" | "offline";
  reason: string | null;
  width: number;
  height: number;
  stream: { codec: string; decoder: string };
  fps: number;
  admitted_fps: number;
  gate: "off" | "frame" | "regions";
  asleep: boolean;
  gate_audit: { saving: number; agreement: number | null; compared: number; whole_frames: string | null };
  tier: string | null;
  model: string | null;
  examined: number;
  skipped: number;
  dropped: number;
  drops: Record<string, number>;
  latency: Histogram;
  counts: Counts;
}

interface TierStatus {
  name: string;
  workers: number;
  trouble: string | null;
  load: number;
  detectors: { model: string; device: string; precision: string; runtime: string }[];
  batches: number;
  busy_seconds: number;
  patch_pixels: number;
  canvas_pixels: number;
  inference: Histogram;
}

interface SinkStatus {
  name: string;
  kind: string;
  connected: boolean;
  backlog: number;
  delivered: number;
  dropped: number;
  rejected: number;
  last_error: string | null;
}

interface Status {
  node: string;
  version: string;
  uptime_seconds: number;
  ready: boolean;
  degraded: string[];
  cameras: Record<string, CameraStatus>;
  tiers: TierStatus[];
  sinks: SinkStatus[];
  outbox: { events: number; evicted: number };
}
