//! Finishing a cut graph for one runtime, precision and set of classes.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use half::f16;
use prost::Message;

use super::adapt::PIXELS;
use super::calibrate::{Calibration, Observer};
use super::cut::{Cut, HeadKind};
use super::head::{Head, HeadLevel};
use super::proto::{Graph, Model, Node, Tensor, Value, element};
use super::quantise::{self, Dialect, Int8};
use super::select::{MOST_CLASSES, select};
use super::simplify::{lower_opset, narrowed};
use super::{branch, fragility};
use crate::types::Size;

/// The arithmetic that is written into a graph.
#[derive(Clone, Copy)]
pub enum Numbers<'a> {
    F32,
    F16,
    Int8(Int8<'a>),
}

/// Where a finished graph ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// At the head, less the branch that matters only where something is found, which is left to the caller.
    Lifted,
    Head,
    /// At the best boxes of this one canvas.
    Selected(Size),
}

impl Cut {
    /// The ending for a GPU, whose outputs have to cross a bus.
    pub fn ending_for_gpu(classes: &[u16], canvas: Size) -> Ending {
        if classes.len() <= MOST_CLASSES { Ending::Selected(canvas) } else { Ending::Head }
    }

    /// The encoded graph that scores only `classes`, in that order.
    pub fn finish(&self, classes: &[u16], ending: Ending, numbers: Numbers) -> Result<(Vec<u8>, Head)> {
        let mut model = self.model.clone();
        self.keep_classes(&mut model.graph, classes).context("its class scores cannot be separated")?;
        let (mut outputs, mut levels) = (Vec::new(), Vec::new());
        let index = model.graph.index();
        let width = |end: &String| Some(index.weights(index.producer(end)?)?.1[0]);
        let widths: Vec<usize> = self.ends[0].tensors.iter().filter_map(width).collect();
        for ends in &self.ends {
            let mut tensors = ends.tensors.clone();
            let mut lifted = Vec::new();
            if ending == Ending::Lifted
                && let Some(branch) = tensors.get(1).and_then(|end| branch::lift(&index, end))
            {
                (tensors[1], lifted) = branch;
            }
            outputs.extend(tensors);
            levels.push(HeadLevel { stride: ends.stride, anchors: ends.anchors.clone(), lifted, quantum: None });
        }
        let graph = &mut model.graph;
        let names: Vec<String> = (0..outputs.len()).map(|position| format!("watchpost_head{position}")).collect();
        for (output, name) in outputs.iter().zip(&names) {
            graph.nodes.push(Node::new("Transpose", &[output], name).with_ints("perm", &[0, 2, 3, 1]));
        }
        graph.end_at(&names);
        if let Numbers::Int8(int8) = numbers {
            quantise::quantise(graph, &self.input, self.gain, int8)?;
            let each = names.len() / levels.len();
            for (number, level) in levels.iter_mut().enumerate().filter(|(_, level)| !level.lifted.is_empty()) {
                level.quantum = leave_in_bytes(graph, number * each + 1);
            }
        }
        let head = Head { kind: self.kind, levels };
        self.feed_pixels(&mut model, numbers);
        if let Ending::Selected(canvas) = ending {
            select(&mut model, &head, &widths, classes.len(), canvas);
            model.graph.prune();
            lower_opset(&mut model);
            // TensorRT's explicit profiles fail on a graph of free size that has to be shared with CUDA.
            let dims = [None, Some(canvas.height as usize), Some(canvas.width as usize), Some(3)];
            model.graph.inputs = vec![Value::new(PIXELS, element::U8, Some(&dims))];
        }
        Ok((model.encode_to_vec(), head))
    }

    /// The encoded FP32 graph that gives every tensor that quantising must know, and what watches them.
    pub fn for_calibration(&self) -> (Vec<u8>, Observer) {
        let mut model = self.model.clone();
        let ranged: HashSet<String> = quantise::measured(&model.graph).into_iter().collect();
        let convs = model.graph.nodes.iter().filter(|node| node.op == "Conv");
        let around = convs.flat_map(|conv| [conv.input(0), conv.output()]).map(String::from);
        let names = Vec::from_iter(around.chain(ranged.iter().cloned()).collect::<BTreeSet<_>>());
        model.graph.end_at(&names);
        self.feed_pixels(&mut model, Numbers::F32);
        (model.encode_to_vec(), Observer::new(&names, &ranged))
    }

    /// Once `observer` has watched that graph's runs.
    pub fn calibration(&self, observer: Observer) -> Result<Calibration> {
        let mut calibration = observer.finish()?;
        calibration.fragility = fragility::measure(&self.model.graph, &calibration);
        Ok(calibration)
    }

