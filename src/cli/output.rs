//! Data on standard output.

use std::io::Write;

/// Writes a line of data. Unlike `println!`, a closed pipe is an error and not a panic.
pub(super) fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout().lock(), "{line}")
}
