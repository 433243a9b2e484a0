//! What a running node answers about its events: from the history, or without one from memory.

use std::time::SystemTime;

use anyhow::Result;

use super::daemon::Service;
use super::evidence::EvidenceState;
use crate::store::{Answers, CountQuery, EventQuery, EvidenceKind, HistoryReader, correct_links, page_of_recent};
use crate::types::Utc;

impl Service {
    fn history(&self) -> Result<Option<HistoryReader>> {
        let config = self.config();
        if config.history.is_some() { HistoryReader::open(&config.node.state_dir()) } else { Ok(None) }
    }

    pub(crate) fn events(&self, query: &EventQuery) -> Result<Answers> {
        let (zone, now, history) = (self.config().node.timezone(), Utc(SystemTime::now()), self.history()?);
        let mut events = match &history {
            Some(history) => history.events(query, &zone, now)?,
            None => page_of_recent(&self.monitor().events_after(None), query, &zone, now)?,
        };
        for event in &mut events {
            let is_alert = event["type"] == "alert";
            correct_links(event, |id, kind| {
                let in_memory = is_alert.then(|| self.output.recent.get(id, kind)).flatten();
                matches!(in_memory, Some(EvidenceState::Recording | EvidenceState::Ready(_)))
                    || history.as_ref().is_some_and(|history| history.has_file(id, kind))
            });
        }
        Ok(Answers::of_events(events, &zone))
    }

    pub(crate) fn counts(&self, query: &CountQuery) -> Result<Answers> {
        let (zone, now) = (self.config().node.timezone(), Utc(SystemTime::now()));
        let counts = self.history()?.map(|history| history.counts(query, &zone, now)).transpose()?;
        Ok(Answers::of_counts(&counts.unwrap_or_default(), query.columns()?))
    }

    /// The picture that was stored when `track` ended. `event` is the id of one of its events.
    pub(crate) fn stored_snapshot(&self, track: u64, event: &str) -> Result<Option<Vec<u8>>> {
        let Some(history) = self.history()? else { return Ok(None) };
        let end = history.end_of_track(track, event)?;
        Ok(end.map(|end| history.read_file(&end, EvidenceKind::Picture)).transpose()?.flatten())
    }

    /// Never waits for the disk.
    pub(crate) fn is_recording(&self, id: &str, kind: EvidenceKind) -> bool {
        matches!(self.output.recent.get(id, kind), Some(EvidenceState::Recording))
    }

    pub(crate) fn evidence(&self, id: &str, kind: EvidenceKind) -> Result<EvidenceState> {
        if let Some(evidence) = self.output.recent.get(id, kind) {
            return Ok(evidence);
        }
        let stored = self.history()?.map(|history| history.read_file(id, kind)).transpose()?.flatten();
        Ok(stored.map_or_else(
            || EvidenceState::Absent(kind.why_absent().into()),
            |content| EvidenceState::Ready(content.into()),
        ))
    }
}
