//! `watchpost::config`, as released.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::hash::Hash;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Serialize;
use watchpost::config::{
    CameraConfig, Config, ConfigError, Device, HttpConfig, LabelLimits, Layout, LineSettings, Mode, ModelSettings,
    MqttSettings, NodeConfig, OutboxSettings, Overrides, Precision, Problem, Shard, SnapshotConfig, Source, Stream,
    TierConfig, Transport, WebhookSettings, ZoneSettings,
};
use watchpost::types::{Name, Polygon, Secret, SecretUrl, Span};

use super::api::{Data, Setting, has_fields, has_functions, has_only_fields, has_variants, implements};

type Loaded = Result<Config, ConfigError>;
type Problems = Vec<(&'static str, String)>;
type Labels = Option<Vec<String>>;

implements! { Config: Data + Default + PartialEq + Serialize + JsonSchema }
has_fields! { Config {
    node: NodeConfig, mqtt: Option<MqttSettings>, webhooks: Vec<WebhookSettings>, outbox: OutboxSettings,
    http: HttpConfig, snapshots: SnapshotConfig, tiers: Vec<TierConfig>, models: BTreeMap<String, ModelSettings>,
    defaults: CameraConfig, cameras: BTreeMap<Name, CameraConfig>, shard: Option<Shard>,
} }
has_functions! { Config {
    load: fn(&Path, &Overrides) -> Loaded,
    from_bytes: fn(&[u8], &Path, &Overrides, &dyn Fn(&str) -> Option<String>) -> Loaded,
    node_name: fn(&Config) -> String,
    spelled_out: fn(Config) -> Config,
    camera: for<'a> fn(&'a Config, &str) -> Result<(&'a Name, &'a CameraConfig), ConfigError>,
} }

implements! { CameraConfig, LabelLimits, NodeConfig, HttpConfig, SnapshotConfig, TierConfig: Setting + Default }
implements! { ModelSettings, OutboxSettings: Setting + Default }
implements! { LineSettings, ZoneSettings, MqttSettings, WebhookSettings: Setting }
has_fields! { CameraConfig {
    url: Option<Source>, username: Option<String>, password: Option<Secret>, password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>, tls_verify: bool, transport: Transport, decoder: String, decode_threads: u32,
    timeout: Span, repeat: bool, enabled: bool, model: Option<String>, shadow: Option<String>, shadow_share: f64,
    fps: f64, size: u32, labels: Labels, confidence: f64, nms_iou: f64, gate: Mode, motion_threshold: u8,
    motion_masks: Vec<Polygon>, scan_interval: Option<Span>, frozen_after: Span, deadline: Span, priority: u32,
    object_masks: Vec<Polygon>, filters: BTreeMap<String, LabelLimits>, lost_after: Span, stationary_after: Span,
    snapshots: bool, snapshot_boxes: bool, snapshot_crop: bool, zones: BTreeMap<Name, ZoneSettings>,
    lines: BTreeMap<Name, LineSettings>,
} }
has_fields! { LabelLimits { confidence: Option<f64>, min_area: Option<f64>, max_area: Option<f64> } }
has_fields! { ZoneSettings { points: Polygon, dwell: Option<Span>, labels: Labels } }
// `_` stands for a type that has no public name.
has_fields! { LineSettings { points: _, labels: Labels } }
has_fields! { NodeConfig { name: Option<String>, state_dir: Option<PathBuf> } }
has_functions! { NodeConfig { state_dir: fn(&NodeConfig) -> PathBuf } }
has_fields! { HttpConfig {
    listen: Option<SocketAddr>, token: Option<Secret>, token_file: Option<PathBuf>, allow_edits: bool,
} }
has_functions! { HttpConfig { listen: fn(&HttpConfig) -> SocketAddr } }
has_fields! { SnapshotConfig { max_megabytes: f64, quality: u8 } }
has_fields! { TierConfig {
    name: Option<String>, device: Device, precision: Precision, threads: Option<usize>, workers: Option<usize>,
    max_batch: Option<usize>, gpu: u32, dla_core: Option<u32>, model: Option<String>, cores: Option<Vec<usize>>,
    numa_node: Option<u32>, price_per_hour: Option<f64>, hardware_price: Option<f64>, lifetime_years: Option<f64>,
    watts: Option<f64>, price_per_kwh: Option<f64>, rated_fps: Option<f64>,
} }
has_functions! { TierConfig {
    threads: fn(&TierConfig) -> usize,
    cores: fn(&TierConfig) -> anyhow::Result<Option<BTreeSet<usize>>>,
    name: fn(&TierConfig, usize) -> String,
} }
has_only_fields! { ModelSettings {
    source: String, sha256: Option<String>, layout: Option<Layout>, labels: Labels, devices: Vec<Device>,
} }
has_functions! { ModelSettings { problems: fn(&ModelSettings) -> Problems } }
has_only_fields! { OutboxSettings { max_megabytes: f64, max_age: Span } }
has_functions! { OutboxSettings { problems: fn(&OutboxSettings) -> Problems } }
has_fields! { MqttSettings {
    url: SecretUrl, username: Option<String>, password: Option<Secret>, password_file: Option<PathBuf>,
    topic_prefix: String, client_id: Option<String>, send: Vec<Stream>, home_assistant: bool, keep_alive: Span,
    ca_file: Option<PathBuf>, cert_file: Option<PathBuf>, key_file: Option<PathBuf>, insecure_skip_verify: bool,
} }
has_functions! { MqttSettings {
    new: fn(SecretUrl) -> MqttSettings, uses_tls: fn(&MqttSettings) -> bool, prefix: fn(&MqttSettings) -> &str,
    problems: fn(&MqttSettings) -> Problems,
} }
has_fields! { WebhookSettings {
    url: SecretUrl, name: Option<String>, secret: Option<Secret>, secret_file: Option<PathBuf>, send: Vec<Stream>,
    timeout: Span, headers: BTreeMap<String, Secret>, ca_file: Option<PathBuf>, insecure_skip_verify: bool,
} }
has_functions! { WebhookSettings { new: fn(SecretUrl) -> WebhookSettings, problems: fn(&WebhookSettings) -> Problems } }

