//! From the raw boxes of a frame's regions to one box for each object that the camera wants.

use serde::Serialize;

use super::scene::Look;
use crate::config::CameraConfig;
use crate::detect::nms;
use crate::rules::RejectReason;
use crate::track::Observation;
use crate::types::{BBox, Detection, Name};

const MOST_OBJECTS: usize = 300;

/// A box in the frame's pixels, and the planned region in which it was found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub detection: Detection,
    pub region: usize,
}

/// A box that was found but not reported as a new object, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rejected {
    pub label: Name,
    pub score: f32,
    #[serde(rename = "box")]
    pub bbox: BBox,
    pub reason: RejectReason,
}

/// Returns the boxes for the tracker, best first, and those that were turned down.
pub(super) fn sift(sightings: &[Sighting], look: &Look, config: &CameraConfig) -> (Vec<Observation>, Vec<Rejected>) {
    let (info, picture, iou) = (look.detector.info(), look.frame.size(), config.nms_iou as f32);
    let (mut seen, mut boxes) = (Vec::new(), Vec::new());
    for (index, region) in look.plan.regions.iter().enumerate() {
        boxes.clear();
        boxes.extend(sightings.iter().filter(|sighting| sighting.region == index).map(|sighting| sighting.detection));
        nms(&mut boxes, if info.layout.needs_nms() { iou } else { 1.0 }, MOST_OBJECTS);
        seen.extend(boxes.iter().map(|found| {
            let (label, cut) = (info.labels[usize::from(found.class)].clone(), region.cuts(found.bbox, picture));
            (
                index,
                Observation {
                    label,
                    score: found.score,
                    bbox: found.bbox,
                    confident: true,
                    cut,
                    scale: region.scale(),
                },
            )
        }));
    }
    seen.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    seen.truncate(MOST_OBJECTS);
    let (mut kept, mut rejected) = (Vec::new(), Vec::new());
    for (rank, (region, own)) in seen.iter().enumerate() {
        // Regions may overlap. The view that shows an object whole wins, and then the better score.
        let outdone = seen
            .iter()
            .enumerate()
            .filter(|(_, (other_region, other))| other_region != region && other.label == own.label)
            .any(|(other_rank, (_, other))| match (own.cut, other.cut) {
                (true, false) => own.bbox.share_inside(other.bbox) > 0.6 && other.score > 0.5 * own.score,
                (false, true) => other.bbox.iou(own.bbox) > iou && own.score <= 0.5 * other.score,
                _ => other_rank < rank && own.bbox.iou(other.bbox) > iou.min(0.5),
            });
        let rejection = config.filter().rejection(&own.label, own.score, own.bbox, picture);
        if outdone || rejection == Some(RejectReason::Label) {
            continue;
        }
        rejected.extend(rejection.map(|reason| Rejected {
            label: own.label.clone(),
            score: own.score,
            bbox: own.bbox,
            reason,
        }));
        if rejection.is_none_or(|reason| reason == RejectReason::LowScore) {
            kept.push(Observation { confident: rejection.is_none(), ..own.clone() });
        }
    }
    (kept, rejected)
}
