//! What a model file is, told without a runtime.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::model::graph::{Description, Onnx, Port};
use crate::model::{Layout, ModelFile};
use crate::types::Name;

#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub model: Name,
    pub opset: i64,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub layout: Layout,
    pub labels: Vec<Name>,
    /// Whether it can be cut at its head, and so take any size and be quantised.
    pub cuttable: bool,
    /// Why not.
    pub obstacle: Option<String>,
    /// Whether regions of several frames can share one input.
    pub packable: bool,
}

pub fn inspect(model: &ModelFile) -> Result<Inspection> {
    let onnx = Onnx::read(&model.path)?;
    let (description, cut) = Description::of(&onnx.model, model)
        .with_context(|| format!("cannot use the model {}", model.path.display()))?;
    Ok(Inspection {
        model: model.name.clone(),
        opset: onnx.model.opset(),
        inputs: onnx.model.graph.real_inputs().into_iter().map(Port::from).collect(),
        outputs: description.outputs,
        layout: description.layout,
        labels: description.labels,
        cuttable: cut.is_ok(),
        packable: cut.as_ref().is_ok_and(|cut| cut.is_convolutional()),
        obstacle: cut.err().map(|reason| reason.to_string()),
    })
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "model    {} (operator set {})", self.model, self.opset)?;
        self.inputs.iter().try_for_each(|port| writeln!(f, "input    {port}"))?;
        self.outputs.iter().try_for_each(|port| writeln!(f, "output   {port}"))?;
        writeln!(f, "layout   {}", format!("{:?}", self.layout).to_lowercase())?;
        match &self.obstacle {
            Some(reason) => writeln!(f, "runs     as exported, because {reason}")?,
            None if self.packable => writeln!(f, "runs     cut at its head: any size, INT8, packed regions")?,
            None => writeln!(f, "runs     cut at its head: any size, INT8")?,
        }
        write!(f, "labels   {}: {}", self.labels.len(), self.labels.join(", "))
    }
}
