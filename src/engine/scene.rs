//! From one camera's raw boxes to its messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::detector::Detector;
use super::output::{FrameReport, Output};
use super::sift::{Sighting, sift};
use super::story::Story;
use crate::config::CameraConfig;
use crate::prepare::{Hint, Plan};
use crate::track::{Change, Track};
use crate::types::{
    BBox, Counts, DetectionMessage, EndReason, Event, EventKind, Examined, Frame, Name, SCHEMA, Size, StreamTime,
    Subject, Utc,
};

/// A sampled frame and what was planned for it.
pub(super) struct Look {
    pub frame: Frame,
    pub plan: Plan,
    pub floor: f32,
    pub detector: Arc<Detector>,
}

pub(super) struct Scene {
    camera: Name,
    output: Arc<dyn Output>,
    /// The last track id given out, by any camera.
    last_track: Arc<AtomicU64>,
    story: Story,
    size: Size,
    /// The last newsworthy message had objects.
    occupied: bool,
    counts: Option<Counts>,
}

impl Scene {
    pub fn new(camera: Name, config: &CameraConfig, output: Arc<dyn Output>, last_track: Arc<AtomicU64>) -> Self {
        let mut story = Story::default();
        story.configure(config);
        story.rules.resume(&output.saved_counts(&camera));
        let mut scene =
            Self { camera, output, last_track, story, size: Size::default(), occupied: false, counts: None };
        scene.tell(Vec::new(), Utc(SystemTime::now()));
        scene
    }

    pub fn resume_saved(&mut self) {
        let (saved, mut counts) = (self.output.saved_counts(&self.camera), self.story.counts());
        for (name, total) in &mut counts.lines {
            let saved = saved.lines.get(name).copied().unwrap_or_default();
            total.forward = total.forward.max(saved.forward);
            total.backward = total.backward.max(saved.backward);
        }
        self.story.rules.resume(&counts);
        self.tell(Vec::new(), Utc(SystemTime::now()));
    }

    /// What the gate needs to know about the tracks.
    pub fn hints(&self, now: StreamTime) -> Vec<Hint> {
        let tracker = &self.story.tracker;
        let hint = |track: &Track| {
            let (expected, spread) = track.expected(now.secs_since(tracker.time()));
            Hint {
                last: track.bbox(),
                expected,
                spread,
                score: track.score(),
                confirmed: track.id().is_some(),
                stationary: track.is_stationary(),
                missing: track.is_missing(),
                doubtful: track.is_doubtful(),
                cut: track.is_cut(),
                unchecked_for: now.since(track.last_looked_for()),
            }
        };
        tracker.tracks().iter().map(hint).collect()
    }

    /// Everything believed to be in view.
    pub fn objects(&self) -> Vec<crate::types::Object> {
        self.story.tracker.objects(self.size)
    }

    pub fn counts(&self) -> Counts {
        self.counts.clone().unwrap_or_default()
    }

    pub fn configure(&mut self, config: &CameraConfig) {
        let events = self.story.configure(config);
        self.tell(events, Utc(SystemTime::now()));
    }

    pub fn end_tracks(&mut self, reason: EndReason) {
        let events = self.story.end(reason, |_| true);
        self.tell(events, Utc(SystemTime::now()));
    }

    /// Returns the time spent on tracks and rules.
    pub fn looked(
        &mut self,
        look: &Look,
        sightings: &[Sighting],
        config: &CameraConfig,
        source_seconds: Option<f64>,
    ) -> Duration {
        let (frame, picture) = (&look.frame, look.frame.picture());
        // Old boxes mean nothing in a picture of another size.
        if std::mem::replace(&mut self.size, picture.size) != picture.size {
            self.end_tracks(EndReason::Lost);
        }
        let (seen, rejected) = sift(sightings, look, config);
        let started = Instant::now();
        let looked_for = |track: &Track, expected: BBox| look.plan.covers(expected, track.scale(), picture.size);
        let next_id = || self.last_track.fetch_add(1, Ordering::Relaxed) + 1;
        let events = self.story.update((&picture, frame.stream_time), &seen, looked_for, config, next_id);
        let (objects, tracking) = (self.story.tracker.objects(picture.size), started.elapsed());
        self.tell(events, frame.time);
        let emptied = self.occupied && objects.is_empty();
        let newsworthy = emptied || (look.plan.examined != Examined::None && !objects.is_empty());
        self.occupied = if newsworthy { !emptied } else { self.occupied };
        let message = DetectionMessage {
            schema: SCHEMA,
            camera: self.camera.clone(),
            frame: frame.index,
            time: frame.time,
            stream_time: frame.stream_time,
            width: picture.size.width,
            height: picture.size.height,
            examined: look.plan.examined,
            model: look.detector.info().model.clone(),
            latency_ms: frame.arrived.elapsed().as_secs_f32() * 1e3,
            objects,
        };
        let counts = self.counts.get_or_insert_default();
        self.output.frame(&FrameReport {
            message: &message,
            frame,
            newsworthy,
            source_seconds,
            config,
            counts,
            plan: &look.plan,
            rejected: &rejected,
        });
        tracking
    }

    /// Sends `events`, and then the counts if they changed.
    fn tell(&mut self, events: Vec<Change>, time: Utc) {
        for (kind, subject) in events {
            self.send(kind, Some(subject), time);
        }
        let counts = self.story.counts();
        if self.counts.as_ref() != Some(&counts) {
            self.output.counts(&self.camera, &counts);
            self.counts = Some(counts);
        }
    }

    /// Sends an event about the camera itself.
    pub fn announce(&self, kind: EventKind) {
        self.send(kind, None, Utc(SystemTime::now()));
    }

    fn send(&self, kind: EventKind, subject: Option<Subject>, time: Utc) {
        let (id, stream_time) = (ulid::Ulid::generate().to_string(), self.story.tracker.time());
        self.output.event(&Event { schema: SCHEMA, id, kind, camera: self.camera.clone(), time, stream_time, subject });
    }
}
