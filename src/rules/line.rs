//! Who crosses a line, and which way.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::presence::{Events, Presence};
use super::segment::share_along;
use crate::types::{Crossings, Direction, EventKind, Name, Point, Polygon, Size};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LineSettings {
    pub points: Ends,
    /// Default: all of the camera's.
    pub labels: Option<Vec<String>>,
}

/// Two points as fractions of the picture. Drawn from top to bottom, `forward` is left to right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<[f64; 2]>")]
pub struct Ends([[f64; 2]; 2]);

impl Ends {
    pub fn in_pixels(&self, picture: Size) -> [Point; 2] {
        self.0.map(|[x, y]| Point::new(x as f32, y as f32).in_pixels(picture))
    }
}

impl TryFrom<Vec<[f64; 2]>> for Ends {
    type Error = String;

    fn try_from(points: Vec<[f64; 2]>) -> Result<Self, String> {
        Polygon::check_fractions(&points)?;
        match points[..] {
            [a, b] if a != b => Ok(Self([a, b])),
            [_, _] => Err("both ends of the line are the same point".into()),
            _ => Err(format!("a line needs exactly 2 points, and this has {}", points.len())),
        }
    }
}

struct TrackAtLine {
    last: Point,
    /// The side on which it last stood clear of the line, as the direction in which it would cross from there.
    ready: Option<Direction>,
    /// Its latest step over the line was between the ends, not around them.
    through: bool,
}

pub(super) struct Line {
    name: Name,
    settings: LineSettings,
    passers: BTreeMap<u64, TrackAtLine>,
    pub count: Crossings,
}

impl Line {
    pub fn new(name: Name, settings: LineSettings) -> Self {
        Self { name, settings, passers: BTreeMap::new(), count: Crossings::default() }
    }

    pub fn configure(&mut self, settings: &LineSettings) {
        if settings.points != self.settings.points {
            self.passers.clear();
        }
        self.settings = settings.clone();
    }

    pub fn forget(&mut self, track: u64) {
        self.passers.remove(&track);
    }

    pub fn observe(&mut self, presence: &Presence, picture: Size, events: &mut Events) {
        let [a, b] = self.settings.points.in_pixels(picture);
        let offset = |point: Point| ((b.x - a.x) * (point.y - a.y) - (b.y - a.y) * (point.x - a.x)) / a.distance(b);
        let side = |point: Point| {
            (offset(point).abs() > presence.margin(picture))
                .then(|| if offset(point) > 0.0 { Direction::Forward } else { Direction::Backward })
        };
        let foot = presence.foot(picture);
        let first = presence.origin.unwrap_or(foot);
        let passer = self.passers.entry(presence.subject.track).or_insert(TrackAtLine {
            last: first,
            ready: side(first),
            through: false,
        });
        let (before, after) = (offset(passer.last), offset(foot));
        if (before > 0.0) != (after > 0.0) {
            let share = before / (before - after);
            let crossing = Point::new(
                passer.last.x + share * (foot.x - passer.last.x),
                passer.last.y + share * (foot.y - passer.last.y),
            );
            passer.through = (0.0..=1.0).contains(&share_along(crossing, a, b));
        }
        passer.last = foot;
        let Some(now) = side(foot) else { return };
        let crossed = passer.ready.replace(now).filter(|&direction| direction != now && passer.through);
        if let Some(direction) = crossed.filter(|_| presence.is_one_of(self.settings.labels.as_deref())) {
            let count =
                if direction == Direction::Forward { &mut self.count.forward } else { &mut self.count.backward };
            *count += 1;
            events.push((
                EventKind::LineCross { line: self.name.clone(), direction, count: *count },
                presence.subject.clone(),
            ));
        }
    }
}
