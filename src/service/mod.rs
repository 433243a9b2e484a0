//! The daemon's state: the pipeline joined to its sinks, what a restart must not forget, and what operators look at.

mod announcer;
mod daemon;
mod monitor;
mod snapshots;
mod state_file;

pub use daemon::Service;
pub(crate) use monitor::View;
pub(crate) use snapshots::Jpeg;
