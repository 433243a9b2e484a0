//! How many cameras fit on each tier that this machine could run, and what they cost. Only `measure` and `survey` do I/O.

mod capacity;
mod chart;
mod cost;
mod measure;
mod report;
mod stand_ins;
mod survey;
mod table;
mod variants;

pub use chart::chart;
pub use measure::{PlanRequest, measure};
pub use table::table;
