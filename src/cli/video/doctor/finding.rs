//! One line of the report.

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    /// Optional, and not asked for.
    Absent,
    /// It will run, but worse than it could.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub section: &'static str,
    pub name: String,
    pub state: Severity,
    /// What was found and then, unless all is well, the fix.
    pub message: String,
}

impl Finding {
    pub fn new(section: &'static str, name: impl ToString, state: Severity, message: impl ToString) -> Self {
        Self { section, name: name.to_string(), state, message: message.to_string() }
    }

    /// `failed` is how much an error matters.
    pub fn of(section: &'static str, name: impl ToString, outcome: Result<String>, failed: Severity) -> Self {
        match outcome {
            Ok(message) => Self::new(section, name, Severity::Ok, message),
            Err(error) => Self::new(section, name, failed, format!("{error:#}")),
        }
    }
}
