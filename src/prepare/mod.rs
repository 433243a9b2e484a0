//! Decides which pixels the detector sees, and cuts them out. No I/O, no threads, no clock reads.

mod frozen;
mod gate;
mod motion;
mod plan;
mod regions;
mod resample;
mod sizes;
mod thumbnail;
mod tiles;

pub use gate::{Gate, GateSettings, Mode};
pub use plan::{Canvas, Hint, Plan, Region};
pub use resample::Resampler;
