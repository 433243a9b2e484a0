//! One track: tentative, confirmed, perhaps stationary or missing, and then over.

use super::appearance::{Colours, Texture};
use super::kalman::KalmanFilter;
use super::{Observation, TrackerSettings};
use crate::types::{BBox, EndReason, Name, Object, Picture, Point, Rect, Size, StreamTime, Subject};

/// Summed scores that confirm a track: two clear sightings, or more doubtful ones.
const CONFIRMING_EVIDENCE: f32 = 1.25;
/// A track with this much evidence, or one score this high, is proven. Until then each look in vain takes evidence away,
/// so that a signpost which passes for a person now and then is not held for ever.
const PROOF: (f32, f32) = (4.0, 0.6);
const DOUBT: f32 = 0.6;
/// Seconds without a confident box after which weak ones no longer keep a moving track alive.
const WEAK_SUPPORT: f32 = 4.0;
/// Seconds until an object missing at the picture's edge has left.
const LEAVING: f32 = 0.7;
/// Seconds for which a missing object is still listed as in view: moving, and stationary.
const STILL_LISTED: (f32, f32) = (0.1, 3.0);
/// A stationary object may be hidden this many times longer than a moving one.
const STATIONARY_PATIENCE: f32 = 10.0;
const LEAST_UPDATE_INTERVAL: f32 = 5.0;

#[derive(Clone, Debug)]
pub struct Track {
    /// Given at confirmation.
    pub(super) id: Option<u64>,
    pub(super) filter: KalmanFilter,
    pub(super) colours: Colours,
    /// Where it was last seen.
    bbox: BBox,
    /// Its last confident score.
    score: f32,
    /// The scale at which it was last found.
    scale: f32,
    origin: Point,
    votes: Vec<(Name, f32)>,
    evidence: f32,
    proven: bool,
    last_seen: StreamTime,
    last_confident: StreamTime,
    /// Since when, and how often, it was looked for in vain.
    missing: Option<(StreamTime, u32)>,
    last_looked_for: StreamTime,
    /// Where it has stayed, and since when.
    anchor: (BBox, StreamTime),
    strayed: bool,
    stationary: bool,
    texture: Option<Box<Texture>>,
    /// Its last box was weak, missing, or cut off by a region's edge.
    doubtful: bool,
    cut: bool,
    /// What subscribers were last told, and when.
    told: (Name, bool, StreamTime),
}

impl Track {
    pub(super) fn new(seen: &Observation, colours: Colours, now: StreamTime) -> Self {
        Self {
            id: None,
            filter: KalmanFilter::new(seen.bbox),
            colours,
            bbox: seen.bbox,
            score: seen.score,
            scale: seen.scale,
            origin: seen.bbox.foot(),
            votes: vec![(seen.label.clone(), seen.score)],
            evidence: seen.score.clamp(0.32, 0.9),
            proven: seen.score >= PROOF.1,
            last_seen: now,
            last_confident: now,
            missing: None,
            last_looked_for: now,
            anchor: (seen.bbox, now),
            strayed: false,
            stationary: false,
            texture: None,
            doubtful: seen.cut,
            cut: seen.cut,
            told: (seen.label.clone(), false, now),
        }
    }

    pub fn id(&self) -> Option<u64> {
        self.id
    }

    pub fn label(&self) -> &Name {
        &self.votes[0].0
    }

    pub(super) fn was_called(&self, label: &str) -> bool {
        self.votes.iter().any(|(known, weight)| **known == *label && *weight > 0.1 * self.votes[0].1)
    }

    pub fn is_stationary(&self) -> bool {
        self.stationary
    }

    pub fn is_missing(&self) -> bool {
        self.missing.is_some()
    }

    pub fn is_doubtful(&self) -> bool {
        self.doubtful
    }

    pub fn is_cut(&self) -> bool {
        self.cut
    }

    pub fn score(&self) -> f32 {
        self.score
    }

    pub fn scale(&self) -> f32 {
        self.scale
    }

    pub fn bbox(&self) -> BBox {
        self.bbox
    }

    /// Its box for zones and lines: a stationary object's does not jitter.
    pub fn steady_bbox(&self) -> BBox {
        if self.stationary { self.anchor.0 } else { self.bbox }
    }

    /// Where it stood when first seen, before it was confirmed.
    pub fn origin(&self) -> Point {
        self.origin
    }

    /// Whether it was confidently detected in the frame at `now`.
    pub fn is_fresh(&self, now: StreamTime) -> bool {
        self.last_confident == now
    }

    pub fn last_looked_for(&self) -> StreamTime {
        self.last_looked_for
    }

    /// Where it should be `seconds` after the last frame, and by how many pixels that may be off.
    pub fn expected(&self, seconds: f32) -> (BBox, f32) {
        let filter = self.filter.predicted(seconds);
        (filter.bbox(), filter.spread())
    }

    pub(super) fn takes_weak_boxes(&self, now: StreamTime) -> bool {
        (self.stationary && self.proven && self.id.is_some()) || now.secs_since(self.last_confident) < WEAK_SUPPORT
    }

    fn doubt(&mut self) {
        if !self.proven || self.id.is_none() {
            self.evidence *= DOUBT;
        }
    }

