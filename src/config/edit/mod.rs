//! The console's edits to the config file.

mod drawing;
mod file;
mod patch;
mod three_way;

pub use drawing::CameraShapes;
pub(crate) use drawing::{CameraDrawing, DrawingEdit};
pub use file::{ConfigFile, EditError};
