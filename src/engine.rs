//! Runs cameras or files, and reports what is in them.

pub use crate::analysis::{CameraState, CameraStatus, Rejected, ShadowStatus, StageCounts};
pub use crate::infer::{Info, disable_telemetry};
pub use crate::ingest::Stop;
pub use crate::pipeline::{
    Analyzer, FrameReport, LlmStatus, MoveCount, Output, Pipeline, Reloads, StageStatus, Status, TierCounts, TierStatus,
};
pub use crate::service::Service;
