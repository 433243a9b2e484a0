//! Detection: from a graph's outputs to boxes.

mod decoder;
mod head;
mod nms;
mod patches;
mod scores;
mod sparse;
mod whole;

pub use decoder::BoxDecoder;
pub use head::HeadDecoder;
pub use nms::nms;
pub use patches::answer;
pub use scores::Wanted;
pub use sparse::Scratch;
