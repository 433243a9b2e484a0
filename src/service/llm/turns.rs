//! Bounds the calls to the language model: at once, and in a minute. An alert that waits goes before a description.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::{Condvar, Mutex};

use crate::config::LlmSettings;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    running: usize,
    urgent_waiting: usize,
    /// When each call of the last minute began.
    recent: VecDeque<Instant>,
}

#[derive(Default)]
pub(super) struct CallTurns {
    state: Mutex<State>,
    changed: Condvar,
}

/// The right to one call, until it is dropped.
pub(super) struct CallTurn<'a>(&'a CallTurns);

impl CallTurns {
    pub fn wait(&self, settings: &LlmSettings, is_urgent: bool, deadline: Instant) -> Result<CallTurn<'_>> {
        let mut state = self.state.lock();
        let must_wait =
            |state: &mut State| state.running >= settings.max_concurrent || (!is_urgent && state.urgent_waiting > 0);
        state.urgent_waiting += usize::from(is_urgent);
        let timed_out = self.changed.wait_while_until(&mut state, must_wait, deadline).timed_out();
        state.urgent_waiting -= usize::from(is_urgent);
        self.changed.notify_all();
        ensure!(
            !timed_out,
            "the call waited {} for earlier ones to finish; raise `timeout` or `max_concurrent`",
            settings.timeout
        );
        state.recent.retain(|began| began.elapsed() < MINUTE);
        let most = settings.max_per_minute;
        ensure!(
            state.recent.len() < most,
            "{most} calls were made in a minute; raise `max_per_minute`, or the `cooldown`"
        );
        state.recent.push_back(Instant::now());
        state.running += 1;
        Ok(CallTurn(self))
    }
}

impl Drop for CallTurn<'_> {
    fn drop(&mut self) {
        self.0.state.lock().running -= 1;
        self.0.changed.notify_all();
    }
}
