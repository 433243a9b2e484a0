//! Shows a camera's alert rules each frame, and picks the view that goes with each alert.

use std::collections::BTreeMap;

use super::AlertView;
use super::speeds::Speeds;
use super::stages::Stages;
use super::tracking::{TrackEvent, Tracking};
use crate::config::CameraConfig;
use crate::rules::{AlertFrame, AlertRule, Tracked, Trigger};
use crate::types::{Concealment, Direction, EventKind, Frame, Name, Object, Subject, Utc};

#[derive(Default)]
pub(super) struct Alerts {
    rules: BTreeMap<Name, AlertRule>,
    /// The last frame that showed each track. A line at the picture's edge is crossed after that.
    last_views: BTreeMap<u64, AlertView>,
}

/// What is known about a frame once its tracks are updated.
pub(super) struct TrackedFrame<'a> {
    pub frame: &'a Frame,
    pub concealment: &'a Concealment,
    pub tracking: &'a Tracking,
    pub speeds: &'a Speeds,
    pub stages: &'a Stages,
    pub changes: &'a [TrackEvent],
}

fn as_object(tracked: &Tracked) -> Object {
    let Subject { track, label, score, bbox, stationary } = tracked.subject.clone();
    let speed_kmh = tracked.speed_kmh;
    Object { track: Some(track), stationary, speed_kmh, ..Object::new(label, score, bbox) }
}

impl Alerts {
    pub fn configure(&mut self, config: &CameraConfig) {
        self.rules.retain(|name, _| config.alerts.contains_key(name));
        for (name, settings) in &config.alerts {
            let new = || AlertRule::new(name.clone(), settings.clone());
            self.rules.entry(name.clone()).or_insert_with(new).configure(settings);
        }
        // They may show what the new settings hide.
        self.last_views.clear();
    }

    pub fn resume(&mut self, last_alerts: &BTreeMap<Name, Utc>) {
        for (name, time) in last_alerts {
            if let Some(rule) = self.rules.get_mut(name) {
                rule.resume(*time);
            }
        }
    }

    pub fn withdraw(&mut self, alert: &str, time: Utc) {
        self.rules.get_mut(alert).into_iter().for_each(|rule| rule.withdraw(time));
    }

    pub fn end_stream(&mut self) {
        self.rules.values_mut().for_each(AlertRule::end_stream);
        self.last_views.clear();
    }

    pub fn observe(&mut self, seen: &TrackedFrame, config: &CameraConfig) -> Vec<(Trigger, AlertView)> {
        if self.rules.is_empty() {
            return Vec::new();
        }
        let (objects, crossings) =
            (seen.objects(|track| self.rules.values().any(|rule| rule.awaits(track))), seen.crossings());
        let frame = AlertFrame {
            stream_time: seen.frame.stream_time,
            time: seen.frame.time,
            timezone: &config.timezone,
            lines: &config.lines,
            objects: &objects,
            crossings: &crossings,
        };
        let mut triggers = Vec::new();
        self.rules.values_mut().for_each(|rule| rule.observe(&frame, &mut triggers));
        let with_view = |trigger: Trigger| {
            let earlier = match &trigger.objects[..] {
                [only] if only.missing => self.last_views.get(&only.subject.track).cloned(),
                _ => None,
            };
            let view = earlier.unwrap_or_else(|| seen.view_of(&trigger.objects));
            (trigger, view)
        };
        let raised = triggers.into_iter().map(with_view).collect();
        if config.alerts.values().any(|alert| alert.line.is_some()) {
            self.keep_views(seen, &objects);
        }
        raised
    }

    fn keep_views(&mut self, seen: &TrackedFrame, objects: &[Tracked]) {
        let mut before = std::mem::take(&mut self.last_views);
        for object in objects.iter().filter(|object| !object.subject.stationary) {
            let track = object.subject.track;
            let view =
                if object.missing { before.remove(&track) } else { Some(seen.view_of(std::slice::from_ref(object))) };
            self.last_views.extend(view.map(|view| (track, view)));
        }
    }
}

impl TrackedFrame<'_> {
    fn view_of(&self, objects: &[Tracked]) -> AlertView {
        let mut objects: Vec<_> = objects.iter().map(as_object).collect();
        self.stages.describe_all(&mut objects);
        AlertView { frame: self.frame.clone(), objects, concealment: self.concealment.clone() }
    }

    /// A track that ends in this frame is among them only if it has crossed a line, now or while it `is_awaited`.
    fn objects(&self, is_awaited: impl Fn(u64) -> bool) -> Vec<Tracked> {
        let (tracker, mut objects) = (&self.tracking.tracker, Vec::new());
        for track in tracker.tracks() {
            let Some(mut subject) = track.subject(tracker.picture()) else { continue };
            let id = subject.track;
            // A track that coasts has moved on from its last box.
            if !track.is_missing() && !track.is_stationary() && track.last_seen() < tracker.time() {
                subject.bbox = track.expected(0.0).0;
            }
            objects.push(Tracked {
                attributes: self.stages.states(id, &subject.label, false, tracker.time()),
                subject,
                speed_kmh: self.speeds.of(id),
                zones: self.tracking.rules.zones_of(id),
                found_at: self.tracking.is_initial(id).then(|| track.first_box()),
                missing: track.is_missing(),
            });
        }
        let has_crossed = |track: u64| self.crossings().iter().any(|(.., crossed)| *crossed == track);
        for TrackEvent { kind, subject, initial } in self.changes {
            if matches!(kind, EventKind::ObjectEnd { .. }) && (has_crossed(subject.track) || is_awaited(subject.track))
            {
                objects.push(Tracked {
                    subject: subject.clone(),
                    speed_kmh: self.speeds.of(subject.track),
                    zones: Vec::new(),
                    found_at: initial.then_some(subject.bbox),
                    missing: true,
                    attributes: self.stages.states(subject.track, &subject.label, true, tracker.time()),
                });
            }
        }
        objects
    }

    fn crossings(&self) -> Vec<(Name, Direction, u64)> {
        let crossing = |change: &TrackEvent| match &change.kind {
            EventKind::LineCross { line, direction, .. } => Some((line.clone(), *direction, change.subject.track)),
            _ => None,
        };
        self.changes.iter().filter_map(crossing).collect()
    }
}
