use super::*;

/// People whose embeddings share a large part, as those of a real model do.
struct Street {
    gallery: Gallery,
    shared: f32,
    random: fastrand::Rng,
}

fn direction(seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    unit((0..256).map(|_| random.f32() - 0.5).collect())
}

impl Street {
    fn new(shared: f32) -> Self {
        let gallery = Gallery::new(GallerySettings { remember_seconds: 600.0, caution: 0.0 });
        Self { gallery, shared, random: fastrand::Rng::with_seed(1) }
    }

    /// Shows the people together for three views. Their tracks count up from `first_track`.
    fn show(&mut self, camera: u64, first_track: u64, people: &[u64], now: f64) -> Vec<u64> {
        let tracks = first_track..first_track + people.len() as u64;
        let mut identities = Vec::new();
        for _ in 0..3 {
            identities.clear();
            for (track, &person) in tracks.clone().zip(people) {
                let parts = [
                    (9000, self.shared),
                    (9001 + camera, 0.3 * self.shared),
                    (person, 1.0),
                    (self.random.u64(..), 0.6),
                ];
                let parts = parts.map(|(seed, weight)| (direction(seed), weight));
                let embedding =
                    unit((0..256).map(|at| parts.iter().map(|(part, weight)| part[at] * weight).sum()).collect());
                let companions = tracks.clone().filter(|&other| other != track).map(|other| (other, true)).collect();
                let seen = Sighted { track, embedding, weight: 1.0, companions };
                identities.push(self.gallery.see(camera, seen, now, || track).identity);
            }
        }
        identities
    }

    fn pass(&mut self, camera: u64, first_track: u64, people: &[u64], now: f64) -> Vec<u64> {
        let identities = self.show(camera, first_track, people, now);
        (first_track..).take(people.len()).for_each(|track| self.gallery.left(camera, track, now));
        identities
    }
}

#[test]
fn people_keep_their_identity_on_another_camera_however_alike_the_model_makes_strangers() {
    for shared in [0.0, 1.0, 2.0] {
        let mut street = Street::new(shared);
        assert_eq!(street.pass(0, 1, &[1, 2, 3, 4, 5], 0.0), [1, 2, 3, 4, 5]);
        assert_eq!(street.pass(1, 11, &[3, 6, 1, 7], 60.0), [3, 12, 1, 14], "{shared}");
    }
}

#[test]
fn look_alikes_that_are_seen_together_stay_apart_and_a_third_track_joins_neither() {
    let mut street = Street::new(1.0);
    assert_eq!(street.pass(0, 1, &[1, 1, 2, 3, 4, 5, 6], 0.0), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(street.pass(0, 11, &[1], 5.0), [11]);
}

#[test]
fn a_join_is_undone_when_both_are_seen_at_once() {
    let mut street = Street::new(1.0);
    street.show(0, 1, &[2, 3, 4, 1], 0.0);
    assert_eq!(street.show(0, 5, &[1], 1.0), [4]);
    assert_eq!(street.show(0, 4, &[1, 1], 2.0), [4, 5]);
}

#[test]
fn the_gallery_forgets_and_is_bounded_but_keeps_what_it_learnt() {
    let mut street = Street::new(1.0);
    street.pass(0, 1, &[1, 2, 3, 4, 5], 0.0);
    street.gallery.forget_old(601.0);
    assert_eq!((street.gallery.tracks(), street.gallery.site.pairs), (0, 10));
    assert_eq!(street.pass(0, 11, &[1], 601.0), [11]);
    for track in 100..1200 {
        let seen = Sighted { track, embedding: vec![1.0], weight: 1.0, companions: Vec::new() };
        street.gallery.see(0, seen, 700.0, || track);
    }
    assert_eq!(street.gallery.tracks(), MOST_PROFILES);
}
