//! Keeps the history within `keep` and `max_megabytes`.

use anyhow::Result;

use super::database::first_key;
use super::file_folder::StoredFile;
use super::settings::HistorySettings;
use super::writer::HistoryWriter;
use crate::types::Utc;

/// One step deletes no more rows than this, so that new events never wait long.
const MOST_ROWS: u64 = 5000;
/// Pruning goes this far below the limit, so that it is not needed again at once.
const PRUNED_SHARE: f64 = 0.95;
/// More than an event frees with its share of the files, so that a step never deletes too many.
const EVENT_BYTES: u64 = 1500;

impl HistoryWriter {
    /// Of the database, its log and the files.
    pub fn bytes(&self) -> u64 {
        let log = self.path.with_extension("db-wal");
        let database: u64 = [&self.path, &log].iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
        database + self.files.bytes
    }

    /// Takes one step. Returns whether another is needed.
    pub fn prune(&mut self, settings: &HistorySettings, now: Utc) -> Result<bool> {
        let oldest = now.0.checked_sub(settings.keep.0).map_or(0, |oldest| first_key(Utc(oldest)));
        if self.delete_events(oldest, MOST_ROWS)? == MOST_ROWS {
            return Ok(true);
        }
        if self.bytes() <= settings.max_bytes() {
            return Ok(false);
        }
        self.shrink()?;
        let excess = self.bytes().saturating_sub((settings.max_bytes() as f64 * PRUNED_SHARE) as u64);
        if excess == 0 {
            return Ok(false);
        }
        // One clip takes the room of thousands of events, so files go first while they are the larger part.
        let surplus_of_files = (2 * self.files.bytes).saturating_sub(self.bytes());
        let deleted = match surplus_of_files {
            0 => self.delete_events(i64::MAX, excess.div_ceil(EVENT_BYTES).min(MOST_ROWS))?,
            surplus => self.delete_files(excess.min(surplus))?,
        };
        self.shrink()?;
        Ok(deleted > 0 && self.bytes() > settings.max_bytes())
    }

    /// Gives free pages and the log back to the disk.
    fn shrink(&self) -> rusqlite::Result<()> {
        self.db.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// Deletes up to `most` of the oldest events below the key `before`, with their files. Returns how many.
    fn delete_events(&mut self, before: i64, most: u64) -> Result<u64> {
        let oldest = "SELECT max(key) FROM (SELECT key FROM events WHERE key < ? ORDER BY key LIMIT ?)";
        let last: Option<i64> = self.db.prepare_cached(oldest)?.query_row([before, most as i64], |row| row.get(0))?;
        let Some(last) = last else { return Ok(0) };
        let files = self.oldest_files(last, 2 * most)?;
        let db = self.db.transaction()?;
        db.prepare_cached("DELETE FROM files WHERE key <= ?")?.execute([last])?;
        let deleted = db.prepare_cached("DELETE FROM events WHERE key <= ?")?.execute([last])?;
        db.commit()?;
        self.files.remove(&files);
        Ok(deleted as u64)
    }

    /// Deletes the oldest files until `bytes` are freed. Returns how many.
    fn delete_files(&mut self, bytes: u64) -> Result<u64> {
        let (mut files, mut freed) = (self.oldest_files(i64::MAX, MOST_ROWS)?, 0);
        files.retain(|file| {
            freed += file.bytes.unsigned_abs();
            freed - file.bytes.unsigned_abs() < bytes
        });
        let db = self.db.transaction()?;
        for file in &files {
            db.prepare_cached("DELETE FROM files WHERE key = ? AND name = ?")?.execute((file.key, &file.name))?;
        }
        db.commit()?;
        self.files.remove(&files);
        Ok(files.len() as u64)
    }

    fn oldest_files(&self, through: i64, most: u64) -> rusqlite::Result<Vec<StoredFile>> {
        let mut select =
            self.db.prepare_cached("SELECT key, name, bytes FROM files WHERE key <= ? ORDER BY key LIMIT ?")?;
        let files = select.query_map([through, most as i64], |row| {
            let (key, name, bytes) = row.try_into()?;
            Ok(StoredFile { key, name, bytes })
        })?;
        files.collect()
    }
}
