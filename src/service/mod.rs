//! The daemon's state: the pipeline joined to its sinks, what a restart must not forget, and what operators look at.

mod announcer;
mod archiver;
mod clock_watch;
mod concealed;
mod daemon;
mod evidence;
mod lifecycle;
mod llm;
mod monitor;
mod output;
mod pictures;
mod questions;
mod snapshots;
mod state;
mod state_file;
mod track_ids;
mod upkeep;

pub use daemon::Service;
pub(crate) use llm::{AlertQuestions, ask_at_once};
pub(crate) use monitor::LiveView;
pub(crate) use pictures::{EvidenceAnswer, EvidenceContent};
