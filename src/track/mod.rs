//! Follows objects from frame to frame at low frame rates. No I/O, no threads, no clock reads.

mod appearance;
mod assign;
mod input;
mod kalman;
mod lifecycle;
mod tracker;

pub use input::{Observation, TrackerSettings};
pub use lifecycle::Track;
pub use tracker::{Change, Tracker};