implements! { Overrides: Data + Default + clap::Args + clap::FromArgMatches }
has_fields! { Overrides {
    model: Option<String>, device: Option<Device>, precision: Option<Precision>, threads: Option<usize>,
    fps: Option<f64>, size: Option<u32>, labels: Labels, confidence: Option<f64>, gate: Option<Mode>,
    shard: Option<Shard>,
} }
has_functions! { Overrides { config: fn(&Overrides, Vec<Source>) -> Loaded } }
implements! { Shard: Data + Copy + Eq + Display + FromStr<Err = String> + Serialize }
has_functions! { Shard { index: fn(Shard) -> u32, count: fn(Shard) -> u32, holds: fn(Shard, &str) -> bool } }

implements! { ConfigError: Data + std::error::Error }
has_only_fields! { ConfigError { file: Option<PathBuf>, problems: Vec<Problem> } }
has_functions! { ConfigError { usage: fn(&str, String) -> ConfigError, usage: fn(&str, &'static str) -> ConfigError } }
implements! { Problem: Data + Ord + Serialize }
has_only_fields! { Problem { line: Option<usize>, key: String, message: String, excerpt: Option<String> } }

implements! { Device, Precision: Setting + Copy + Eq + Default + Display + Hash + ValueEnum }
implements! { Layout: Setting + Copy + Eq + Hash }
implements! { Mode: Setting + Copy + Eq + Default + ValueEnum }
implements! { Stream: Setting + Copy + Eq }
implements! { Transport: Setting + Copy + Eq + Default }
has_variants! { Device { Auto, Tensorrt, Cuda, Npu, Cpu } }
has_variants! { Precision { Auto, Fp32, Fp16, Bf16, Int8 } }
has_variants! { Layout { Yolov8, Yolov5, End2end, Yolox, Rtdetr, Detr } }
has_functions! { Layout { needs_nms: fn(Layout) -> bool } }
has_variants! { Mode { Off, Frame, Regions } }
has_variants! { Stream { Events, Detections } }
has_variants! { Transport { Tcp, Udp } }

implements! { Source: Setting + Display + FromStr<Err = String> + TryFrom<String, Error = String> }
implements! { String: From<Source> }
has_functions! { Source {
    Rtsp: fn(SecretUrl) -> Source, Http: fn(SecretUrl) -> Source, V4l2: fn(PathBuf) -> Source,
    Path: fn(PathBuf) -> Source, url: fn(&Source) -> Option<&SecretUrl>, is_live: fn(&Source) -> bool,
    default_name: fn(&Source) -> String,
} }
