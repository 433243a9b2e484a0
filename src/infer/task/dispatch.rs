//! Hands a run's outputs to the task that can read them.

use anyhow::Result;

use super::boxes::{self, BoxDecoder, Scratch};
use super::{Findings, OutputTensor, Placed};
use crate::types::Size;

pub enum Task {
    Boxes(BoxDecoder),
}

impl Task {
    /// Returns the findings of each patch, in their order. `canvas` is the size of every canvas of the run.
    pub fn answer(
        &self,
        outputs: &[OutputTensor],
        canvas: Size,
        patches: &[Placed],
        scratch: &mut Scratch,
    ) -> Result<Vec<Findings>> {
        match self {
            Self::Boxes(decoder) => boxes::answer(decoder, outputs, canvas, patches, scratch),
        }
    }
}
