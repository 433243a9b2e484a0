//! Works out what pictures of a frame must hide.

use super::Rejected;
use crate::config::CameraConfig;
use crate::prepare::Plan;
use crate::track::Tracker;
use crate::types::{BBox, Concealment, same_label};

/// Boxes are seldom exact, so this share of an object's extent is blurred around it.
const MARGIN: f32 = 0.15;
const MOST_UNTRACKED: usize = 300;

#[derive(Default)]
pub(super) struct Privacy {
    /// Objects that a filter keeps from the tracker. Each stays blurred until its place is examined again.
    untracked: Vec<BBox>,
}

impl Privacy {
    pub fn concealment(
        &mut self,
        tracker: &Tracker,
        plan: &Plan,
        rejected: &[Rejected],
        config: &CameraConfig,
    ) -> Concealment {
        let is_private = |label: &str| config.blur.iter().any(|private| same_label(private, label));
        let is_examined = |bbox: BBox| plan.regions.iter().any(|region| bbox.share_inside(region.source.bbox()) > 0.9);
        self.untracked.retain(|bbox| !config.blur.is_empty() && !is_examined(*bbox));
        self.untracked.extend(rejected.iter().filter(|found| is_private(&found.label)).map(|found| found.bbox));
        self.untracked.drain(..self.untracked.len().saturating_sub(MOST_UNTRACKED));

        let mut boxes = self.untracked.clone();
        let mut blurred_areas = Vec::new();
        if !config.blur.is_empty() {
            // Tracks that are still unsure or are missing count too.
            let tracks = tracker.tracks().iter().filter(|track| is_private(track.label()));
            boxes.extend(tracks.map(|track| track.bbox().union(track.expected(0.0).0)));
            let beyond_the_limit =
                tracker.objects().into_iter().filter(|it| it.track.is_none() && is_private(&it.label));
            boxes.extend(beyond_the_limit.map(|object| object.bbox));
            // Nothing follows an object through a mask.
            blurred_areas = [&config.motion_masks[..], &config.object_masks[..]].concat();
        }
        Concealment {
            picture: tracker.picture(),
            blacked_out: config.privacy_masks.clone(),
            blurred_areas,
            blurred_objects: boxes.iter().map(|it| it.padded(MARGIN * it.extent(), MARGIN * it.extent())).collect(),
        }
    }
}
