//! `watchpost::engine`, as released. `_` stands for a type that has no public name.

use std::collections::BTreeMap;
use std::panic::UnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use watchpost::config::{CameraConfig, Config, Device, Layout, Precision, Shard, Stream};
use watchpost::engine::{
    Analyzer, CameraState, CameraStatus, FrameReport, Info, MoveCount, Output, Pipeline, Rejected, Reloads, Service,
    ShadowStatus, Status, Stop, TierCounts, TierStatus, disable_telemetry,
};
use watchpost::types::{BBox, Counts, DetectionMessage, Event, Frame, Name, Utc};

use super::api::{Data, Shareable, has_fields, has_functions, has_variants, implements};

const _: fn() = disable_telemetry;

implements! { Analyzer, Pipeline, Service, FrameReport, Arc<dyn Output>: Shareable }
has_functions! { Analyzer {
    new: fn(&Config, &CameraConfig) -> Result<Analyzer>,
    detector: fn(&Analyzer) -> Option<&Info>,
    analyze: fn(&Analyzer, &Path, Name, Arc<dyn Output>, &Stop) -> Result<()>,
} }
has_functions! { Pipeline {
    new: fn(Arc<dyn Output>) -> Result<Pipeline>,
    apply: fn(&Pipeline, &Config) -> Result<()>,
    set_enabled: fn(&Pipeline, &str, bool),
    is_finished: fn(&Pipeline) -> bool,
    stuck: fn(&Pipeline) -> Option<String>,
    is_ready: fn(&Pipeline) -> bool,
    status: fn(&Pipeline) -> Status,
    shutdown: fn(&Pipeline),
} }
has_fields! { Service { pipeline: Pipeline } }
has_functions! { Service {
    new: fn(&Config, &'static [Stream], tokio::runtime::Handle) -> Result<Arc<Service>>,
    config: fn(&Service) -> Arc<Config>,
    apply: fn(&Service, &Config) -> Result<()>,
    switch: fn(&Service, Vec<_>),
    switch: fn(&Service, Option<_>),
    status: fn(&Service) -> Status,
    shutdown: fn(&Service),
} }
implements! { Stop: Shareable + UnwindSafe + Default }
has_functions! { Stop { raise: fn(&Stop), is_raised: fn(&Stop) -> bool, wait: fn(&Stop, Duration) -> bool } }

/// Has only the methods that were required, so a new one must be provided.
struct Silent;

impl Output for Silent {
    fn frame(&self, _: &FrameReport<'_>) {}
    fn event(&self, _: &Event) {}
}

has_functions! { Silent {
    counts: fn(&Silent, &str, &Counts),
    saved_counts: fn(&Silent, &str) -> Counts,
    is_switched_off: fn(&Silent, &str) -> bool,
    highest_track: fn(&Silent) -> u64,
    camera_added: fn(&Silent, &str),
    camera_online: fn(&Silent, &str, bool),
    camera_removed: fn(&Silent, &str),
} }
has_fields! { FrameReport<'_> {
    message: &DetectionMessage, frame: &Frame, newsworthy: bool, source_seconds: Option<f64>, config: &CameraConfig,
    counts: &Counts, plan: &_, rejected: &[Rejected],
} }
has_fields! { Rejected { label: Name, score: f32, bbox: BBox, reason: _ } }

implements! { Info, MoveCount, Rejected, TierStatus: Data + Serialize }
implements! { CameraStatus, Reloads, ShadowStatus, Status, TierCounts: Data + Default + Serialize }
implements! { CameraState: Data + Copy + Eq + Default + Serialize }
has_variants! { CameraState { Connecting, Online, Offline } }
has_fields! { Status {
    node: String, shard: Option<Shard>, version: &'static str, uptime_seconds: u64, ready: bool, healthy: bool,
    degraded: Vec<String>, reloads: Reloads, cameras: BTreeMap<Name, CameraStatus>, tiers: Vec<TierStatus>,
    moves: Vec<MoveCount>, delivery: _,
} }
has_fields! { Reloads { count: u64, error: Option<String> } }
has_fields! { CameraStatus {
    state: CameraState, reason: Option<String>, url: String, width: u32, height: u32, stream: _, fps: f64,
    admitted_fps: f64, thrifty: bool, tier: Option<String>, model: Option<Name>, last_frame: Option<Utc>,
    last_inference: Option<Utc>, failures: u64, examined: u64, skipped: u64, dropped: u64, drops: BTreeMap<_, u64>,
    late: u64, latency: _, decoding: _, preparing: _, tracking: _, counts: Counts, shadow: Option<ShadowStatus>,
} }
has_fields! { ShadowStatus {
    model: Name, frames: u64, agreed: u64, only_serving: u64, only_candidate: u64, agreement: Option<f64>,
    ms_per_frame: f64,
} }
has_fields! { TierStatus {
    name: String, workers: usize, trouble: Option<String>, load: f64, detectors: Vec<Info>, counts: TierCounts,
} }
has_fields! { TierCounts {
    waiting: usize, batches: u64, frames: u64, errors: u64, busy_seconds: f64, patch_pixels: u64, canvas_pixels: u64,
    queueing: _, inference: _,
} }
has_fields! { MoveCount { from: String, to: String, reason: _, count: u64 } }
has_fields! { Info {
    model: Name, labels: Vec<Name>, layout: Layout, device: Device, runtime: &'static str, precision: Precision,
    why: String, input: _,
} }
