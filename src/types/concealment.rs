//! The parts of a frame that no picture may show.

use super::{BBox, Polygon, Size};

#[derive(Clone, Debug, Default)]
pub struct Concealment {
    pub picture: Size,
    pub blacked_out: Vec<Polygon>,
    pub blurred_areas: Vec<Polygon>,
    /// In the pixels of `picture`.
    pub blurred_objects: Vec<BBox>,
}
