//! Adds events, their counts and their files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde::Deserialize;

use super::database::{database_path, files_path, first_key, key_of, last_key, open_for_writing};
use super::evidence::EvidenceKind;
use super::facets::Facets;
use super::file_folder::FileFolder;
use crate::types::{Period, Utc};

/// An event on its way into the history.
#[derive(Deserialize)]
pub struct NewEvent {
    pub id: String,
    time: Utc,
    track: Option<u64>,
    speed_kmh: Option<f64>,
    #[serde(flatten)]
    facets: Facets,
    #[serde(skip)]
    json: String,
    #[serde(skip)]
    pub jpeg: Option<Arc<[u8]>>,
}

impl NewEvent {
    pub fn read(json: String) -> serde_json::Result<Self> {
        let fields = serde_json::from_str(&json)?;
        Ok(Self { json, ..fields })
    }

    pub fn ended_track(&self) -> Option<u64> {
        self.track.filter(|_| self.facets.event_type == "object.end")
    }
}

/// After an error, drop it and open another.
pub struct HistoryWriter {
    pub(super) db: Connection,
    pub(super) path: PathBuf,
    pub(super) files: FileFolder,
    kinds: HashMap<Facets, i64>,
}

impl HistoryWriter {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let db = open_for_writing(state_dir)?;
        let (files, kinds) = (FileFolder::open(files_path(state_dir), &db)?, Facets::read_all(&db)?);
        Ok(Self { db, path: database_path(state_dir), files, kinds: kinds.into_iter().collect() })
    }

    /// Writes to a file that has been deleted still succeed, and would be lost.
    pub fn is_in_place(&self) -> bool {
        self.path.exists() && self.files.is_in_place()
    }

    /// Why the last picture or clip was left out.
    pub fn file_trouble(&self) -> Option<String> {
        self.files.trouble.clone()
    }

    /// Commits all or none. Crossings are counted by the hours of `zone`.
    pub fn add(&mut self, events: &[NewEvent], zone: &TimeZone) -> Result<()> {
        let db = self.db.transaction()?;
        for event in events {
            if key_of(&db, &event.id)?.is_some() {
                continue;
            }
            if !self.kinds.contains_key(&event.facets) {
                self.kinds.insert(event.facets.clone(), event.facets.insert(&db)?);
            }
            let (kind, key) = (self.kinds[&event.facets], free_key(&db, event.time)?);
            db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?.execute((
                key,
                &event.id,
                kind,
                &event.json,
            ))?;
            if event.facets.is_crossing() {
                count(&db, Period::Hour.start(event.time, zone), kind, event.speed_kmh)?;
            }
            if let Some(jpeg) = &event.jpeg
                && let Some(name) = EvidenceKind::Picture.file_name(&event.id)
            {
                // A sync for every track that ends would wear out an SD card.
                self.files.add(&db, key, &name, jpeg, event.ended_track().is_none())?;
            }
        }
        Ok(db.commit()?)
    }

    /// Returns false if its event has not been added, or the disk has no room.
    pub fn add_clip(&mut self, id: &str, mp4: &[u8]) -> Result<bool> {
        match key_of(&self.db, id)?.zip(EvidenceKind::Clip.file_name(id)) {
            Some((key, name)) => self.files.add(&self.db, key, &name, mp4, true),
            None => Ok(false),
        }
    }
}

fn free_key(db: &Connection, time: Utc) -> rusqlite::Result<i64> {
    let mut next = db.prepare_cached("SELECT coalesce(max(key) + 1, ?1) FROM events WHERE key BETWEEN ?1 AND ?2")?;
    next.query_row([first_key(time), last_key(time)], |row| row.get(0))
}

fn count(db: &Connection, hour: Utc, kind: i64, speed_kmh: Option<f64>) -> rusqlite::Result<usize> {
    let mut add = db.prepare_cached(
        "INSERT INTO counts VALUES (?1, ?2, 1, ?3, ?4)
         ON CONFLICT DO UPDATE SET count = count + 1, timed = timed + ?3, speed_sum = speed_sum + ?4",
    )?;
    add.execute((hour.unix_millis(), kind, speed_kmh.is_some(), speed_kmh.unwrap_or(0.0)))
}
