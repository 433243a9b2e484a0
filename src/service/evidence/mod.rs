//! Gives each alert its picture and its clip, and sends it on.

mod alignment;
mod clips;
mod desk;
mod picture;
mod recent;

pub(super) use desk::EvidenceDesk;
pub(crate) use recent::EvidenceState;
pub(super) use recent::RecentEvidence;
