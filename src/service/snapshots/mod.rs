//! The best picture of each track. Each camera's analysis chooses the views, and one thread here encodes them.

mod cache;

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

pub use cache::Jpeg;

use crate::analysis::BestView;
use crate::config::SnapshotConfig;
use crate::deliver::{CameraTopic, Delivery};
use crate::draw::Sheet;
use crate::pipeline::FrameReport;
use crate::prepare::Resampler;
use crate::telemetry::Repeats;
use crate::threads::{contained, spawn};
use crate::types::{BBox, Concealment, Frame, Name, Object, Rect, Size};
use cache::PictureCache;

/// Short, because a waiting frame is a buffer that its decoder lacks.
const QUEUE: usize = 4;
/// A crop is this many times as large as its object.
const SURROUNDINGS: f32 = 1.5;
/// In the source's pixels. Wide enough for the caption.
const SMALLEST_CROP: f32 = 128.0;
/// Long sides beyond which a crop, and a whole frame, is scaled down.
const LARGEST: (u32, u32) = (384, 1920);

pub struct Snapshots {
    queue: Sender<SnapshotRequest>,
    store: Arc<SnapshotStore>,
}

struct SnapshotStore {
    delivery: Arc<Delivery>,
    /// Only cameras that take snapshots.
    cameras: Mutex<HashMap<Name, CameraPictures>>,
    cache: Mutex<PictureCache>,
    settings: Mutex<SnapshotConfig>,
}

#[derive(Default)]
struct CameraPictures {
    latest: Option<Jpeg>,
}

struct SnapshotRequest {
    camera: Name,
    frame: Frame,
    concealment: Concealment,
    views: Vec<BestView>,
    boxes: bool,
    crop: bool,
}

impl Snapshots {
    pub(super) fn start(delivery: Arc<Delivery>) -> anyhow::Result<Self> {
        let (queue, requests) = crossbeam_channel::bounded(QUEUE);
        let (cameras, cache, settings) = Default::default();
        let store = Arc::new(SnapshotStore { delivery, cameras, cache, settings });
        let encoder = store.clone();
        spawn("snapshots", move || encoder.encode_all(&requests))?;
        Ok(Self { queue, store })
    }

    pub(super) fn configure(&self, settings: &SnapshotConfig) {
        self.store.cache.lock().set_quota((settings.max_megabytes * 1e6) as usize);
        self.store.settings.lock().clone_from(settings);
    }

    /// Never waits. Returns whether there was room for the views.
    pub(super) fn offer(&self, report: &FrameReport, views: &[BestView]) -> bool {
        let FrameReport { message, frame, config, concealment, .. } = report;
        self.store.cameras.lock().entry(message.camera.clone()).or_default();
        let request = SnapshotRequest {
            camera: message.camera.clone(),
            frame: Frame::clone(frame),
            concealment: Concealment::clone(concealment),
            views: views.to_vec(),
            boxes: config.snapshot_boxes,
            crop: config.snapshot_crop,
        };
        self.queue.try_send(request).is_ok()
    }

    /// Drops a camera's pictures, here and on the broker.
    pub(super) fn forget(&self, camera: &str) {
        if self.store.cameras.lock().remove(camera).is_some() {
            self.store.cache.lock().remove(|known, _| known == camera);
        }
        self.store.delivery.retain(camera, CameraTopic::Snapshot, Vec::new());
    }

    pub fn of_track(&self, track: u64) -> Option<Jpeg> {
        self.store.cache.lock().get(track)
    }

    pub fn latest(&self, camera: &str) -> Option<Jpeg> {
        self.store.cameras.lock().get(camera)?.latest.clone()
    }
}

impl SnapshotStore {
    fn encode_all(&self, requests: &Receiver<SnapshotRequest>) {
        let (mut resampler, mut warnings) = (Resampler::default(), Repeats::default());
        for request in requests {
            let quality = self.settings.lock().quality;
            for view in &request.views {
                match contained(|| request.draw(&view.object, &mut resampler)?.to_jpeg(quality)) {
                    Ok(jpeg) => self.keep(&request.camera, view.track, jpeg),
                    Err(error) => warnings.warn(format!("camera {}: no snapshot: {error:#}", request.camera)),
                }
            }
        }
    }

    fn keep(&self, name: &Name, track: u64, jpeg: Vec<u8>) {
        let shared = Jpeg::from(&jpeg[..]);
        self.cache.lock().put(name.clone(), track, shared.clone());
        // A camera that was removed meanwhile must not get its topic back.
        if let Some(camera) = self.cameras.lock().get_mut(name) {
            camera.latest = Some(shared);
            self.delivery.retain(name, CameraTopic::Snapshot, jpeg);
        }
    }
}

impl SnapshotRequest {
    fn draw(&self, object: &Object, resampler: &mut Resampler) -> anyhow::Result<Sheet> {
        let picture = self.frame.view();
        let (area, largest) = match self.crop {
            true => (surroundings(object.bbox, picture.size), LARGEST.0),
            false => (Rect::whole(picture.size), LARGEST.1),
        };
        let scale = (largest as f32 / area.size().long_side() as f32).min(1.0);
        let scaled = |side: u32| ((side as f32 * scale).round() as u32).max(2);
        let size = Size::new(scaled(area.width), scaled(area.height));
        let mut sheet = Sheet { rgb: resampler.copy(&picture, area, size)?, size, area };
        sheet.conceal(&self.concealment);
        if self.boxes {
            sheet.object(object);
        }
        Ok(sheet)
    }
}

/// A square around `bbox`, moved into the picture and cut only where it is larger than that.
fn surroundings(bbox: BBox, picture: Size) -> Rect {
    let side = (SURROUNDINGS * bbox.width().max(bbox.height())).max(SMALLEST_CROP);
    let fit = |centre: f32, limit: u32| centre.min(limit as f32 - side / 2.0).max(side / 2.0);
    let centre = bbox.centre();
    Rect::around(BBox::from_centre(fit(centre.x, picture.width), fit(centre.y, picture.height), side, side), picture)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crop_holds_its_object_and_stays_in_the_picture() {
        let picture = Size::new(640, 360);
        assert_eq!(surroundings(BBox::new(620., 0., 640., 40.), picture), Rect::at(512, 0, Size::new(128, 128)));
        assert_eq!(surroundings(BBox::new(200., 100., 600., 360.), picture), Rect::at(40, 0, Size::new(600, 360)));
    }
}
