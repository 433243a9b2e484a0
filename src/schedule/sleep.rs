//! When a quiet camera may decode only its keyframes.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The packet ring must hold one interval, and the time that it takes to catch up.
const LONGEST_INTERVAL: Duration = Duration::from_millis(10_500);
const SHORT_INTERVAL: Duration = Duration::from_millis(2_500);
const SHORT_QUIET: Duration = Duration::from_secs(1);
const LONG_QUIET: Duration = Duration::from_secs(10);

/// With more of its cores in use than this, a few cameras that wake would make the node drop frames.
const BUSY_SHARE: f64 = 0.7;
const CPU_WINDOW: Duration = Duration::from_secs(3);
/// Sleep lowers the load, so the shortage that caused it is remembered for a while.
pub const SHORTAGE_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sleep {
    /// Where little can be missed, or where frames would otherwise be dropped.
    #[default]
    Auto,
    /// Whenever the scene is quiet.
    Always,
    /// Decode all the time.
    Never,
}

/// What is known of a scene in which nothing moves now.
#[derive(Clone, Copy, Debug)]
pub struct Quiet {
    pub length: Duration,
    /// The shortest time that something has lately been in view.
    pub shortest_visit: Option<Duration>,
    pub node_is_short: bool,
}

impl Sleep {
    pub(crate) fn is_possible(self, keyframe_interval: Duration) -> bool {
        self != Self::Never && keyframe_interval <= LONGEST_INTERVAL
    }

    pub(crate) fn allows(self, keyframe_interval: Duration, quiet: Quiet) -> bool {
        let misses_little = keyframe_interval <= SHORT_INTERVAL
            && quiet.length >= LONG_QUIET
            && quiet.shortest_visit.is_none_or(|visit| visit >= keyframe_interval);
        let is_wanted = self == Self::Always || misses_little || quiet.node_is_short;
        self.is_possible(keyframe_interval) && quiet.length >= SHORT_QUIET && is_wanted
    }
}

/// Watches the CPU time of the whole process, since decoding is no tier's load.
#[derive(Default)]
pub struct CpuShortage {
    window: Option<(Instant, Duration)>,
    is_short: bool,
}

impl CpuShortage {
    /// `used` is the CPU time so far.
    pub fn observe(&mut self, used: Duration, cores: usize, now: Instant) -> bool {
        let (since, used_then) = *self.window.get_or_insert((now, used));
        if now - since >= CPU_WINDOW {
            self.is_short = used.saturating_sub(used_then).div_duration_f64(now - since) > BUSY_SHARE * cores as f64;
            self.window = Some((now, used));
        }
        self.is_short
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_sleeps_where_little_is_missed_or_the_node_is_short() {
        let secs = Duration::from_secs;
        let long = Quiet { length: secs(20), shortest_visit: Some(secs(5)), node_is_short: false };
        let brief_visits = Quiet { shortest_visit: Some(secs(1)), ..long };
        let short = Quiet { length: secs(2), ..long };
        for (interval, quiet, wanted) in [
            (2, long, [true, true]),
            (2, short, [false, true]),
            (2, brief_visits, [false, true]),
            (5, long, [false, true]),
            (5, Quiet { node_is_short: true, ..short }, [true, true]),
            (20, Quiet { node_is_short: true, ..long }, [false, false]),
        ] {
            let allowed = [Sleep::Auto, Sleep::Always].map(|sleep| sleep.allows(secs(interval), quiet));
            assert!(allowed == wanted && !Sleep::Never.allows(secs(interval), quiet), "{interval} s, {quiet:?}");
        }
    }

    #[test]
    fn a_shortage_takes_seconds_of_load() {
        let (mut shortage, start, secs) = (CpuShortage::default(), Instant::now(), Duration::from_secs);
        let found =
            [(0, 50), (1, 52), (3, 53), (6, 58)].map(|(at, used)| shortage.observe(secs(used), 2, start + secs(at)));
        assert_eq!(found, [false, false, false, true]);
    }
}
