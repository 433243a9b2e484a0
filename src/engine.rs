//! Runs cameras or files, and reports what is in them.

pub use crate::analysis::{CameraState, CameraStatus, Rejected, ShadowStatus};
pub use crate::infer::{Info, disable_telemetry};
pub use crate::ingest::Stop;
pub use crate::pipeline::{
    Analyzer, FrameReport, MoveCount, Output, Pipeline, Reloads, Status, TierCounts, TierStatus,
};
pub use crate::service::Service;
