//! When each alert was last raised on each camera, so that its cooldown outlasts a restart. No I/O.

use std::collections::BTreeMap;

use crate::types::{Event, EventKind, Name, Utc};

/// By camera, and then by alert.
pub type AlertTimes = BTreeMap<Name, BTreeMap<Name, Utc>>;

#[derive(Default)]
pub struct LastAlerts {
    pub all: AlertTimes,
    pub unsaved: AlertTimes,
}

impl LastAlerts {
    pub fn observe(&mut self, event: &Event) {
        let EventKind::Alert { alert, .. } = &event.kind else { return };
        for times in [&mut self.all, &mut self.unsaved] {
            times.entry(event.camera.clone()).or_default().insert(alert.clone(), event.time);
        }
    }

    /// Takes in the times found in a file. This run's own win, and the next save writes all of them.
    pub fn merge(&mut self, found: AlertTimes) {
        for (camera, mut times) in found {
            let own = self.all.entry(camera).or_default();
            times.append(own);
            *own = times;
        }
        self.unsaved.clone_from(&self.all);
    }
}
