//! Acceptance: every detector and decoder of this machine, checked against the CPU's results and timed.

#[cfg(feature = "video")]
mod decoders;
mod detectors;
mod options;
mod report;

use anyhow::Result;

pub use detectors::read_pictures;
pub use options::Job;
pub use report::Report;

pub fn run(job: &Job) -> Result<Report> {
    // First, so that a mistyped file is refused before any engine is built.
    #[cfg(feature = "video")]
    let decoders = decoders::try_all(job)?;
    #[cfg(not(feature = "video"))]
    let decoders = Vec::new();
    Ok(Report::new(job, detectors::try_all(job)?, decoders))
}
