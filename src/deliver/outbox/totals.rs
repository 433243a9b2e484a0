//! Each line's totals, as its `line.cross` events gave them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{Crossings, Direction, EventKind, EventRecord, Name, RunningTotal};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    pub camera: Name,
    pub line: Name,
}

pub type TotalsByLine = BTreeMap<LineKey, RunningTotal>;

#[derive(Default)]
pub struct LineTotals {
    totals: TotalsByLine,
    unsaved: BTreeSet<LineKey>,
    /// The lines of the config, once that is known.
    configured: Option<BTreeSet<LineKey>>,
}

impl LineTotals {
    pub fn observe(&mut self, event: &EventRecord) {
        let EventKind::LineCross { line, direction, count } = &event.kind else { return };
        let crossings = match direction {
            Direction::Forward => Crossings { forward: *count, backward: 0 },
            Direction::Backward => Crossings { forward: 0, backward: *count },
        };
        let key = LineKey { camera: event.camera.clone(), line: line.clone() };
        self.totals.entry(key.clone()).or_default().raise_to(RunningTotal { crossings, since: event.count_since });
        self.unsaved.insert(key);
    }

    /// Takes in the totals found in a file. The next save writes all of them.
    pub fn merge(&mut self, found: TotalsByLine) {
        self.unsaved.extend(found.keys().chain(self.totals.keys()).cloned());
        for (key, total) in found {
            if self.configured.as_ref().is_none_or(|lines| lines.contains(&key)) {
                self.totals.entry(key).or_default().raise_to(total);
            }
        }
    }

    /// Forgets every other line, so that one that comes back starts at 0.
    pub fn keep_only(&mut self, lines: BTreeSet<LineKey>) {
        self.unsaved.extend(self.totals.extract_if(.., |key, _| !lines.contains(key)).map(|(key, _)| key));
        self.configured = Some(lines);
    }

    pub fn all(&self) -> &TotalsByLine {
        &self.totals
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// What changed since [`Self::saved`]; `None` for a line that is forgotten.
    pub fn changes(&self) -> Vec<(&LineKey, Option<&RunningTotal>)> {
        self.unsaved.iter().map(|key| (key, self.totals.get(key))).collect()
    }

    pub fn saved(&mut self) {
        self.unsaved.clear();
    }
}
