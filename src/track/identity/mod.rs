//! Re-identification: which tracks show one individual.

mod gallery;
mod site;

pub use gallery::{Gallery, GallerySettings, Identified, Sighted};
