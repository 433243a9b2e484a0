//! How long a camera's scene has been quiet, and what else speaks for or against its sleep.

use std::time::{Duration, Instant};

use crate::schedule::{Quiet, SHORTAGE_MEMORY};
use crate::track::Track;
use crate::types::StreamTime;

/// A camera stays awake for this long after a viewer has asked for a picture.
const VIEWER_MEMORY: Duration = Duration::from_secs(5);
const VISIT_MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Activity {
    last_frame: StreamTime,
    /// Absent until the first frame.
    last_active: Option<StreamTime>,
    /// Some track moves, or may yet turn out to be an object.
    is_busy: bool,
    /// A track that moved is missing, and has not ended yet.
    awaits_end: bool,
    /// When objects were first and last seen moving, while any of their tracks still does.
    visit: Option<(StreamTime, StreamTime)>,
    /// Its length and its end.
    shortest_visit: Option<(Duration, StreamTime)>,
    last_viewer: Option<Instant>,
    last_shortage: Option<Instant>,
}

impl Activity {
    /// A restarted source may count its time from 0 again.
    pub fn begin_stream(&mut self) {
        *self = Self { last_viewer: self.last_viewer, last_shortage: self.last_shortage, ..Self::default() };
    }

    pub fn frame(&mut self, now: StreamTime, has_changed: bool) {
        self.last_frame = now;
        if has_changed || self.last_active.is_none() {
            self.changed(now);
        }
    }

    pub fn changed(&mut self, time: StreamTime) {
        self.last_active = self.last_active.max(Some(time));
    }

    pub fn tracked(&mut self, tracks: &[Track], now: StreamTime) {
        let unsettled = || tracks.iter().filter(|track| track.score().is_some() && !track.is_stationary());
        let confirmed = || unsettled().filter(|track| track.id().is_some());
        // One that is on its way out may cross a line when it ends.
        self.is_busy = unsettled().any(|track| !track.is_missing() || track.is_leaving());
        self.awaits_end = unsettled().next().is_some();
        if let Some(born) = confirmed().filter(|track| !track.is_missing()).map(Track::born).min() {
            self.visit = Some((self.visit.map_or(born, |(start, _)| start), now));
            self.changed(now);
        } else if let Some((start, end)) = self.visit.take_if(|_| confirmed().next().is_none())
            && self.shortest_visit().is_none_or(|shortest| end.since(start) <= shortest)
        {
            self.shortest_visit = Some((end.since(start), end));
        }
    }

    fn shortest_visit(&self) -> Option<Duration> {
        self.shortest_visit.filter(|(_, end)| self.last_frame.since(*end) < VISIT_MEMORY).map(|(length, _)| length)
    }

    /// On a node that is short, only a viewer who looks closely wakes a camera. A wall of small pictures would wake all.
    pub fn viewed(&mut self, is_close: bool, now: Instant) {
        if is_close || !self.node_is_short(now) {
            self.last_viewer = Some(now);
        }
    }

    pub fn shortage(&mut self, now: Instant) {
        self.last_shortage = Some(now);
    }

    pub fn node_is_short(&self, now: Instant) -> bool {
        self.last_shortage.is_some_and(|last| now - last < SHORTAGE_MEMORY)
    }

    /// `None` while something moves or somebody watches.
    pub fn quiet(&self, now: Instant) -> Option<Quiet> {
        let has_viewer = self.last_viewer.is_some_and(|last| now - last < VIEWER_MEMORY);
        let length = self.last_frame.since(self.last_active?);
        let quiet = Quiet { length, shortest_visit: self.shortest_visit(), node_is_short: self.node_is_short(now) };
        // Should a missing object come back, waking makes up for it. Sleep only delays its end.
        let can_wait = !self.awaits_end || quiet.node_is_short;
        (!self.is_busy && can_wait && !has_viewer).then_some(quiet)
    }
}
