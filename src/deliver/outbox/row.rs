//! An event as the outbox stores it.

use std::time::SystemTime;

use crate::deliver::json::to_json;
use crate::types::{EventRecord, Name};

/// An event's place in line. The default stands for "where the sink's cursor is".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    /// Numbering starts again whenever a file is opened; a position from before then means nothing.
    pub(super) numbering: u32,
    pub(super) seq: i64,
}

#[derive(Clone)]
pub struct Row {
    pub position: Position,
    pub id: String,
    pub camera: Name,
    pub json: String,
    /// Unix seconds.
    pub(super) stored: i64,
}

impl Row {
    /// It gets its position when it is appended.
    pub(super) fn new(event: &EventRecord) -> Self {
        Self {
            position: Position::default(),
            id: event.id.clone(),
            camera: event.camera.clone(),
            json: to_json(event),
            stored: unix_seconds(),
        }
    }
}

/// An event that a sink refused for good.
pub struct RefusedRow {
    pub sink: String,
    pub reason: String,
    pub row: Row,
}

pub fn unix_seconds() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed()
}
