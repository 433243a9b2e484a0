//! Real-time video analytics: cameras in, detections and events out.
//!
//! [`engine::Pipeline`] runs the cameras of a [`config::Config`] and reports to an [`engine::Output`];
//! [`engine::Analyzer`] does the same for files. `examples/embed.rs` shows how.
//!
//! What these pages show stays compatible from release to release. Hidden items serve the project's own tests.

// The shared modules hold parts that only the pipeline uses.
#![cfg_attr(not(feature = "video"), allow(dead_code, unused_imports))]

mod accept;
mod atomic_file;
#[doc(hidden)]
pub mod cli;
mod files;
#[doc(hidden)]
pub mod infer;
#[doc(hidden)]
pub mod model;
mod paths;
mod resources;
mod spelling;
mod table;
mod telemetry;
mod threads;
pub mod types;

#[cfg(feature = "video")]
mod analysis;
#[cfg(feature = "video")]
mod backoff;
#[cfg(feature = "video")]
pub mod config;
#[cfg(feature = "video")]
#[doc(hidden)]
pub mod deliver;
#[cfg(feature = "video")]
mod draw;
#[cfg(feature = "video")]
pub mod engine;
#[cfg(feature = "video")]
#[doc(hidden)]
pub mod ingest;
#[cfg(feature = "video")]
mod pipeline;
#[cfg(feature = "video")]
mod plan;
#[cfg(feature = "video")]
mod prepare;
#[cfg(feature = "video")]
mod private_files;
#[cfg(feature = "video")]
mod rules;
#[cfg(feature = "video")]
#[doc(hidden)]
pub mod schedule;
#[cfg(feature = "video")]
mod service;
#[cfg(feature = "video")]
#[doc(hidden)]
pub mod store;
#[cfg(feature = "video")]
mod track;
#[cfg(feature = "video")]
#[doc(hidden)]
pub mod web;
