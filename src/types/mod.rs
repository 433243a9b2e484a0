//! Plain data that the stages exchange. No I/O, no threads, no clock reads.

mod alike;
mod calendar;
mod concealment;
mod counts;
mod figure;
mod frame;
mod geometry;
mod message;
mod picture;
mod polygon;
mod secret;
mod shift;
mod time;
mod vector;
mod view;

pub(crate) use alike::{are_alike, label_family, may_be_mistaken_for, same_label};
pub(crate) use calendar::{Period, local_text, local_time};
#[doc(hidden)]
pub use concealment::{Concealment, PrivacySettings};
#[doc(hidden)]
pub use counts::RunningTotal;
pub use counts::{Counts, Crossings, Heading};
pub use figure::{Figure, Keypoint};
pub use frame::{Frame, Pixels};
pub use geometry::{BBox, Detection, Point, Rect, Size};
pub use message::{
    Attributes, DetectionMessage, Direction, EndReason, Event, EventKind, EventRecord, Examined, Object, SCHEMA,
    StageAnswer, Subject,
};
pub use picture::{Chroma, Colour, Matrix, Picture, Plane};
pub use polygon::Polygon;
pub use secret::{Secret, SecretUrl};
pub(crate) use shift::ViewShift;
pub use time::{Span, StreamTime, Utc};
pub(crate) use vector::{dot, unit_vector};
#[doc(hidden)]
pub use view::{Turn, View};

/// A camera's or a label's name: shared, because every message carries it.
pub type Name = std::sync::Arc<str>;

/// Property tests draw the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2026);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
