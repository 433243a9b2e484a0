//! The clips that are being recorded.

use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::recent::{EvidenceState, RecentEvidence};
use crate::ingest::Clip;
use crate::store::EvidenceKind;
use crate::telemetry::Repeats;
use crate::threads::contained;

const MOST_OPEN: usize = 256;

pub(super) struct OpenClip {
    pub alert_id: String,
    pub clip: Clip,
    pub rotate: u16,
}

#[derive(Default)]
pub(super) struct OpenClips(Mutex<Vec<OpenClip>>);

impl OpenClips {
    pub fn add(&self, clip: OpenClip, recent: &RecentEvidence) -> Result<()> {
        let mut open = self.0.lock();
        ensure!(open.len() < MOST_OPEN, "{MOST_OPEN} clips are being recorded already; give the alert a `cooldown`");
        recent.put(&clip.alert_id, EvidenceKind::Clip, EvidenceState::Recording);
        open.push(clip);
        Ok(())
    }

    /// Writes those that are complete. At the node's stop all are, with what they have.
    pub fn finish(&self, is_stopping: bool, recent: &RecentEvidence, warnings: &mut Repeats) {
        let now = Instant::now();
        let complete: Vec<_> = self.0.lock().extract_if(.., |open| open.clip.collect(now) || is_stopping).collect();
        for OpenClip { alert_id, clip, rotate } in complete {
            let evidence = match contained(|| clip.to_mp4(rotate)) {
                Ok(mp4) => EvidenceState::Ready(mp4),
                Err(error) => {
                    warnings.warn(format!("an alert gets no clip: {error:#}"));
                    EvidenceState::Absent(format!("{error:#}"))
                }
            };
            recent.put(&alert_id, EvidenceKind::Clip, evidence);
        }
    }
}
