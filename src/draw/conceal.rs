//! Blacks out and blurs parts of a picture.

use super::sheet::Sheet;
use crate::types::{BBox, Concealment, Point, Polygon, Rect};

/// An object becomes this many blocks of one colour along its longer side, however large it is.
const BLOCKS_AN_OBJECT: f32 = 8.0;
/// The same for the picture's longer side, in an area that is blurred as a whole.
const BLOCKS_A_PICTURE: f32 = 24.0;

impl Sheet {
    /// Call it before anything is drawn.
    pub fn conceal(&mut self, concealment: &Concealment) {
        // Masks come first, so that no colour from under them gets into a block.
        self.black_out(concealment);
        let whole = Rect::whole(self.size);
        for bbox in &concealment.blurred_objects {
            let on_sheet = bbox.mapped(self.area, whole);
            self.blur(on_sheet, on_sheet.width().max(on_sheet.height()) / BLOCKS_AN_OBJECT, |_| true);
        }
        let picture = Rect::whole(concealment.picture).bbox().mapped(self.area, whole);
        for area in &concealment.blurred_areas {
            let inside = self.pixels_in(area, concealment);
            self.blur(picture, picture.width().max(picture.height()) / BLOCKS_A_PICTURE, |pixel| inside[pixel]);
        }
        self.black_out(concealment);
    }

    fn black_out(&mut self, concealment: &Concealment) {
        for mask in &concealment.blacked_out {
            let inside = self.pixels_in(mask, concealment);
            for (pixel, _) in self.rgb.chunks_exact_mut(3).zip(inside).filter(|(_, is_inside)| *is_inside) {
                pixel.fill(0);
            }
        }
    }

    /// For each pixel of the sheet, whether the polygon touches it on the line through its middle.
    fn pixels_in(&self, polygon: &Polygon, concealment: &Concealment) -> Vec<bool> {
        let on_sheet = |Point { x, y }| BBox::new(x, y, x, y).mapped(self.area, Rect::whole(self.size)).centre();
        let edges: Vec<_> = polygon.edges(concealment.picture).map(|(a, b)| (on_sheet(a), on_sheet(b))).collect();
        let mut inside = vec![false; self.size.area()];
        for (y, row) in inside.chunks_exact_mut(self.size.width as usize).enumerate() {
            let y = y as f32 + 0.5;
            let crossing = edges.iter().filter(|(a, b)| (a.y > y) != (b.y > y));
            let mut columns: Vec<_> = crossing.map(|(a, b)| a.x + (y - a.y) / (b.y - a.y) * (b.x - a.x)).collect();
            columns.sort_by(f32::total_cmp);
            for span in columns.chunks_exact(2) {
                let end = (span[1].ceil() as usize).min(row.len());
                row[(span[0] as usize).min(end)..end].fill(true);
            }
        }
        inside
    }

    /// Gives the chosen pixels of each block in `bbox` their mean colour.
    fn blur(&mut self, bbox: BBox, block: f32, is_chosen: impl Fn(usize) -> bool) {
        let (width, block) = (self.size.width as usize, (block.ceil() as usize).max(2));
        let (right, bottom) =
            ((bbox.x2.ceil() as usize).min(width), (bbox.y2.ceil() as usize).min(self.size.height as usize));
        for top in (bbox.y1 as usize..bottom).step_by(block) {
            for left in (bbox.x1 as usize..right).step_by(block) {
                let row = |y: usize| y * width + left..y * width + right.min(left + block);
                let pixels: Vec<_> = (top..bottom.min(top + block)).flat_map(row).filter(|at| is_chosen(*at)).collect();
                let sum =
                    |channel: usize| pixels.iter().map(|at| usize::from(self.rgb[at * 3 + channel])).sum::<usize>();
                let mean = [0, 1, 2].map(|channel| (sum(channel) / pixels.len().max(1)) as u8);
                pixels.iter().for_each(|at| self.rgb[at * 3..][..3].copy_from_slice(&mean));
            }
        }
    }
}
