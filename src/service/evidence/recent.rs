//! The latest pictures and clips, until the history has them or newer ones need the room.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::EvidenceKind;

const MOST_BYTES: usize = 100_000_000;
const MOST_ENTRIES: usize = 4000;

#[derive(Clone)]
pub enum EvidenceState {
    Recording,
    Ready(Arc<[u8]>),
    /// With the reason.
    Absent(String),
}

struct RecentEntry {
    alert_id: String,
    kind: EvidenceKind,
    evidence: EvidenceState,
}

impl RecentEntry {
    fn is(&self, alert_id: &str, kind: EvidenceKind) -> bool {
        self.kind == kind && self.alert_id == alert_id
    }

    fn content(&self) -> Option<&Arc<[u8]>> {
        if let EvidenceState::Ready(content) = &self.evidence { Some(content) } else { None }
    }
}

/// Oldest first.
#[derive(Default)]
pub struct RecentEvidence(Mutex<VecDeque<RecentEntry>>);

impl RecentEvidence {
    pub fn put(&self, alert_id: &str, kind: EvidenceKind, evidence: EvidenceState) {
        let mut entries = self.0.lock();
        entries.retain(|entry| !entry.is(alert_id, kind));
        entries.push_back(RecentEntry { alert_id: alert_id.into(), kind, evidence });
        let mut bytes: usize = entries.iter().filter_map(RecentEntry::content).map(|content| content.len()).sum();
        while (bytes > MOST_BYTES || entries.len() > MOST_ENTRIES)
            && let Some(oldest) = entries.iter().position(|entry| !matches!(entry.evidence, EvidenceState::Recording))
        {
            bytes -= entries.remove(oldest).and_then(|entry| entry.content().map(|content| content.len())).unwrap_or(0);
        }
    }

    pub fn get(&self, alert_id: &str, kind: EvidenceKind) -> Option<EvidenceState> {
        self.0.lock().iter().rfind(|entry| entry.is(alert_id, kind)).map(|entry| entry.evidence.clone())
    }

    pub fn forget(&self, alert_id: &str, kind: EvidenceKind) {
        self.0.lock().retain(|entry| !entry.is(alert_id, kind));
    }

    /// With their alerts' ids.
    pub fn finished_clips(&self) -> Vec<(String, Arc<[u8]>)> {
        let entries = self.0.lock();
        let clips = entries.iter().filter(|entry| entry.kind == EvidenceKind::Clip);
        clips.filter_map(|entry| Some((entry.alert_id.clone(), entry.content()?.clone()))).collect()
    }
}
