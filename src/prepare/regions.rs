//! Turns motion and tracks into a few tight crops, each at the scale that its objects need.

use std::time::Duration;

use super::motion::Motion;
use super::sizes::UsualSizes;
use super::{Hint, Plan, Region};
use crate::types::{BBox, Rect, Size};

/// With more separate crops than this, the whole frame is cheaper to plan and to examine.
const MOST_CROPS: usize = 64;
/// Objects with a larger extent than this, in pixels, are shown to the detector smaller than they are.
const SHRINKS_FROM: f32 = 16.0;
/// The scale of every crop while the detector is short.
const THRIFT: f32 = 0.85;
const CLEAR_SCORE: f32 = 0.5;
/// Regions may take this share of a whole frame's pixels. Packing wastes the rest.
const BUDGET: f32 = 0.7;
/// One crop may cost this much more than the two that it replaces, since it cuts no object between them.
const MERGE_ALLOWANCE: f32 = 1.1;

/// An area that should be examined at no less than `scale`.
#[derive(Clone, Copy, Debug)]
struct Crop {
    area: BBox,
    scale: f32,
}

impl Crop {
    /// Canvas pixels, gutter included.
    fn cost(self) -> f32 {
        (self.area.width() * self.scale + 4.0) * (self.area.height() * self.scale + 4.0)
    }

    fn joined(self, other: Self) -> Self {
        Self { area: self.area.union(other.area), scale: self.scale.max(other.scale) }
    }
}

/// Small objects get the source's own pixels. Large ones shrink, but less than in proportion: they have more parts to tell apart.
/// With `caution`, from 0 to 1, nothing is shown smaller than a whole-frame scan would show it.
fn scale_for(extent: f32, whole: Region, caution: f32) -> f32 {
    let least = (SHRINKS_FROM / extent.max(1.0)).sqrt().min(whole.scale().max(1.0));
    least * (whole.scale() / least).max(1.0).powf(caution)
}

/// A tight, small crop is enough for a clear object, but loses one that the detector barely knows.
fn is_hard(hint: &Hint) -> bool {
    hint.doubtful || !hint.confirmed || hint.score < CLEAR_SCORE
}

fn crop_for_track(hint: &Hint, whole: Region, caution: f32) -> Crop {
    let (extent, caution) = (hint.expected.extent(), if is_hard(hint) { caution.max(0.5) } else { caution });
    let scale = scale_for(extent / (1.0 + 0.5 * caution), whole, caution);
    let context = (0.07 * extent).max(4.0 / scale) * (1.0 + 1.5 * caution);
    let slack = (0.5 * hint.spread).min(0.6 * extent) + if hint.cut { 0.35 * extent } else { 0.0 };
    Crop { area: hint.expected.padded(context + slack, context + slack * 0.7), scale }
}

#[derive(Clone, Copy)]
pub(super) struct ScanTiming {
    pub scan_is_due: bool,
    pub seconds_since_frame: f32,
    /// A track that was not looked for in this time is looked for now.
    pub recheck_after: Duration,
}

#[derive(Default)]
pub(super) struct Regions {
    /// The last plan had motion or an active track in it, and not only rechecks.
    active: bool,
    sizes: UsualSizes,
    /// The motion of dropped frames.
    owed: Option<Vec<BBox>>,
    crops: Vec<Crop>,
    /// The share of this camera's recent sightings that were not hard.
    ease: f32,
    sightings: f32,
    /// The detector is short, so smaller crops are better than dropped frames.
    pub thrifty: bool,
}

impl Regions {
    /// From 0 in a scene of clear objects to 1 where half are hard, or nothing is known yet.
    /// Thrift does without it: dropped frames make objects look hard, and larger crops would drop yet more.
    fn caution(&self) -> f32 {
        if self.thrifty {
            return 0.0;
        }
        ((0.75 - self.ease) / 0.25).clamp(0.0, 1.0)
    }

    pub fn saw_activity(&self) -> bool {
        self.active
    }

    pub fn owe(&mut self, motion: &[BBox]) {
        let owed = self.owed.get_or_insert_default();
        let new: Vec<_> = motion.iter().filter(|blob| !owed.contains(blob)).take(MOST_CROPS).collect();
        owed.extend(new);
    }

