//! Pictures for people: results are drawn on them, and what is private is hidden.

mod conceal;
mod figure;
mod sheet;

pub use sheet::{Colour, Sheet, track_colour};
