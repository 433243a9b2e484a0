//! Joins the tracker and the rules into one camera's events, in an order that always makes sense:
//! a start, then zones and lines, then the exits, then the end.

use crate::config::CameraConfig;
use crate::prepare::Hint;
use crate::rules::{Presence, Rules};
use crate::track::{Change, Observation, Track, Tracker};
use crate::types::{BBox, Counts, EndReason, EventKind, Picture, StreamTime};

#[derive(Default)]
pub(super) struct Tracking {
    pub tracker: Tracker,
    pub rules: Rules,
}

impl Tracking {
    pub fn configure(&mut self, config: &CameraConfig) -> Vec<Change> {
        let mut events = self.end(EndReason::Reload, |track| !config.filter().wants(track.label()));
        self.rules.configure(&config.zones, &config.lines, self.tracker.time(), &mut events);
        events
    }

    /// What the gate needs to know about the tracks.
    pub fn hints(&self, now: StreamTime) -> Vec<Hint> {
        let hint = |track: &Track| {
            let (expected, spread) = track.expected(now.secs_since(self.tracker.time()));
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
        self.tracker.tracks().iter().map(hint).collect()
    }

    /// See [`Tracker::update`].
    pub fn update(
        &mut self,
        picture: &Picture,
        now: StreamTime,
        seen: &[Observation],
        looked_for: impl Fn(&Track, BBox) -> bool,
        config: &CameraConfig,
        next_id: impl FnMut() -> u64,
    ) -> Vec<Change> {
        let changes = self.tracker.update((picture, now), seen, looked_for, &config.tracking(), next_id);
        let mut events = self.with_exits(changes);
        for track in self.tracker.tracks() {
            let Some(subject) = track.subject() else { continue };
            let is_new =
                events.iter().any(|(kind, started)| *kind == EventKind::ObjectStart && started.track == subject.track);
            let presence = Presence {
                subject,
                bbox: track.steady_bbox(),
                origin: is_new.then(|| track.origin()),
                missing: track.is_missing(),
            };
            self.rules.observe(&presence, picture.size, now, &mut events);
        }
        events
    }

    pub fn end(&mut self, reason: EndReason, chosen: impl Fn(&Track) -> bool) -> Vec<Change> {
        let ended = self.tracker.end(reason, chosen);
        self.with_exits(ended)
    }

    fn with_exits(&mut self, changes: Vec<Change>) -> Vec<Change> {
        let mut events = Vec::new();
        for (kind, subject) in changes {
            if let EventKind::ObjectEnd { .. } = kind {
                self.rules.forget(&subject, self.tracker.time(), &mut events);
            }
            events.push((kind, subject));
        }
        events
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for track in self.tracker.tracks().iter().filter(|track| track.id().is_some()) {
            counts.total += 1;
            *counts.objects.entry(track.label().clone()).or_default() += 1;
        }
        self.rules.count(&mut counts);
        counts
    }
}
