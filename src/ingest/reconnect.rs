//! When a silent stream counts as dead, and how long to wait before the next try.

use std::time::Duration;

use super::{Cause, Failure};
use crate::backoff::{Backoff, with_jitter};

/// Longer than any keyframe interval that cameras offer.
const KEYFRAME_WAIT: Duration = Duration::from_secs(65);
/// Short, so that a camera back from a reboot is seen within seconds.
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// Cameras lock the account after a few failed logins.
const UNAUTHORIZED_RETRY: Duration = Duration::from_secs(300);
/// A connection that lasted this long was a success.
const SETTLED: Duration = Duration::from_secs(10);

/// How long ago things last happened on one connection.
pub(super) struct Ages {
    pub connection: Duration,
    pub data: Option<Duration>,
    pub picture: Option<Duration>,
}

/// Data and pictures are watched apart: joining a stream between keyframes gives data without pictures.
pub(super) fn watchdog(ages: &Ages, timeout: Duration) -> Option<Failure> {
    match ages.data {
        None if ages.connection > timeout + Duration::from_secs(2) => {
            Some(Failure::new(Cause::Timeout, "no video arrived"))
        }
        Some(age) if age > timeout => {
            Some(Failure::new(Cause::Stalled, format!("no data for {} s", timeout.as_secs())))
        }
        _ if ages.picture.unwrap_or(ages.connection) > KEYFRAME_WAIT.max(timeout * 2) => {
            Some(Failure::new(Cause::NoKeyframe, "data arrives, but no picture can be decoded"))
        }
        _ => None,
    }
}

/// For a caller that will not wait as long as the watchdog does for its first picture.
pub(super) fn first_picture_overdue(ages: &Ages, limit: Duration) -> Option<Failure> {
    let data_flows = ages.data.is_some_and(|age| age < Duration::from_secs(1));
    (data_flows && ages.picture.is_none() && ages.connection > limit)
        .then(|| Failure::new(Cause::NoKeyframe, format!("data arrives, but no picture in {} s", limit.as_secs_f64())))
}

/// The wait after a connection that `lasted` so long and ended for `cause`.
pub(super) fn retry_wait(backoff: &mut Backoff, cause: Cause, lasted: Duration) -> Duration {
    if lasted > SETTLED {
        backoff.reset();
    }
    match cause {
        Cause::Unauthorized => with_jitter(UNAUTHORIZED_RETRY),
        _ => backoff.pause(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_seconds_but_a_wrong_password_waits_minutes() {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        let waits: Vec<_> = (0..1000).map(|_| retry_wait(&mut backoff, Cause::Refused, Duration::ZERO)).collect();
        assert!(waits[..5].is_sorted() && waits[0] < Duration::from_secs(1));
        assert!(waits[5..].iter().all(|wait| (LONGEST_RETRY / 2..=LONGEST_RETRY).contains(wait)));
        assert!(retry_wait(&mut backoff, Cause::Closed, Duration::from_secs(60)) < Duration::from_secs(1));
        assert!(retry_wait(&mut backoff, Cause::Unauthorized, Duration::ZERO) > Duration::from_secs(120));
    }

    #[test]
    fn waiting_for_a_keyframe_is_not_a_stall() {
        let secs = Duration::from_secs;
        let cause = |connection, data: u64| {
            watchdog(&Ages { connection: secs(connection), data: Some(secs(data)), picture: None }, secs(6))
                .map(|failure| failure.cause)
        };
        assert_eq!([cause(16, 1), cause(16, 7), cause(70, 0)], [None, Some(Cause::Stalled), Some(Cause::NoKeyframe)]);
    }
}
