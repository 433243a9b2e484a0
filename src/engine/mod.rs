//! Threads and wiring. The policies live in the stages.

mod analyzer;
mod camera;
mod canvas_tap;
mod deployment;
mod detector;
mod fault;
mod job;
mod output;
mod pin;
mod pipeline;
mod reader;
mod routing;
mod scene;
mod shadow;
mod sift;
mod status;
mod story;
pub(crate) mod survey;
mod ticket;
mod tier;
mod worker;

pub use analyzer::Analyzer;
pub use output::{FrameReport, Output};
pub use pipeline::Pipeline;
pub use shadow::ShadowStatus;
pub use sift::Rejected;
pub use status::{CameraState, CameraStatus, MoveCount, Reloads, Status, TierCounts, TierStatus};

pub use super::service::Service;
pub use crate::detect::{Info, disable_telemetry};
pub use crate::ingest::Stop;

/// Numbers cameras and detectors, so that a replacement is never mistaken for what it replaces.
fn next_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<std::thread::JoinHandle<()>> {
    use anyhow::Context;
    std::thread::Builder::new()
        .name(name.into())
        .spawn(work)
        .context("cannot start a thread; raise the limit on processes")
}

/// Runs `work`, turning a panic into an error so that it takes nothing else down.
pub(crate) fn contained<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow::anyhow!("internal error: {}", text.unwrap_or("unknown")))
    })
}
