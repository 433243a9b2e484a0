//! From a frame's boxes to its events, counts and report.

use std::sync::Arc;

use super::best_view::ViewChooser;
use super::merge::{Merged, merge};
use super::tracking::{TrackEvent, Tracking};
use super::{Context, Effect, FrameResult, ModelTraits, Occurrence};
use crate::config::CameraConfig;
use crate::infer::task::Findings;
use crate::prepare::{Plan, Region};
use crate::track::Track;
use crate::types::{BBox, Counts, DetectionMessage, EndReason, EventKind, Examined, Frame, Name, SCHEMA, Utc};

/// A sampled frame and what was planned for it.
pub(super) struct PlannedFrame {
    pub frame: Frame,
    pub plan: Plan,
    pub model: Arc<ModelTraits>,
    pub source_seconds: Option<f64>,
    /// A picture file, not a frame of a video.
    pub is_still: bool,
    /// It was passed over in sleep.
    pub is_overdue: bool,
}

impl PlannedFrame {
    /// `findings` has an entry for each of `regions`.
    pub fn merge(&self, findings: Vec<Findings>, regions: &[Region], config: &CameraConfig) -> Merged {
        let mut merged = merge(findings, regions, self.frame.size(), &self.model, config);
        if !self.is_still {
            merged.join_twins(self.frame.size(), config);
        }
        merged
    }
}

#[derive(Default)]
pub(super) struct Results {
    pub tracking: Tracking,
    pub views: ViewChooser,
    /// The last newsworthy message had objects.
    occupied: bool,
    /// As last reported.
    counts: Option<Counts>,
}

impl Results {
    pub fn counts(&self) -> Counts {
        self.counts.clone().unwrap_or_default()
    }

    pub fn configure(&mut self, config: &CameraConfig, time: Utc, effects: &mut Vec<Effect>) {
        if !config.snapshots {
            self.views = ViewChooser::default();
        }
        let changes = self.tracking.configure(config);
        self.report_changes(changes, time, effects);
    }

    pub fn resume(&mut self, totals: &Counts, time: Utc, effects: &mut Vec<Effect>) {
        self.tracking.rules.resume(totals);
        self.report_changes(Vec::new(), time, effects);
    }

    pub fn end_tracks(&mut self, reason: EndReason, time: Utc, effects: &mut Vec<Effect>) {
        let changes = self.tracking.end(reason);
        self.tracking.tracker.begin_stream();
        self.report_changes(changes, time, effects);
    }

    /// Appends the frame's events and counts to `effects`, and returns its report, which is to follow them.
    pub fn track(
        &mut self,
        camera: &Name,
        planned: PlannedFrame,
        findings: Vec<Findings>,
        config: &Arc<CameraConfig>,
        context: &Context,
        effects: &mut Vec<Effect>,
    ) -> FrameResult {
        let merged = planned.merge(findings, &planned.plan.regions, config);
        let PlannedFrame { frame, plan, model, source_seconds, .. } = planned;
        let (picture, now) = (frame.view(), frame.stream_time);
        // Old boxes mean nothing in a picture of another size.
        if self.tracking.tracker.picture() != picture.size {
            self.end_tracks(EndReason::Lost, context.utc, effects);
        }
        let looked_for = |track: &Track, expected: BBox| plan.covers(expected, track.scale(), picture.size);
        self.tracking.tracker.let_coast(&plan.coasting);
        let changes = self.tracking.update(&picture, now, &merged.kept, looked_for, config, context.next_track);
        self.report_changes(changes, frame.time, effects);
        let objects = self.tracking.tracker.objects();
        let has_news = plan.examined != Examined::None || objects.iter().any(|object| object.predicted);
        let newsworthy = if objects.is_empty() { self.occupied } else { has_news };
        if newsworthy {
            self.occupied = !objects.is_empty();
        }
        let best_views = if config.snapshots { self.views.choose(&objects, picture.size, now) } else { Vec::new() };
        let message = DetectionMessage {
            schema: SCHEMA,
            camera: camera.clone(),
            frame: frame.index,
            time: frame.time,
            stream_time: now,
            width: picture.size.width,
            height: picture.size.height,
            examined: plan.examined,
            model: model.name.clone(),
            latency_ms: context.now.saturating_duration_since(frame.arrived).as_secs_f32() * 1e3,
            objects,
        };
        let (config, counts, rejected) = (config.clone(), self.counts(), merged.rejected);
        FrameResult { message, frame, newsworthy, source_seconds, config, counts, plan, rejected, best_views }
    }

    /// An event about the camera itself.
    pub fn camera_event(&self, kind: EventKind, time: Utc) -> Effect {
        Effect::Event(Occurrence {
            kind,
            subject: None,
            initial: false,
            time,
            stream_time: self.tracking.tracker.time(),
        })
    }

    /// Reports the events, and then the counts if they changed.
    fn report_changes(&mut self, changes: Vec<TrackEvent>, time: Utc, effects: &mut Vec<Effect>) {
        let stream_time = self.tracking.tracker.time();
        for TrackEvent { kind, subject, initial } in changes {
            if let EventKind::ObjectEnd { .. } = kind {
                self.views.track_ended(subject.track);
            }
            effects.push(Effect::Event(Occurrence { kind, subject: Some(subject), initial, time, stream_time }));
        }
        let counts = self.tracking.counts();
        if self.counts.as_ref() != Some(&counts) {
            effects.push(Effect::Counts(counts.clone()));
            self.counts = Some(counts);
        }
    }
}
