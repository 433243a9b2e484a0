//! Measures what cameras ask of this machine and what its detectors give, with the pipeline's own parts.

mod footage;
mod play;
mod replay;

pub use footage::{Footage, record};
pub use play::receiving_cost;
pub use replay::{Timing, replay};
