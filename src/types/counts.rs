//! What a camera has in view and has counted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Utc};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Counts {
    /// Confirmed tracks.
    pub total: u32,
    /// Confirmed tracks by label. A label with none is left out.
    pub objects: BTreeMap<Name, u32>,
    /// Each zone's occupancy.
    pub zones: BTreeMap<Name, u32>,
    pub lines: BTreeMap<Name, Crossings>,
    /// When the totals of each line with a `reset` began.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lines_since: BTreeMap<Name, Utc>,
}

impl Counts {
    pub(crate) fn line_total(&self, line: &str) -> RunningTotal {
        let crossings = self.lines.get(line).copied().unwrap_or_default();
        RunningTotal { crossings, since: self.lines_since.get(line).copied() }
    }

    pub(crate) fn raise_line_total(&mut self, line: &Name, to: RunningTotal) {
        let mut total = self.line_total(line);
        total.raise_to(to);
        self.lines.insert(line.clone(), total.crossings);
        self.lines_since.extend(total.since.map(|since| (line.clone(), since)));
    }
}

/// A line's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, Deserialize)]
pub struct Crossings {
    pub forward: u64,
    pub backward: u64,
}

/// A line's totals, and when they were last reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningTotal {
    #[serde(flatten)]
    pub crossings: Crossings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Utc>,
}

impl RunningTotal {
    /// Takes the totals of the later period, and within one period the higher in each direction.
    pub(crate) fn raise_to(&mut self, other: Self) {
        if other.since > self.since {
            *self = other;
        } else if other.since == self.since {
            self.crossings.forward = self.crossings.forward.max(other.crossings.forward);
            self.crossings.backward = self.crossings.backward.max(other.crossings.backward);
        }
    }
}
