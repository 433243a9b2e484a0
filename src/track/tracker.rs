//! One camera's tracks.

use super::appearance::Colours;
use super::assign::{CONFIDENT_LIMIT, WEAK_LIMIT, best_pairs, cost};
use super::{Observation, Track, TrackerSettings};
use crate::types::{BBox, EndReason, EventKind, Object, Picture, Size, StreamTime, Subject};

/// Keeps the time per frame bounded in a cluttered scene. Further objects are listed, but not tracked.
const MOST_TRACKS: usize = 150;

pub type Change = (EventKind, Subject);

#[derive(Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    /// Confident boxes of the last frame for which there was no room.
    untracked: Vec<Object>,
    time: StreamTime,
}

impl Tracker {
    pub fn tracks(&self) -> &[Track] {
        &self.tracks
    }

    /// The time of the last frame.
    pub fn time(&self) -> StreamTime {
        self.time
    }

    /// Takes in a frame. `seen` is sorted by falling score, and `looked_for` says whether the detector
    /// examined a track's place well enough to have found it. Returns the tracks' starts, updates and ends.
    pub fn update(
        &mut self,
        (picture, now): (&Picture, StreamTime),
        seen: &[Observation],
        looked_for: impl Fn(&Track, BBox) -> bool,
        settings: &TrackerSettings,
        mut next_id: impl FnMut() -> u64,
    ) -> Vec<Change> {
        let step = now.secs_since(std::mem::replace(&mut self.time, now));
        let before: Vec<_> = self.tracks.iter().map(|track| track.filter).collect();
        self.tracks.iter_mut().for_each(|track| track.filter = track.filter.predicted(step));
        let tracked = &seen[..seen.len().min(MOST_TRACKS)];
        let colours: Vec<_> = tracked.iter().map(|seen| Colours::of(picture, seen.bbox)).collect();
        let owners = self.assign(tracked, &colours, picture.size, now);
        for (index, track) in self.tracks.iter_mut().enumerate() {
            if let Some(own) = owners.iter().position(|owner| *owner == Some(index)) {
                let overlaps = |(other, near): (usize, &Observation)| {
                    other != own
                        && near.confident
                        && seen[own].bbox.share_inside(near.bbox) > 0.3
                        && near.bbox.iou(seen[own].bbox) < 0.7
                };
                track.found(&seen[own], &colours[own], !tracked.iter().enumerate().any(overlaps), picture, now);
            } else if looked_for(track, track.filter.bbox()) {
                track.not_found(picture, now);
            } else if !track.is_missing() {
                // Its place was passed over because nothing there has changed.
                track.filter = before[index];
                track.filter.rest();
            }
            track.age(settings, now);
        }
        let mut changes = Vec::new();
        self.tracks.retain_mut(|track| {
            let first = track.deserves_confirming();
            if first {
                track.id = Some(next_id());
            }
            let end = track.end_reason(settings, picture.size, now);
            let kind = match end {
                Some(reason) => Some(EventKind::ObjectEnd { reason }),
                None if !track.take_news(now, first) => None,
                None => Some(if first { EventKind::ObjectStart } else { EventKind::ObjectUpdate }),
            };
            changes.extend(kind.zip(track.subject()));
            end.is_none()
        });
        self.begin_tracks(seen, colours, &owners, now);
        changes
    }

    /// For each box, the track that it continues. Confident boxes choose first.
    fn assign(&self, seen: &[Observation], colours: &[Colours], picture: Size, now: StreamTime) -> Vec<Option<usize>> {
        let mut owners = vec![None; seen.len()];
        for (confident, limit) in [(true, CONFIDENT_LIMIT), (false, WEAK_LIMIT)] {
            let free = |&index: &usize| {
                !owners.contains(&Some(index)) && (confident || self.tracks[index].takes_weak_boxes(now))
            };
            let tracks: Vec<_> = (0..self.tracks.len()).filter(free).collect();
            // A weak box on top of one that was taken is the same object again.
            let repeats = |index: usize| {
                seen.iter()
                    .zip(&owners)
                    .any(|(other, owner): (_, &Option<_>)| owner.is_some() && other.bbox.iou(seen[index].bbox) > 0.6)
            };
            let boxes: Vec<_> =
                (0..seen.len()).filter(|&index| seen[index].confident == confident && !repeats(index)).collect();
            let price = |track: usize, index: usize| {
                let unproven = if self.tracks[track].id.is_none() { 1.5 } else { 0.0 };
                cost(&self.tracks[track], &seen[index], &colours[index], picture) + unproven
            };
            best_pairs(&tracks, &boxes, limit, price)
                .into_iter()
                .for_each(|(track, index)| owners[index] = Some(track));
        }
        owners
    }

    fn begin_tracks(&mut self, seen: &[Observation], colours: Vec<Colours>, owners: &[Option<usize>], now: StreamTime) {
        self.untracked.clear();
        let mut colours = colours.into_iter();
        for (index, seen) in seen.iter().enumerate() {
            let colours = colours.next();
            if !seen.confident || owners.get(index).is_some_and(Option::is_some) {
                continue;
            }
            // NMS works per label, so one vehicle can come as both a car and a truck.
            let twin = self.tracks.iter().find(|track| {
                let part = seen.cut && seen.bbox.share_inside(track.bbox()) > 0.7;
                !track.is_missing() && (track.bbox().iou(seen.bbox) > 0.75 || part)
            });
            match (twin, colours.filter(|_| self.tracks.len() < MOST_TRACKS)) {
                (Some(twin), _) if twin.id.is_some() => {}
                (None, Some(colours)) => self.tracks.push(Track::new(seen, colours, now)),
                _ => self.untracked.push(Object {
                    label: seen.label.clone(),
                    score: seen.score,
                    bbox: seen.bbox,
                    track: None,
                    held: false,
                    stationary: false,
                }),
            }
        }
    }

    /// Everything believed to be in view, best first.
    pub fn objects(&self, picture: Size) -> Vec<Object> {
        let tracked = self.tracks.iter().filter_map(|track| track.listing(picture, self.time));
        let mut objects: Vec<_> = tracked.chain(self.untracked.iter().cloned()).collect();
        objects.sort_by(|a, b| b.score.total_cmp(&a.score));
        objects
    }

    /// Ends the chosen tracks.
    pub fn end(&mut self, reason: EndReason, chosen: impl Fn(&Track) -> bool) -> Vec<Change> {
        self.untracked.clear();
        let ended = self.tracks.extract_if(.., |track| chosen(track));
        ended.filter_map(|track| Some((EventKind::ObjectEnd { reason }, track.subject()?))).collect()
    }
}
