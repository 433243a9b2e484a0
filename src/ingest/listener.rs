//! What a playing source tells its owner.

use schemars::JsonSchema;
use serde::Serialize;

use crate::types::Frame;

/// Receives one source's frames. Calls come one at a time.
pub trait Listener: Send + Sync {
    /// Frames to sample per second of stream time.
    fn fps(&self) -> f64;
    fn frame(&self, frame: Frame, facts: &Facts);
    /// A frame that sampling wanted was left undecoded, to catch up.
    fn shed(&self) {}
    /// A frame that sampling wanted is not whole, because data was lost.
    fn damaged(&self) {}
    /// Data has been arriving without a picture. The connection stays, and a frame ends this.
    fn blind(&self, _reason: &str) {}
}

/// What a source really sends, counted over the current connection.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Facts {
    pub codec: String,
    pub decoder: String,
    pub frames: u64,
    pub decoded: u64,
    pub keyframes: u64,
    /// Frames that came incomplete, or that need one that did.
    pub damaged: u64,
    pub bytes: u64,
    /// Between the last two keyframes.
    pub keyframe_interval_seconds: Option<f64>,
    /// A file's length.
    pub duration_seconds: Option<f64>,
}
