//! Reads what is still whole in a damaged outbox.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use serde::de::IgnoredAny;

use super::contents::OutboxContents;
use super::row::Row;

/// Far more events than a damaged part of the file is likely to hold.
const MOST_FAILURES: u32 = 10_000;

#[derive(Default)]
pub struct Salvage {
    pub events: Vec<Row>,
    pub contents: Option<OutboxContents>,
}

impl Salvage {
    pub fn from_file(path: &Path) -> Self {
        let Ok(db) = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY) else {
            return Self::default();
        };
        // With this SQLite also reads a file that is shorter than its header says.
        let _ = db.execute_batch("PRAGMA writable_schema = ON");
        let (mut events, mut after) = (Vec::new(), 0);
        for _ in 0..MOST_FAILURES {
            if read_events(&db, &mut after, &mut events).is_ok() {
                break;
            }
            after += 1;
        }
        Self { events, contents: OutboxContents::read(&db).ok() }
    }
}

/// Reads on until the last event, or a damaged page.
fn read_events(db: &Connection, after: &mut i64, events: &mut Vec<Row>) -> rusqlite::Result<()> {
    let mut select =
        db.prepare_cached("SELECT seq, id, camera, stored, json FROM events WHERE seq > ? ORDER BY seq")?;
    for row in select.query_map([*after], |row| Row::read(row, 0))? {
        let row = row?;
        *after = row.position.seq.max(*after);
        if serde_json::from_str::<IgnoredAny>(&row.json).is_ok() {
            events.push(row);
        }
    }
    Ok(())
}
