//! When a track's picture is worth taking again.

use std::collections::HashMap;
use std::time::Duration;

use crate::types::{Object, Rect, Size, StreamTime};

/// A view must be this many times better than the one that is kept.
const CLEARLY_BETTER: f32 = 1.3;
/// The least time between a camera's picture and its next that only improves on another.
const PAUSE: Duration = Duration::from_secs(2);

/// One camera's tracks, and how good each one's picture is.
#[derive(Default)]
pub struct Chooser {
    kept: HashMap<u64, f32>,
    last_taken: StreamTime,
}

pub struct View {
    pub track: u64,
    pub object: Object,
    worth: f32,
}

/// Sure, large, whole and in the clear is best.
fn worth(object: &Object, all: &[Object], picture: Size) -> f32 {
    let inner = Rect::whole(picture).bbox().padded(-2.0, -2.0);
    let whole = if object.bbox.share_inside(inner) < 0.999 { 0.5 } else { 1.0 };
    let others = all.iter().filter(|other| other.track != object.track);
    let hidden = others.map(|other| object.bbox.share_inside(other.bbox)).fold(0.0, f32::max);
    object.score * object.bbox.extent() * whole * (1.0 - 0.5 * hidden) * if object.held { 0.1 } else { 1.0 }
}

impl Chooser {
    /// Every track that has no picture yet, and at most one that has improved.
    pub fn wanted(&self, objects: &[Object], picture: Size, now: StreamTime) -> Vec<View> {
        // A restarted stream counts from 0 again.
        let rested = now < self.last_taken || now.since(self.last_taken) >= PAUSE;
        let (mut views, mut improved, mut gain) = (Vec::new(), None, CLEARLY_BETTER);
        for object in objects {
            let Some(track) = object.track else { continue };
            let view = || View { track, object: object.clone(), worth: worth(object, objects, picture) };
            match self.kept.get(&track) {
                None => views.push(view()),
                Some(kept) if rested && !object.held => {
                    let view = view();
                    if view.worth > kept * gain {
                        (gain, improved) = (view.worth / kept, Some(view));
                    }
                }
                Some(_) => {}
            }
        }
        views.extend(improved);
        // The last is the one that the camera shows.
        views.sort_by(|a, b| a.worth.total_cmp(&b.worth));
        views
    }

    pub fn taken(&mut self, views: &[View], now: StreamTime) {
        self.kept.extend(views.iter().map(|view| (view.track, view.worth)));
        self.last_taken = now;
    }

    pub fn ended(&mut self, track: u64) {
        self.kept.remove(&track);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::BBox;

    #[test]
    fn a_picture_is_taken_at_once_and_again_only_for_a_clearly_better_view_after_a_pause() {
        let mut chooser = Chooser::default();
        let mut takes = |seconds, track, x, side| {
            let bbox = BBox::from_centre(x, 200.0, side, side);
            let object = Object { label: "person".into(), score: 0.8, bbox, track, held: false, stationary: false };
            let now = StreamTime::from_secs(seconds);
            let views = chooser.wanted(&[object], Size::new(640, 480), now);
            if !views.is_empty() {
                chooser.taken(&views, now);
            }
            views.len() == 1
        };
        assert!(!takes(0.0, None, 300.0, 50.0), "not confirmed");
        assert!(takes(0.2, Some(1), 300.0, 50.0));
        assert!(!takes(0.4, Some(1), 300.0, 100.0), "too soon");
        assert!(takes(0.6, Some(2), 300.0, 20.0), "a new track never waits");
        assert!(!takes(3.0, Some(1), 300.0, 55.0), "hardly better");
        assert!(!takes(3.2, Some(1), 50.0, 100.0), "at the edge");
        assert!(takes(3.4, Some(1), 300.0, 100.0));
    }
}
