//! The thread that fills the history. It reads the outbox like a sink, so a crash or a full disk loses nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use jiff::tz::TimeZone;
use parking_lot::Mutex;

use super::evidence::RecentEvidence;
use super::snapshots::Snapshots;
use crate::backoff::Backoff;
use crate::config::Config;
use crate::deliver::{Delivery, Feed, Row};
use crate::ingest::Stop;
use crate::store::{self, EvidenceKind, HistorySettings, HistoryStatus, HistoryWriter, NewEvent};
use crate::telemetry::Repeats;
use crate::threads::{AwaitedThread, contained};
use crate::types::Utc;

/// The events of this time share a commit.
const TICK: Duration = Duration::from_millis(200);
/// Deleting by age this seldom spares SD cards.
const PRUNE_EVERY: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const STOP_LIMIT: Duration = Duration::from_secs(2);

/// The history as the config has it.
#[derive(Clone)]
struct HistoryTarget {
    state_dir: PathBuf,
    settings: HistorySettings,
    timezone: TimeZone,
}

#[derive(Default)]
struct State {
    target: Option<HistoryTarget>,
    status: HistoryStatus,
}

struct ArchiverCommons {
    delivery: Arc<Delivery>,
    snapshots: Arc<Snapshots>,
    recent: Arc<RecentEvidence>,
    state: Mutex<State>,
    stop: Stop,
}

pub(super) struct Archiver {
    commons: Arc<ArchiverCommons>,
    thread: AwaitedThread,
}

impl Archiver {
    pub fn start(delivery: Arc<Delivery>, snapshots: Arc<Snapshots>, recent: Arc<RecentEvidence>) -> Result<Self> {
        let commons =
            Arc::new(ArchiverCommons { delivery, snapshots, recent, state: Mutex::default(), stop: Stop::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let own = commons.clone();
        Ok(Self { commons, thread: AwaitedThread::start("history", move || runtime.block_on(own.run()))? })
    }

    /// Call it once delivery has the same config.
    pub fn configure(&self, config: &Config) {
        let (state_dir, timezone) = (config.node.state_dir(), config.node.timezone());
        self.commons.state.lock().target =
            config.history.clone().map(|settings| HistoryTarget { state_dir, settings, timezone });
    }

    pub fn status(&self) -> Option<HistoryStatus> {
        let backlog = self.commons.delivery.history_feed().map_or(0, |feed| feed.backlog());
        let state = self.commons.state.lock();
        state.target.as_ref().map(|_| HistoryStatus { backlog, ..state.status.clone() })
    }

    /// Stores the last clips, and closes the file.
    pub fn finish(&self) {
        self.commons.stop.raise();
        self.thread.ends_within(STOP_LIMIT);
    }
}

impl Drop for Archiver {
    fn drop(&mut self) {
        self.commons.stop.raise();
    }
}

impl ArchiverCommons {
    fn target(&self) -> Option<HistoryTarget> {
        self.state.lock().target.clone()
    }

    async fn run(&self) {
        let (mut backoff, mut warnings, mut pause) = (Backoff::up_to(LONGEST_PAUSE), Repeats::default(), TICK);
        while !self.stop.wait(std::mem::replace(&mut pause, TICK)) {
            let Some((target, feed)) = self.target().zip(self.delivery.history_feed()) else { continue };
            let Err(error) = self.fill(&target.state_dir, feed, &mut backoff, &mut warnings).await else { continue };
            let folder = target.state_dir.display();
            if store::is_damage(&error)
                && let Ok(aside) = store::move_aside(&target.state_dir)
            {
                tracing::error!("history: {error:#}; it is kept as {}, and a new one starts", aside.display());
                continue;
            }
            let trouble =
                format!("history: cannot write to {folder}: {error:#}. Events wait in the outbox; check the disk");
            warnings.warn(trouble.clone());
            self.state.lock().status.degraded = Some(trouble);
            pause = backoff.pause();
        }
    }

    /// Goes on until the node stops, or the history is no longer in `state_dir`.
    async fn fill(
        &self,
        state_dir: &Path,
        mut feed: Feed,
        backoff: &mut Backoff,
        warnings: &mut Repeats,
    ) -> Result<()> {
        let (mut history, mut last_pruned) = (HistoryWriter::open(state_dir)?, None::<Instant>);
        while let Some(target) = self.target().filter(|target| target.state_dir == state_dir) {
            let is_stopping = self.stop.is_raised();
            let first = tokio::time::timeout(if is_stopping { Duration::ZERO } else { TICK }, feed.next()).await.ok();
            let rows: Vec<_> = first.into_iter().chain(std::iter::from_fn(|| feed.next_at_hand())).collect();
            if !history.is_in_place() {
                warnings.warn(format!("history: it was deleted from {}, and a new one starts", state_dir.display()));
                return Ok(());
            }
            contained(|| self.store(&mut history, &rows, &target))?;
            if let Some(last) = rows.last() {
                feed.done(last.position);
                backoff.reset();
            }
            let is_due = last_pruned.is_none_or(|last| last.elapsed() > PRUNE_EVERY.min(target.settings.keep.0 / 10));
            if is_due || history.bytes() > target.settings.max_bytes() {
                let has_more = history.prune(&target.settings, Utc(SystemTime::now()))?;
                last_pruned = (!has_more).then(Instant::now);
            }
            let degraded = history.file_trouble().map(|trouble| format!("history: {trouble}"));
            degraded.iter().for_each(|trouble| warnings.warn(trouble.clone()));
            self.state.lock().status = HistoryStatus { bytes: history.bytes(), backlog: 0, degraded };
            if is_stopping {
                break;
            }
            if !rows.is_empty() && !feed.has_unread() {
                self.stop.wait(TICK);
            }
        }
        Ok(())
    }

    fn store(&self, history: &mut HistoryWriter, rows: &[Row], target: &HistoryTarget) -> Result<()> {
        let mut events = Vec::new();
        for row in rows {
            match NewEvent::read(row.json_without_picture().into_owned()) {
                Ok(mut event) => {
                    let best_snapshot = || self.snapshots.of_track(event.ended_track()?);
                    event.jpeg = row.picture().map(Into::into).or_else(best_snapshot);
                    events.push(event);
                }
                Err(error) => tracing::warn!("history: event {} cannot be read, and is left out: {error}", row.id),
            }
        }
        history.add(&events, &target.timezone)?;
        if history.file_trouble().is_none() {
            let with_picture = rows.iter().filter(|row| row.has_picture());
            with_picture.for_each(|row| self.recent.forget(&row.id, EvidenceKind::Picture));
        }
        for (id, mp4) in self.recent.finished_clips() {
            // A larger one would push everything else out.
            if mp4.len() as u64 <= target.settings.max_bytes() / 2 && history.add_clip(&id, &mp4)? {
                self.recent.forget(&id, EvidenceKind::Clip);
            }
        }
        Ok(())
    }
}
