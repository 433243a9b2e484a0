//! How to read the outputs of a graph that ends at its head.

use super::branch::Convolution;
use super::cut::HeadKind;

/// Its outputs are `[batch, rows, columns, channels]`, level by level.
#[derive(Clone, Debug)]
pub struct Head {
    pub kind: HeadKind,
    pub levels: Vec<HeadLevel>,
}

#[derive(Clone, Debug)]
pub struct HeadLevel {
    pub stride: u32,
    pub anchors: Vec<[f32; 2]>,
    /// When not empty, the level's second output still has to go through these.
    pub lifted: Vec<Convolution>,
    /// When that output is 8-bit: its step and its zero point.
    pub quantum: Option<(f32, u8)>,
}
