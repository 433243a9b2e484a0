//! The pictures in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::types::Name;

pub type Jpeg = Arc<[u8]>;

#[derive(Default)]
pub struct PictureCache {
    /// CameraPictures, track and picture, oldest first.
    pictures: VecDeque<(Name, u64, Jpeg)>,
    bytes: usize,
    quota: usize,
}

impl PictureCache {
    pub fn set_quota(&mut self, bytes: usize) {
        self.quota = bytes;
        self.trim();
    }

    /// Replaces the track's earlier picture.
    pub fn put(&mut self, camera: Name, track: u64, jpeg: Jpeg) {
        self.remove(|_, known| known == track);
        self.bytes += jpeg.len();
        self.pictures.push_back((camera, track, jpeg));
        self.trim();
    }

    pub fn get(&self, track: u64) -> Option<Jpeg> {
        self.pictures.iter().rfind(|(_, known, _)| *known == track).map(|(.., jpeg)| jpeg.clone())
    }

    pub fn remove(&mut self, chosen: impl Fn(&str, u64) -> bool) {
        self.pictures.retain(|(camera, track, jpeg)| {
            let goes = chosen(camera, *track);
            self.bytes -= if goes { jpeg.len() } else { 0 };
            !goes
        });
    }

    fn trim(&mut self) {
        while self.bytes > self.quota
            && let Some((.., jpeg)) = self.pictures.pop_front()
        {
            self.bytes -= jpeg.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_goes_and_a_replaced_picture_is_new_again() {
        let mut cache = PictureCache::default();
        cache.set_quota(30);
        [1, 2, 3, 1, 4].into_iter().for_each(|track| cache.put("gate".into(), track, vec![0; 10].into()));
        let kept = |cache: &PictureCache| (1..=4).filter(|&track| cache.get(track).is_some()).collect::<Vec<_>>();
        assert_eq!(kept(&cache), [1, 3, 4]);
        cache.set_quota(19);
        assert_eq!((kept(&cache), cache.bytes), (vec![4], 10));
    }
}
