//! Whole pictures with what is private hidden, for viewers, alerts and the language model.

use anyhow::Result;

use crate::draw::Sheet;
use crate::prepare::{Region, Resampler};
use crate::types::{Concealment, Rect, Size, View};

/// All of `shown`, with a long side of at most `longest`. It shows a frame of the size `frame`, in whose pixels the
/// concealment is given.
pub(super) fn concealed_sheet(shown: &View, longest: u32, frame: Size, concealment: &Concealment) -> Result<Sheet> {
    let whole = Rect::whole(shown.size);
    let size = Region::scaled(whole, (longest as f32 / shown.size.long_side() as f32).min(1.0)).size;
    let mut sheet = Sheet { rgb: Resampler::default().copy(shown, whole, size)?, size, area: Rect::whole(frame) };
    sheet.conceal(concealment);
    Ok(sheet)
}
