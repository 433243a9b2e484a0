//! The outputs of graphs that were cut at their head.

use anyhow::{Result, ensure};

use super::nms::MAX_CANDIDATES;
use super::scores::{Wanted, best, sigmoid};
use super::sparse::{Branch, Scratch};
use crate::infer::task::tensor::{OutputTensor, part, part_of};
use crate::model::graph::{Head, HeadKind};
use crate::types::{BBox, Detection};

pub struct HeadDecoder {
    kind: HeadKind,
    levels: Vec<LevelDecoder>,
    /// The class of each score that the graph still gives.
    classes: Vec<u16>,
}

struct LevelDecoder {
    stride: f32,
    anchors: Vec<[f32; 2]>,
    branch: Branch,
    quantum: Option<(f32, u8)>,
}

impl HeadDecoder {
    pub fn new(head: Head, classes: Vec<u16>) -> Self {
        let level = |level: crate::model::graph::HeadLevel| LevelDecoder {
            stride: level.stride as f32,
            anchors: level.anchors,
            branch: Branch::new(&level.lifted),
            quantum: level.quantum,
        };
        Self { kind: head.kind, levels: head.levels.into_iter().map(level).collect(), classes }
    }

    pub(super) fn decode(
        &self,
        outputs: &[OutputTensor],
        item: usize,
        wanted: Wanted,
        scratch: &mut Scratch,
        found: &mut Vec<Detection>,
    ) -> Result<()> {
        // Comparing logits saves an exponential for every cell. The margin covers rounding.
        let floor = wanted.floor.clamp(0.0, 0.999);
        let gate = (floor / (1.0 - floor)).ln() - 1e-3;
        let best_of = |logits: &[f32]| best(self.classes.iter().copied().zip(logits.iter().copied()));
        let mut add = |bbox: BBox, objectness: f32, logits: &[f32]| {
            let winner = wanted.best(bbox, self.classes.iter().copied().zip(logits.iter().copied()));
            found.extend(winner.map(|(class, logit)| Detection { class, score: objectness * sigmoid(logit), bbox }));
        };
        let each = outputs.len() / self.levels.len();
        for (number, level) in self.levels.iter().enumerate() {
            let ([rows, columns, depth], first) = part(outputs, number * each, item)?;
            ensure!(depth > 0, "the model's head gave an empty output");
            let position = |cell: usize| ((cell % columns) as f32, (cell / columns) as f32);
            let scaled = |x: f32, y: f32, [width, height]: [f32; 2]| {
                BBox::from_centre(x * level.stride, y * level.stride, width, height)
            };
            if self.kind == HeadKind::Anchors {
                ensure!(depth == 3 * (5 + self.classes.len()), "the model's head gave {depth} values a cell");
                for (at, row) in first.chunks_exact(depth / 3).enumerate().filter(|(_, row)| row[4] >= gate) {
                    let (x, y) = position(at / 3);
                    let [dx, dy, width, height] = [0, 1, 2, 3].map(|value| 2.0 * sigmoid(row[value]));
                    let [anchor_width, anchor_height] = level.anchors[at % 3];
                    let size = [width * width * anchor_width, height * height * anchor_height];
                    add(scaled(x + dx - 0.5, y + dy - 0.5, size), sigmoid(row[4]), &row[5..]);
                }
                continue;
            }
            let values = |cell: usize| &first[cell * depth..][..depth];
            scratch.cells.clear();
            let passes = |&cell: &usize| values(cell).iter().fold(false, |any, &logit| any | (logit >= gate));
            scratch.cells.extend((0..rows * columns).filter(passes));
            if scratch.cells.len() > MAX_CANDIDATES {
                let top = |cell: usize| best_of(values(cell)).1;
                scratch.cells.select_nth_unstable_by(MAX_CANDIDATES, |&a, &b| top(b).total_cmp(&top(a)));
                scratch.cells.truncate(MAX_CANDIDATES);
            }
            if scratch.cells.is_empty() {
                continue;
            }
            let mut floats = std::mem::take(&mut scratch.floats);
            let (dims, second) = match (level.quantum, outputs.get(number * each + 1)) {
                (Some((step, zero_point)), Some(output)) => {
                    let (dims, bytes) = part_of(output.dims, output.bytes, item)?;
                    floats.clear();
                    floats.extend(bytes.iter().map(|&byte| (f32::from(byte) - f32::from(zero_point)) * step));
                    (dims, &floats[..])
                }
                _ => part(outputs, number * each + 1, item)?,
            };
            ensure!(dims[..2] == [rows, columns] && level.branch.accepts(dims[2]), "the model's head is uneven");
            let boxes = if self.kind == HeadKind::Cells { part::<3>(outputs, number * each + 2, item)?.1 } else { &[] };
            ensure!(self.kind != HeadKind::Cells || boxes.len() == rows * columns * 4, "the model's head is uneven");
            level.branch.run(second, dims, scratch, |cell, late| {
                let (x, y) = position(cell);
                if self.kind == HeadKind::Cells {
                    let row = &boxes[cell * 4..];
                    let bbox = scaled(x + row[0], y + row[1], [row[2], row[3]].map(|it| it.exp() * level.stride));
                    add(bbox, sigmoid(values(cell)[0]), late);
                } else {
                    let bins = late.len() / 4;
                    let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| distance(&late[side * bins..][..bins]));
                    let [x1, y1, x2, y2] =
                        [x - left, y - top, x + right, y + bottom].map(|it| (it + 0.5) * level.stride);
                    add(BBox::new(x1, y1, x2, y2), 1.0, values(cell));
                }
            });
            scratch.floats = floats;
        }
        Ok(())
    }
}

/// In cells: the number itself, or the mean of a distribution over 0, 1, 2 and so on.
fn distance(logits: &[f32]) -> f32 {
    if let [plain] = logits {
        return *plain;
    }
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let weights = logits.iter().map(|logit| (logit - top).exp()).enumerate();
    let (sum, total) =
        weights.fold((0.0, 0.0), |(sum, total), (bin, weight)| (sum + bin as f32 * weight, total + weight));
    sum / total
}
