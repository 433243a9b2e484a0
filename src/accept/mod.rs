//! Acceptance: every detector and decoder of this machine, checked against the CPU's results and timed.

#[cfg(feature = "video")]
mod decoders;
mod detectors;
mod options;
mod report;

use anyhow::Result;

pub use detectors::read_pictures;
pub use options::AcceptOptions;
pub use report::AcceptReport;

pub fn run(options: &AcceptOptions) -> Result<AcceptReport> {
    // First, so that a mistyped file is refused before any engine is built.
    #[cfg(feature = "video")]
    let decoders = decoders::try_all(options)?;
    #[cfg(not(feature = "video"))]
    let decoders = Vec::new();
    Ok(AcceptReport::new(options, detectors::try_all(options)?, decoders))
}