    fn keep_classes(&self, graph: &mut Graph, classes: &[u16]) -> Option<()> {
        let classes = classes.iter().map(|&class| usize::from(class));
        let (position, rows): (usize, Vec<usize>) = match self.kind {
            HeadKind::Distances => (0, classes.collect()),
            HeadKind::Cells => (1, classes.collect()),
            HeadKind::Anchors => {
                let one = (0..5).chain(classes.map(|class| class + 5));
                (0, (0..3).flat_map(|anchor| one.clone().map(move |row| anchor * (self.classes + 5) + row)).collect())
            }
        };
        for level in &self.ends {
            let end = &level.tensors[position];
            let at = graph.nodes.iter().position(|node| node.output() == end)?;
            let (conv, tensors) = narrowed(&graph.index(), &graph.nodes[at], &rows, end)?;
            graph.nodes[at] = conv;
            graph.initializers.extend(tensors);
        }
        Some(())
    }

    fn feed_pixels(&self, model: &mut Model, numbers: Numbers) {
        let graph = &mut model.graph;
        graph.inputs = vec![Value::new(PIXELS, element::U8, Some(&[None, None, None, Some(3)]))];
        graph.initializers.extend([
            Tensor::of_floats("watchpost/gain", &[], &[self.gain]),
            Tensor::of_floats("watchpost/one", &[], &[1.0]),
            Tensor::new("watchpost/zero", element::U8, &[], vec![0]),
        ]);
        graph.nodes.splice(..0, self.entrance(numbers));
        graph.prune();
        if let Numbers::F16 = numbers {
            halve(graph);
        }
        model.metadata.clear();
        model.ir_version = model.ir_version.max(7);
    }

    /// From 8-bit interleaved pixels to what the first convolution reads.
    fn entrance(&self, numbers: Numbers) -> Vec<Node> {
        let [a, b, c, gain, one, zero] = ["a", "b", "c", "gain", "one", "zero"].map(|it| format!("watchpost/{it}"));
        let planes = |from: &str, to: &str| Node::new("Transpose", &[from], to).with_ints("perm", &[0, 3, 1, 2]);
        match numbers {
            // OpenVINO convolves in INT8 only behind a quantiser. It then removes all four nodes.
            Numbers::Int8(Int8 { dialect: Dialect::OpenVino, .. }) => vec![
                Node::cast(PIXELS, &a, element::F32),
                Node::new("QuantizeLinear", &[&a, &one, &zero], &b),
                Node::new("DequantizeLinear", &[&b, &gain, &zero], &c),
                planes(&c, &self.input),
            ],
            Numbers::Int8(Int8 { dialect: Dialect::OnnxRuntime, .. }) => {
                vec![planes(PIXELS, &a), Node::new("DequantizeLinear", &[&a, &gain, &zero], &self.input)]
            }
            // TensorRT accepts nothing but a cast on an 8-bit input.
            _ => {
                vec![Node::cast(PIXELS, &a, element::F32), planes(&a, &b), Node::new("Mul", &[&b, &gain], &self.input)]
            }
        }
    }
}

/// Hands out an output before it is dequantised. OpenVINO would copy the floats three times.
fn leave_in_bytes(graph: &mut Graph, output: usize) -> Option<(f32, u8)> {
    let at = graph.nodes.iter().position(|node| node.output() == graph.outputs[output].name)?;
    let index = graph.index();
    let dequantise = index.producer(graph.nodes[at].input(0)).filter(|node| node.op == "DequantizeLinear")?;
    let step = *index.constant(dequantise.input(1))?.floats()?.first()?;
    let zero_point = *index.constant(dequantise.input(2)).filter(|zero| zero.element == element::U8)?.raw.first()?;
    graph.nodes[at].inputs[0] = dequantise.input(0).into();
    graph.outputs[output].kind.tensor.element = element::U8;
    Some((step, zero_point))
}

/// Makes everything between the ends FP16.
fn halve(graph: &mut Graph) {
    let resizes = graph.nodes.iter().filter(|node| node.op == "Resize");
    let scales: HashSet<String> = resizes.flat_map(|node| node.inputs.iter().skip(1).cloned()).collect();
    for tensor in graph.initializers.iter_mut().filter(|tensor| !scales.contains(&tensor.name)) {
        if let Some(values) = tensor.floats() {
            let raw = values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect();
            *tensor = Tensor::new(&tensor.name, element::F16, &tensor.shape(), raw);
        }
    }
    for node in graph.nodes.iter_mut().filter(|node| node.op == "Cast" && node.int("to") == Some(element::F32.into())) {
        *node = node.clone().with_int("to", element::F16.into());
    }
    for output in &mut graph.outputs {
        let name = format!("{}_f32", output.name);
        graph.nodes.push(Node::cast(&output.name, &name, element::F32));
        output.name = name;
    }
}
