//! What the rules are given, and what they give back.

use super::label::same_label;
use crate::types::{BBox, EventKind, Point, Size, Subject};

pub(super) type Events = Vec<(EventKind, Subject)>;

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
    pub(super) fn foot(&self, picture: Size) -> Point {
        let foot = self.bbox.foot();
        Point::new(foot.x.clamp(0.5, picture.width as f32 - 0.5), foot.y.clamp(0.5, picture.height as f32 - 0.5))
    }

    /// How far past a boundary it must be before that is more than its box's jitter.
    pub(super) fn margin(&self, picture: Size) -> f32 {
        (0.15 * self.bbox.extent()).min(0.03 * picture.long_side() as f32).max(3.0)
    }

    pub(super) fn is_one_of(&self, labels: Option<&[String]>) -> bool {
        labels.is_none_or(|labels| labels.iter().any(|label| same_label(label, &self.subject.label)))
    }
}
