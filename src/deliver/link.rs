//! What a sink's task shares with the rest of delivery.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::Notify;

use super::fresh::Fresh;
use super::health::Health;

pub struct Link {
    pub health: Arc<Health>,
    pub fresh: Fresh,
    /// A detection message has left `fresh` and awaits its answer.
    pub posting: AtomicBool,
    pub stop: Notify,
}
