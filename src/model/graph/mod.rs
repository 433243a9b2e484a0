//! ONNX graphs: reading them, telling what they are, and rewriting them to run fast.

mod adapt;
mod attention;
mod branch;
mod calibrate;
mod cut;
mod dequantise;
mod describe;
mod edit;
mod fragility;
mod head;
mod labels;
pub mod proto;
mod quantise;
mod read;
mod select;
mod simplify;
mod synthetic_picture;
mod variant;

pub use adapt::{PIXELS, adapt};
pub use branch::Convolution;
pub use calibrate::{Calibration, Observer};
pub use cut::{Cut, HeadKind};
pub use describe::{Coding, Description, Port, Scaling};
pub use head::{Head, HeadLevel};
pub use labels::naming_advice;
pub use quantise::{Dialect, Int8};
pub use read::Onnx;
pub use synthetic_picture::synthetic_picture;
pub use variant::{Ending, Numbers};
