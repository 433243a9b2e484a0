//! Carries a camera's effects to its output and to the log.

use std::sync::Arc;

use super::{FrameReport, Output};
use crate::analysis::{BestView, Effect, FrameResult, Occurrence};
use crate::telemetry::Repeats;
use crate::threads::contained;
use crate::types::{Event, EventRecord, Name, SCHEMA};

/// A camera has one. Only the thread that has taken it applies effects, which keeps them in order without a lock.
pub(super) struct Outlet {
    camera: Name,
    output: Arc<dyn Output>,
    warnings: Repeats,
}

impl Outlet {
    pub fn new(camera: Name, output: Arc<dyn Output>) -> Self {
        Self { camera, output, warnings: Repeats::default() }
    }

    /// Returns the views that the output refused. A panic in the output costs this effect only.
    pub fn apply(&mut self, effect: Effect) -> Vec<BestView> {
        contained(|| Ok(self.deliver(effect))).unwrap_or_else(|error| {
            self.warnings.warn(format!("camera {}: {error}", self.camera));
            Vec::new()
        })
    }

    fn deliver(&mut self, effect: Effect) -> Vec<BestView> {
        match effect {
            Effect::Event(Occurrence { kind, subject, initial, time, stream_time }) => {
                let (id, camera) = (ulid::Ulid::generate().to_string(), self.camera.clone());
                let event = Event { schema: SCHEMA, id, kind, camera, time, stream_time, subject };
                self.output.record(&EventRecord { event, initial });
            }
            Effect::Counts(counts) => self.output.counts(&self.camera, &counts),
            Effect::Report(result) => return self.report(*result),
            Effect::Online(online) => self.output.camera_online(&self.camera, online),
            Effect::Info(message) => tracing::info!("{message}"),
            Effect::Warning { message, detail } => _ = self.warnings.warn_about(message, || detail),
            Effect::Examine(_) => unreachable!("work goes to a tier at once, and never waits for the outlet"),
        }
        Vec::new()
    }

    fn report(&self, result: FrameResult) -> Vec<BestView> {
        let report = FrameReport {
            message: &result.message,
            frame: &result.frame,
            newsworthy: result.newsworthy,
            source_seconds: result.source_seconds,
            config: &result.config,
            counts: &result.counts,
            plan: &result.plan,
            rejected: &result.rejected,
        };
        let taken = result.best_views.is_empty() || self.output.best_views(&report, &result.best_views);
        self.output.frame(&report);
        if taken { Vec::new() } else { result.best_views }
    }
}
