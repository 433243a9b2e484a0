//! One sink's counters and last error, and its lines in the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{SinkKind, SinkStatus};
use crate::telemetry::Repeats;

pub struct Health {
    state: Mutex<HealthState>,
    hurry: Notify,
}

struct HealthState {
    status: SinkStatus,
    failures: u64,
    /// The log's last word on this sink is a failure, so a recovery is news.
    logged_as_down: bool,
    failure_warnings: Repeats,
    rejection_warnings: Repeats,
}

impl Health {
    pub fn new(name: &str, kind: SinkKind) -> Self {
        let status = SinkStatus {
            name: name.into(),
            kind,
            connected: kind != SinkKind::Mqtt,
            backlog: 0,
            delivered: 0,
            dropped: 0,
            rejected: 0,
            last_error: None,
        };
        let state = HealthState {
            status,
            failures: 0,
            logged_as_down: kind == SinkKind::Mqtt,
            failure_warnings: Repeats::default(),
            rejection_warnings: Repeats::default(),
        };
        Self { state: Mutex::new(state), hurry: Notify::new() }
    }

    pub fn status(&self) -> SinkStatus {
        self.state.lock().status.clone()
    }

    pub fn failures(&self) -> u64 {
        self.state.lock().failures
    }

    pub fn connected(&self) {
        let mut state = self.state.lock();
        state.status.connected = true;
        if std::mem::take(&mut state.logged_as_down) {
            tracing::info!("{}: connected", state.status.name);
        }
    }

    pub fn closed(&self) {
        self.state.lock().status.connected = false;
    }

    pub fn failed(&self, error: String) {
        let state = &mut *self.state.lock();
        state.failures += 1;
        state.status.connected = false;
        state.logged_as_down |= state.failure_warnings.warn_about(state.status.name.clone(), || format!(": {error}"));
        state.status.last_error = Some(error);
    }

    pub fn rejected(&self, error: String) {
        let state = &mut *self.state.lock();
        state.status.rejected += 1;
        state.rejection_warnings.warn_about(state.status.name.clone(), || format!(": {error}"));
        state.status.last_error = Some(error);
    }

    pub fn delivered(&self) {
        self.state.lock().status.delivered += 1;
    }

    pub fn dropped(&self, count: usize) {
        self.state.lock().status.dropped += count as u64;
    }

    /// Waits before another attempt, unless [`Self::hurry`] cuts that short.
    pub async fn pause(&self, pause: Duration) {
        let _ = tokio::time::timeout(pause, self.hurry.notified()).await;
    }

    pub fn hurry(&self) {
        self.hurry.notify_one();
    }
}
