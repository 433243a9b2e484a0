//! Checks that any table may need, and the place where they report.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::problem::{FoundProblems, KeyPath};

const LONGEST_NAME: usize = 100;

/// Reports findings below one table.
pub(super) struct Checker<'a> {
    pub path: KeyPath,
    pub findings: &'a mut FoundProblems,
}

impl Checker<'_> {
    pub fn below(&mut self, key: &str) -> Checker<'_> {
        Checker { path: self.path.key(key), findings: self.findings }
    }

    pub fn entry(&mut self, key: &str, index: usize) -> Checker<'_> {
        Checker { path: self.path.key(key).index(index), findings: self.findings }
    }

    pub fn refuse(&mut self, key: &str, message: impl Into<String>) {
        self.findings.add(self.path.key(key), message);
    }

    pub fn refuse_all(&mut self, problems: Vec<(&str, String)>) {
        problems.into_iter().for_each(|(key, message)| self.refuse(key, message));
    }

    pub fn within<T: PartialOrd + Display>(
        &mut self,
        key: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) {
        if let Some(value) = value.into().filter(|value| !range.contains(value)) {
            self.refuse(key, format!("{value} is out of range; use {} to {}", range.start(), range.end()));
        }
    }

    pub fn fraction(&mut self, key: &str, value: impl Into<Option<f64>>) {
        match value.into() {
            Some(value) if (2.0..=100.0).contains(&value) => {
                self.refuse(
                    key,
                    format!("{value} looks like a percentage; write {}, a fraction from 0 to 1", value / 100.0),
                );
            }
            value => self.within(key, value, 0.0..=1.0),
        }
    }

    pub fn together(&mut self, one: (&str, Option<f64>), other: (&str, Option<f64>)) {
        for (given, missing) in [(one, other), (other, one)] {
            if given.1.is_some() && missing.1.is_none() && !self.findings.covers(&self.path.key(missing.0)) {
                self.refuse(given.0, format!("cannot give a cost on its own; set `{}` too", missing.0));
            }
        }
    }

    pub fn name(&mut self, key: &str, name: &str) {
        if name.trim().is_empty() || name.chars().count() > LONGEST_NAME || name.contains(char::is_control) {
            self.refuse(key, format!("a name needs 1 to {LONGEST_NAME} characters, and no control characters"));
        } else if name.contains("://") {
            self.refuse(key, "this is a URL, and a name is shown everywhere; choose a short name");
        }
    }
}