    /// `clear` says that no other box overlaps this one, so its colours are the object's own.
    pub(super) fn found(
        &mut self,
        seen: &Observation,
        colours: &Colours,
        clear: bool,
        picture: &Picture,
        now: StreamTime,
    ) {
        let whole = seen.confident && !seen.cut;
        self.filter.correct(seen.bbox, if !whole || self.stationary { 0.15 } else { 0.5 });
        self.colours.blend(colours, if clear && whole { 0.2 } else { 0.02 });
        (self.bbox, self.scale, self.doubtful, self.cut) = (seen.bbox, seen.scale, !whole, seen.cut);
        (self.last_seen, self.last_looked_for, self.missing) = (now, now, None);
        if seen.confident {
            (self.score, self.last_confident) = (seen.score, now);
            self.evidence += seen.score.clamp(0.32, 0.9) * if clear && whole { 1.0 } else { 0.6 };
            self.proven |= self.evidence >= PROOF.0 || seen.score >= PROOF.1;
            self.vote(seen);
        } else {
            self.doubt();
        }
        // A box that shrinks inside its place was hidden, not moved. One stray box moves nothing either.
        let place = self.anchor.0;
        let inside = seen.bbox.share_inside(place.padded(0.08 * place.width(), 0.08 * place.height())) > 0.85;
        let stayed = seen.bbox.iou(place) > 0.7 || (inside && self.stationary);
        if !stayed && (!self.stationary || self.strayed && seen.confident) {
            (self.anchor, self.stationary, self.texture) = ((seen.bbox, now), false, None);
        } else if stayed && whole && seen.bbox.iou(place) > 0.7 {
            self.texture = Some(Box::new(Texture::of(picture, place)));
        }
        self.strayed = !stayed;
    }

    fn vote(&mut self, seen: &Observation) {
        match self.votes.iter().position(|(label, _)| *label == seen.label) {
            Some(index) => {
                self.votes[index].1 += seen.score;
                // A clear lead, so that a close vote does not flip back and forth.
                if self.votes[index].1 > 1.2 * self.votes[0].1 {
                    self.votes.swap(0, index);
                }
            }
            None => self.votes.push((seen.label.clone(), seen.score)),
        }
    }

    /// The detector looked where it should be, and did not find it.
    pub(super) fn not_found(&mut self, picture: &Picture, now: StreamTime) {
        (self.last_looked_for, self.doubtful) = (now, true);
        self.doubt();
        let settled =
            self.id.is_some() && self.proven && (self.stationary || self.last_seen.secs_since(self.anchor.1) > 0.5);
        if settled
            && self.texture.as_ref().is_some_and(|texture| texture.resembles(&Texture::of(picture, self.anchor.0)))
        {
            self.missing = None;
        } else {
            self.missing = Some(self.missing.map_or((now, 1), |(since, count)| (since, count + 1)));
        }
    }

    /// Called for every frame, examined or not, after any `found` or `not_found`.
    pub(super) fn age(&mut self, settings: &TrackerSettings, now: StreamTime) {
        self.stationary |= self.missing.is_none() && now.since(self.anchor.1) >= settings.stationary_after;
        if self.stationary && !self.strayed {
            self.filter = KalmanFilter::new(self.anchor.0);
            self.filter.rest();
        }
    }

    pub(super) fn deserves_confirming(&self) -> bool {
        self.id.is_none() && self.evidence >= CONFIRMING_EVIDENCE
    }

    /// Only a look that failed ends a track: a skipped frame is not a miss.
    pub(super) fn end_reason(&self, settings: &TrackerSettings, picture: Size, now: StreamTime) -> Option<EndReason> {
        let (since, misses) = self.missing?;
        let (frame, expected) = (Rect::whole(picture).bbox(), self.filter.bbox());
        let at_edge = self.bbox.nears_edge(picture) || expected.share_inside(frame) < 0.5;
        let patience = match self.id {
            None => 0.0,
            Some(_) if self.stationary => settings.lost_after.as_secs_f32() * STATIONARY_PATIENCE,
            Some(_) if expected.share_inside(frame) < 0.5 => LEAVING,
            Some(_) => settings.lost_after.as_secs_f32(),
        };
        let over = misses >= 2 && self.last_looked_for == now && now.secs_since(since) >= patience;
        over.then_some(if at_edge { EndReason::Left } else { EndReason::Lost })
    }

    /// Whether subscribers should hear of a new label, a stop or a start. They are then taken to know.
    pub(super) fn take_news(&mut self, now: StreamTime, first: bool) -> bool {
        let changed = (self.label(), self.stationary) != (&self.told.0, self.told.1);
        let due = first || (changed && now.secs_since(self.told.2) >= LEAST_UPDATE_INTERVAL);
        if due {
            self.told = (self.label().clone(), self.stationary, now);
        }
        due
    }

    pub fn subject(&self) -> Option<Subject> {
        Some(Subject {
            track: self.id?,
            label: self.label().clone(),
            score: self.score,
            bbox: self.bbox,
            stationary: self.stationary,
        })
    }

    /// How a detection message lists it, if it is believed to be in view.
    pub(super) fn listing(&self, picture: Size, now: StreamTime) -> Option<Object> {
        let (held, frame) = (!self.is_fresh(now), Rect::whole(picture).bbox());
        let bbox = match self.missing {
            // Part of something, at a region's edge, is not reported before a wider look.
            _ if self.id.is_none() && (self.cut || (held && self.doubtful)) => return None,
            None if self.last_seen == now && !(held && self.stationary) => self.bbox,
            None => self.steady_bbox(),
            Some((since, _)) if self.stationary => (now.secs_since(since) < STILL_LISTED.1).then_some(self.anchor.0)?,
            Some((since, _)) => {
                let expected = self.filter.bbox();
                let trusted = self.evidence > 3.0
                    && now.secs_since(self.last_confident) < 0.7
                    && expected.share_inside(frame) > 0.95;
                (trusted && now.secs_since(since) < STILL_LISTED.0).then(|| expected.intersection(frame))?
            }
        };
        Some(Object {
            label: self.label().clone(),
            score: self.score,
            bbox,
            track: self.id,
            held,
            stationary: self.stationary,
        })
    }
}
