//! What a camera has in view and has counted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;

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
}

/// A line's running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, Deserialize)]
pub struct Crossings {
    pub forward: u64,
    pub backward: u64,
}

impl Crossings {
    /// Takes the higher total in each direction.
    pub(crate) fn raise_to(&mut self, other: Self) {
        self.forward = self.forward.max(other.forward);
        self.backward = self.backward.max(other.backward);
    }
}
