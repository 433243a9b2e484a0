//! The configuration file: reading it as people save it, and saying everything that is wrong at once.

mod alerts;
mod camera;
mod check;
mod checker;
mod edit;
mod explain;
mod labels;
mod llm;
mod load;
mod overrides;
mod problem;
mod root;
mod section;
mod shard;
mod stage;
mod stage_checks;
mod text;
mod tier;
mod watch;

pub use camera::CameraConfig;
pub(crate) use edit::{CameraDrawing, DrawingEdit};
#[doc(hidden)]
pub use edit::{CameraShapes, ConfigFile, EditError};
pub(crate) use llm::LlmSettings;
pub use overrides::Overrides;
pub use problem::{ConfigError, Problem};
pub use root::{Config, HttpConfig, NodeConfig, SnapshotConfig};
pub use shard::Shard;
pub(crate) use stage::StageSettings;
pub use tier::TierConfig;
pub(crate) use watch::Watched;

pub use crate::deliver::{MqttSettings, OutboxSettings, Stream, WebhookPicture, WebhookSettings};
pub use crate::infer::Precision;
pub use crate::ingest::{Aspect, Source, Transport};
pub use crate::model::{Device, Layout, ModelSettings};
pub use crate::prepare::Mode;
pub use crate::rules::{Ground, LabelLimits, LineSettings, ZoneSettings};
pub use crate::schedule::Sleep;
pub use crate::store::HistorySettings;
