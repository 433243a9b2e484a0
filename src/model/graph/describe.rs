//! What a graph takes and what its outputs mean.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::cut::{Cut, HeadKind};
use super::labels;
use super::proto::{Model, Value, element};
use crate::model::{Layout, ModelFile};
use crate::types::{Name, Size};

const MAX_SIDE: usize = 8192;
const MAX_BATCH: usize = 256;
/// A transformer gives a box for each of a few hundred queries, and YOLO one for each of thousands of cells.
const MOST_QUERIES: usize = 1000;
/// The second input of the original RT-DETR and of D-FINE.
pub(super) const TARGET_SIZES: &str = "orig_target_sizes";

/// How a graph wants its pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub bgr: bool,
    /// Each channel is `pixel * gain + offset`.
    pub gain: [f32; 3],
    pub offset: [f32; 3],
}

impl Scaling {
    const UNIT: Self = Self { bgr: false, gain: [1.0 / 255.0; 3], offset: [0.0; 3] };
    const BGR: Self = Self { bgr: true, gain: [1.0; 3], offset: [0.0; 3] };
    const IMAGENET: Self = Self {
        bgr: false,
        gain: [1.0 / (255.0 * 0.229), 1.0 / (255.0 * 0.224), 1.0 / (255.0 * 0.225)],
        offset: [-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225],
    };
}

/// How an uncut graph writes its boxes. Numbers are positions among the outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    /// `[B, 4+C, N]`: centre and size in pixels, then class scores.
    Columns,
    /// `[B, N, 5+C]`: centre and size in pixels, objectness, class scores.
    Rows,
    /// As `Rows`, with boxes relative to the cells of strides 8, 16, 32 and so on.
    Cells,
    /// `[B, N, 6]`: corners in pixels, score, class.
    Corners,
    /// `[B, N, 6]`: centre and size as fractions, score, class.
    Centres,
    /// `[B, N, 4+C]`: centre and size as fractions, then class scores.
    Queries,
    /// Logits beside boxes as fractions. With a softmax, the last class is "nothing".
    Logits { logits: usize, boxes: usize, softmax: bool },
    /// `[B, N, 4]` of corners in pixels, beside `[B, N, C]` of class scores.
    Apart { boxes: usize, scores: usize },
    /// What a cut graph selects for a GPU: centre and size in pixels, the best scores, and then their positions among
    /// the wanted classes.
    Selected,
    /// Classes, corners as fractions, and scores.
    Triples { classes: usize, boxes: usize, scores: usize },
}

/// An input or an output.
#[derive(Clone, Debug, Serialize)]
pub struct Port {
    pub name: String,
    pub element: &'static str,
    /// `None` is a free dimension.
    pub shape: Vec<Option<usize>>,
}

impl From<&Value> for Port {
    fn from(value: &Value) -> Self {
        Self { name: value.name.clone(), element: element::name(value.element()), shape: value.dims() }
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dims: Vec<_> = self.shape.iter().map(|dim| dim.map_or("?".into(), |size| size.to_string())).collect();
        write!(f, "{} {} [{}]", self.name, self.element, dims.join(", "))
    }
}

/// A model as exported.
#[derive(Clone, Debug)]
pub struct Description {
    pub input: Port,
    pub outputs: Vec<Port>,
    /// The only batch that it takes, if there is only one.
    pub batch: Option<usize>,
    /// The only size that it takes, if there is only one.
    pub size: Option<Size>,
    pub layout: Layout,
    pub coding: Coding,
    pub scaling: Scaling,
    pub labels: Vec<Name>,
}

impl Description {
    /// Also gives the graph cut at its head, or the reason why it cannot be.
    pub fn of(model: &Model, file: &ModelFile) -> Result<(Self, Result<Cut>)> {
        if let Some(task) = model.meta("task").filter(|&task| task != "detect") {
            bail!("its task is `{task}`; export a detection model");
        }
        let input = picture_input(model)?;
        let [batch, _, height, width] = input.shape[..] else { bail!("its input {input} is no picture") };
        let size = width.zip(height).map(|(width, height)| Size::new(width as u32, height as u32));
        let outputs: Vec<Port> = model.graph.outputs.iter().map(Port::from).collect();
        let cut = Cut::find(model, &input.name, size);
        let unknown = || {
            let outputs: Vec<_> = outputs.iter().map(Port::to_string).collect();
            format!("its outputs ({}) fit no known layout; see docs/models.md, or set `layout`", outputs.join("; "))
        };
        let head = cut.as_ref().ok().map(|cut| cut.kind);
        let layout = file.layout.or_else(|| recognise(model, &outputs, size, head)).with_context(unknown)?;
        let (coding, classes) = coding(model, layout, &outputs).with_context(unknown)?;
        let classes = classes.or(cut.as_ref().ok().map(|cut| cut.classes));
        let labels = labels::choose(model.meta("names"), file.labels.as_deref(), classes)?;
        let scaling = match layout {
            Layout::Yolox => Scaling::BGR,
            Layout::Detr => Scaling::IMAGENET,
            // RF-DETR.
            Layout::Rtdetr if outputs.iter().any(|output| output.name == "dets") => Scaling::IMAGENET,
            _ => Scaling::UNIT,
        };
        let description = Self { input, outputs, batch, size, layout, coding, scaling, labels };
        let cut = match layout {
            Layout::Rtdetr | Layout::Detr => Err(anyhow::anyhow!("a transformer has no convolutional head")),
            _ => cut.and_then(|cut| cut.fitted_to(layout, description.labels.len(), scaling.bgr, scaling.gain[0])),
        };
        Ok((description, cut))
    }
}

