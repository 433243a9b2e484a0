//! Zones, lines, and which boxes count at all. No I/O, no threads, no clock reads.

mod filter;
mod line;
mod zone;

use std::collections::BTreeMap;

pub use filter::{Filter, LabelLimits, Rejection};
pub use line::LineSettings;
pub use zone::ZoneSettings;

use crate::types::{BBox, Counts, EventKind, Name, Point, Size, StreamTime, Subject};
use line::Line;
use zone::Zone;

/// A confirmed track, as the rules see it.
pub struct Presence {
    pub subject: Subject,
    /// Its box without a still object's jitter.
    pub bbox: BBox,
    /// For a track that has just been confirmed: where it stood when first seen.
    pub origin: Option<Point>,
    /// It was looked for and not found. It stays where it was, but earns no dwell.
    pub missing: bool,
}

impl Presence {
    /// The bottom centre, nudged inside the picture: a box cut off by the bottom edge is still in a zone that ends there.
    fn foot(&self, picture: Size) -> Point {
        let foot = self.bbox.foot();
        Point::new(foot.x.clamp(0.5, picture.width as f32 - 0.5), foot.y.clamp(0.5, picture.height as f32 - 0.5))
    }

    /// How far past a boundary it must be before that is more than its box's jitter.
    fn margin(&self, picture: Size) -> f32 {
        (0.15 * self.bbox.extent()).min(0.03 * picture.long_side() as f32).max(3.0)
    }

    fn is_one_of(&self, labels: Option<&[String]>) -> bool {
        labels.is_none_or(|labels| labels.iter().any(|label| same_label(label, &self.subject.label)))
    }
}

/// Labels are the same in any letter case.
pub fn same_label(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

type Events = Vec<(EventKind, Subject)>;

/// One camera's zones and lines.
#[derive(Default)]
pub struct Rules {
    zones: BTreeMap<Name, Zone>,
    lines: BTreeMap<Name, Line>,
}

impl Rules {
    /// Those that stay keep their occupants and counts. Whoever is in a zone that goes leaves it.
    pub fn configure(
        &mut self,
        zones: &BTreeMap<Name, ZoneSettings>,
        lines: &BTreeMap<Name, LineSettings>,
        now: StreamTime,
        events: &mut Events,
    ) {
        for (_, mut zone) in self.zones.extract_if(.., |name, _| !zones.contains_key(name)) {
            zone.empty(now, events);
        }
        for (name, settings) in zones {
            self.zones.entry(name.clone()).or_insert_with(|| Zone::new(name.clone(), settings.clone())).settings =
                settings.clone();
        }
        self.lines.retain(|name, _| lines.contains_key(name));
        for (name, settings) in lines {
            self.lines
                .entry(name.clone())
                .or_insert_with(|| Line::new(name.clone(), settings.clone()))
                .configure(settings);
        }
    }

    /// Carries on from the lines' totals of an earlier run. No total falls.
    pub fn resume(&mut self, counts: &Counts) {
        for (name, line) in &mut self.lines {
            line.count.raise_to(counts.lines.get(name).copied().unwrap_or_default());
        }
    }

    pub fn observe(&mut self, presence: &Presence, picture: Size, now: StreamTime, events: &mut Events) {
        self.lines.values_mut().for_each(|line| line.observe(presence, picture, events));
        self.zones.values_mut().for_each(|zone| zone.observe(presence, picture, now, events));
    }

    /// A track is about to end.
    pub fn forget(&mut self, subject: &Subject, now: StreamTime, events: &mut Events) {
        self.zones.values_mut().for_each(|zone| zone.leave(subject, now, events));
        self.lines.values_mut().for_each(|line| line.forget(subject.track));
    }

    pub fn count(&self, counts: &mut Counts) {
        counts.zones = self.zones.iter().map(|(name, zone)| (name.clone(), zone.occupancy())).collect();
        counts.lines = self.lines.iter().map(|(name, line)| (name.clone(), line.count)).collect();
    }
}

/// The distance from `point` to the segment from `a` to `b`.
fn distance_to_segment(point: Point, a: Point, b: Point) -> f32 {
    let along = share_along(point, a, b).clamp(0.0, 1.0);
    point.distance(Point::new(a.x + along * (b.x - a.x), a.y + along * (b.y - a.y)))
}

/// Where `point` falls along the line from `a` (0) to `b` (1).
fn share_along(point: Point, a: Point, b: Point) -> f32 {
    ((point.x - a.x) * (b.x - a.x) + (point.y - a.y) * (b.y - a.y)) / a.distance(b).powi(2).max(f32::MIN_POSITIVE)
}

#[cfg(test)]
mod tests;
