//! Alerts with their pictures and clips, through the binary.

mod brokers;
mod clips;
pub mod examples;
mod llm;
mod pictures;
mod rules;

use std::path::Path;

use image::RgbImage;
use serde_json::Value;

use crate::support::eventually;
use crate::support::process::Node;

/// An alert for each person who is there or comes.
const ANYONE: &str = "[alerts.anyone]\nzone = 'all'\n";

fn camera(name: &str, url: impl AsRef<Path>) -> String {
    let keys = "loop = true\ndeadline = '1m'\nzones.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]";
    format!("[cameras.'{name}']\nurl = '{}'\n{keys}\n", url.as_ref().display())
}

fn decode(jpeg: &[u8]) -> RgbImage {
    image::load_from_memory(jpeg).unwrap().into_rgb8()
}

/// The oldest event that a query finds, once there is one.
#[track_caller]
fn first_event(node: &Node, query: &str) -> Value {
    let found = || node.list(&format!("/api/events?{query}")).pop();
    eventually(query, || found().is_some());
    found().unwrap()
}