    /// Fills in the plan's regions and motion. Returns whether to scan the whole frame, as is due or as is cheaper;
    /// the regions are then only those that need more pixels than a scan gives.
    pub fn plan(
        &mut self,
        plan: &mut Plan,
        motion: &mut Motion,
        hints: &[Hint],
        whole: Region,
        timing: ScanTiming,
    ) -> bool {
        let due = timing.scan_is_due;
        self.active = false;
        self.crops.clear();
        let owed = self.owed.take();
        self.follow_tracks(
            motion,
            hints,
            whole,
            owed.is_some(),
            if due { Duration::ZERO } else { timing.recheck_after },
        );
        let followed = self.crops.len();
        motion.calm_restless_cells(timing.seconds_since_frame);
        motion.take_blobs(&mut plan.motion);
        plan.motion.extend(owed.into_iter().flatten());
        self.active |= !plan.motion.is_empty();
        for &blob in plan.motion.iter().take(MOST_CROPS + 1) {
            let crop = self.crop_for_blob(blob, &self.crops[..followed], whole);
            self.crops.push(crop);
        }
        let overflowed = self.crops.len() > 3 * MOST_CROPS || plan.motion.len() > MOST_CROPS;
        if overflowed {
            self.crops.truncate(followed.min(MOST_CROPS));
        }
        if self.thrifty {
            self.crops.iter_mut().for_each(|crop| crop.scale *= THRIFT);
        }
        let frame = whole.source.bbox();
        self.crops.iter_mut().for_each(|crop| crop.area = crop.area.intersection(frame));
        self.crops.retain(|crop| crop.area.width().min(crop.area.height()) * crop.scale >= 8.0);
        let detailed: Vec<_> = self.crops.iter().copied().filter(|crop| crop.scale > 2.0 * whole.scale()).collect();
        merge(&mut self.crops, whole);
        // A scrap that joined nothing holds no object, and the detector may take all of it for one.
        self.crops.retain(|crop| crop.area.width().max(crop.area.height()) * crop.scale >= 20.0);
        let budget = BUDGET * whole.size.area() as f32;
        let shrink =
            |crops: &[Crop], budget: f32| (budget / crops.iter().map(|crop| crop.cost()).sum::<f32>()).sqrt().min(1.0);
        let factor = shrink(&self.crops, budget);
        let still_sharper = self.crops.iter().all(|crop| crop.scale * factor > 1.5 * whole.scale());
        let too_dear = overflowed || (factor < 1.0 && !still_sharper);
        if too_dear && !due {
            return true;
        }
        if due {
            self.crops = detailed;
            merge(&mut self.crops, whole);
        }
        let (factor, picture) = (shrink(&self.crops, budget), whole.source.size());
        plan.regions.extend(self.crops.iter().map(|crop| region(*crop, factor, picture, whole)));
        due
    }

    fn follow_tracks(
        &mut self,
        motion: &mut Motion,
        hints: &[Hint],
        whole: Region,
        after_drop: bool,
        recheck: Duration,
    ) {
        let picture = whole.source.size();
        let path =
            |hint: &Hint| if hint.missing && !hint.stationary { hint.expected } else { hint.last.union(hint.expected) };
        // Moving objects go first, so that one passing a parked car does not have the car examined too.
        for stationary in [false, true] {
            let wanted = |hint: &&Hint| {
                let active = hint.is_unsettled() || (after_drop && !stationary) || motion.has_changed(path(hint));
                self.active |= active;
                active || hint.unchecked_for >= recheck
            };
            let chosen: Vec<_> = hints.iter().filter(|hint| hint.stationary == stationary).filter(wanted).collect();
            for hint in chosen {
                let crop = crop_for_track(hint, whole, self.caution());
                if !hint.missing {
                    self.sightings = (self.sightings + 1.0).min(200.0);
                    self.ease += (f32::from(!is_hard(hint)) - self.ease) / self.sightings.max(10.0);
                }
                self.crops.push(crop);
                motion.explain(crop.area);
                if !hint.missing {
                    // What it has just uncovered is background.
                    let uncovered = hint.last.padded(0.1 * hint.last.width(), 0.05 * hint.last.height());
                    motion.explain(uncovered);
                    motion.looked_at(Rect::around(uncovered, picture));
                }
                if hint.confirmed && !hint.doubtful {
                    self.sizes.learn(hint.last, picture);
                }
            }
        }
    }

    fn crop_for_blob(&self, blob: BBox, tracked: &[Crop], whole: Region) -> Crop {
        // Change at the rim of a track's crop is mostly that object, or its shadow.
        let near = |crop: &&Crop| {
            blob.extent() < 0.5 * crop.area.extent() && blob.intersection(crop.area.padded(4.0, 4.0)).area() > 0.0
        };
        if let Some(crop) = tracked.iter().find(near) {
            return Crop { area: blob.padded(2.0, 2.0), scale: crop.scale };
        }
        let usual = self.sizes.at(blob.centre(), whole.source.size());
        // A large blob may be a crowd of small things, unless large things are known to pass here.
        let caution = if usual.is_some() { self.caution().max(0.3) } else { 1.0 };
        let scale = scale_for(blob.extent().min(usual.unwrap_or(f32::MAX)), whole, caution);
        let context = (0.12 * blob.extent()).max(8.0 / scale) * (1.0 + self.caution());
        // Often only part of an object changes.
        let least = usual.unwrap_or(0.0).min(3.0 * blob.extent());
        let pad = |side: f32| context + (least - side).max(0.0) / 2.0;
        Crop { area: blob.padded(pad(blob.width()), pad(blob.height())), scale }
    }
}

/// Joins crops while that costs little more than examining them apart, the best bargain first.
fn merge(crops: &mut Vec<Crop>, whole: Region) {
    let fits = |crop: Crop| crop.area.width().max(crop.area.height()) * crop.scale <= whole.size.long_side() as f32;
    let mut index = 0;
    while index < crops.len() {
        let own = crops[index];
        let price = |other: &Crop| own.joined(*other).cost() / (own.cost() + other.cost());
        let partners = crops.iter().enumerate().filter(|&(other, crop)| other != index && fits(own.joined(*crop)));
        match partners.map(|(other, crop)| (price(crop), other)).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((price, other)) if price <= MERGE_ALLOWANCE => {
                crops[index.min(other)] = own.joined(crops[other]);
                crops.swap_remove(index.max(other));
                index = index.min(other);
            }
            _ => index += 1,
        }
    }
}

/// No region is longer than a whole-frame scan, so every one fits the detector's canvas.
fn region(crop: Crop, factor: f32, picture: Size, whole: Region) -> Region {
    let source = Rect::around(crop.area, picture);
    Region::scaled(source, (crop.scale * factor).min(whole.size.long_side() as f32 / source.size().long_side() as f32))
}
