//! Finds the event that holds a track's picture.

use std::time::Duration;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::database::{HistoryReader, first_key};
use crate::types::Utc;

/// Tracks have no index, so the search is bounded in time. An event's `time` is a little earlier than its id.
const BEFORE: Duration = Duration::from_secs(30);
const AFTER: Duration = Duration::from_secs(900);

impl HistoryReader {
    /// The id of the `object.end` of `track`, if that came soon after the event with the id `event`.
    pub fn end_of_track(&self, track: u64, event: &str) -> Result<Option<String>> {
        let (Ok(event), Ok(track)) = (event.parse::<ulid::Ulid>(), i64::try_from(track)) else { return Ok(None) };
        let made = event.datetime();
        let [from, to] = [made - BEFORE, made + AFTER].map(|time| first_key(Utc(time)));
        let select = "SELECT id FROM events WHERE key BETWEEN ? AND ?
                      AND json ->> 'track' = ? AND json ->> 'type' = 'object.end' ORDER BY key LIMIT 1";
        Ok(self.db.query_row(select, [from, to, track], |row| row.get(0)).optional()?)
    }
}