fn picture_input(model: &Model) -> Result<Port> {
    let mut inputs = model.graph.real_inputs();
    inputs.retain(|input| input.name != TARGET_SIZES);
    let [input] = inputs[..] else { bail!("it has {} inputs; export it with the picture alone", inputs.len()) };
    let port = Port::from(input);
    ensure!(
        matches!(input.element(), element::F32 | element::F16) && matches!(port.shape[..], [_, Some(3) | None, _, _]),
        "its input is {port}; export it with a float input of [batch, 3, height, width]"
    );
    ensure!(
        port.shape[0].unwrap_or(1) <= MAX_BATCH && port.shape.iter().flatten().all(|&side| side <= MAX_SIDE),
        "its input is {port}; the limits are a batch of {MAX_BATCH} and {MAX_SIDE} pixels a side"
    );
    Ok(port)
}

fn recognise(model: &Model, outputs: &[Port], size: Option<Size>, head: Option<HeadKind>) -> Option<Layout> {
    let graph = &model.graph;
    let deformable = graph.has_op("GridSample") || model.meta("head") == Some("RTDETRDecoder");
    if deformable || graph.inputs.iter().any(|input| input.name == TARGET_SIZES) {
        return Some(Layout::Rtdetr);
    }
    let cells = size.map(|size| [8, 16, 32].map(|stride| size.area() / (stride * stride)).iter().sum::<usize>());
    if logits_and_boxes(outputs).is_some() {
        let rows = outputs[0].shape.get(1).copied().flatten();
        let has_cells = rows.is_some_and(|rows| Some(rows) == cells || rows > MOST_QUERIES);
        return Some(if has_cells || head == Some(HeadKind::Distances) { Layout::Yolonas } else { Layout::Detr });
    }
    let [_, rows, columns] = outputs.first()?.shape[..] else { return None };
    let selects = graph.has_op("TopK") || graph.has_op("NonMaxSuppression") || model.meta("end2end") == Some("True");
    Some(match (head, rows, columns) {
        (_, _, Some(6) | None) if selects => Layout::End2end,
        (Some(HeadKind::Distances), ..) => Layout::Yolov8,
        (Some(HeadKind::Cells), ..) => Layout::Yolox,
        (Some(HeadKind::Anchors), ..) => Layout::Yolov5,
        (None, Some(_), Some(_)) if rows == cells => Layout::Yolox,
        (None, Some(_), Some(_)) if rows == cells.map(|cells| cells * 3) => Layout::Yolov5,
        (None, Some(300), Some(6)) => Layout::End2end,
        (None, Some(rows), _) if columns.is_none_or(|columns| columns > rows) => Layout::Yolov8,
        _ => return None,
    })
}

fn logits_and_boxes(outputs: &[Port]) -> Option<(usize, usize)> {
    let named = outputs.iter().position(|port| port.name.contains("boxes") || port.name == "dets");
    let boxes = named.or_else(|| outputs.iter().rposition(|port| port.shape.last() == Some(&Some(4))))?;
    (outputs.len() == 2).then(|| (1 - boxes, boxes))
}

/// With the number of classes, where the shapes tell it.
fn coding(model: &Model, layout: Layout, outputs: &[Port]) -> Option<(Coding, Option<usize>)> {
    let classes = |output: usize, axis: usize, others: usize| match outputs.get(output)?.shape[..] {
        [] => Some(None),
        ref shape @ [_, _, _] if shape[axis].is_none_or(|size| size > others) => {
            Some(shape[axis].map(|size| size - others))
        }
        _ => None,
    };
    let named = |name: &str| outputs.iter().position(|port| port.name == name);
    let width = outputs.first()?.shape.last().copied().flatten();
    Some(match (layout, logits_and_boxes(outputs)) {
        (Layout::Yolov8, _) => (Coding::Columns, classes(0, 1, 4)?),
        (Layout::Yolox, _) if !model.graph.has_op("Exp") => (Coding::Cells, classes(0, 2, 5)?),
        (Layout::Yolox | Layout::Yolov5, _) => (Coding::Rows, classes(0, 2, 5)?),
        (Layout::End2end, _) => width.is_none_or(|width| width == 6).then_some((Coding::Corners, None))?,
        (Layout::Detr | Layout::Rtdetr, Some((logits, boxes))) => {
            let softmax = layout == Layout::Detr;
            (Coding::Logits { logits, boxes, softmax }, classes(logits, 2, softmax.into())?)
        }
        (Layout::Yolonas, Some((scores, boxes))) => {
            // With four classes only the order tells them apart, and boxes come first.
            let is_unclear = width == Some(4) && !outputs[boxes].name.contains("boxes");
            let (boxes, scores) = if is_unclear { (0, 1) } else { (boxes, scores) };
            (Coding::Apart { boxes, scores }, classes(scores, 2, 0)?)
        }
        (Layout::Detr | Layout::Yolonas, None) => return None,
        (Layout::Rtdetr, None) if outputs.len() == 3 => {
            (Coding::Triples { classes: named("labels")?, boxes: named("boxes")?, scores: named("scores")? }, None)
        }
        // Two classes give six columns too, but joined from boxes and scores alone.
        (Layout::Rtdetr, None) if width == Some(6) && !has_two_class_scores(model) => (Coding::Centres, None),
        (Layout::Rtdetr, None) => (Coding::Queries, classes(0, 2, 4)?),
    })
}

fn has_two_class_scores(model: &Model) -> bool {
    let last = model.graph.outputs.first().and_then(|output| model.graph.index().producer(&output.name));
    last.is_some_and(|node| node.op == "Concat" && node.inputs.len() == 2)
}
