//! Starts GStreamer and makes its elements.

use anyhow::Context;

pub(super) fn init() -> anyhow::Result<()> {
    gstreamer::init().context("GStreamer did not start")
}

/// An element, or an error that says which package has it.
pub(super) fn element(factory: &str) -> anyhow::Result<gstreamer::Element> {
    gstreamer::ElementFactory::make(factory).build().map_err(|_| missing_element(factory))
}

pub(super) fn missing_element(factory: &str) -> anyhow::Error {
    let package = match factory {
        "h264parse" | "h265parse" | "x265enc" => "plugins-bad",
        "x264enc" => "plugins-ugly",
        "parsebin" | "decodebin" | "videoconvert" | "appsink" | "appsrc" | "videotestsrc" => "plugins-base",
        _ if factory.starts_with("av") => "libav",
        _ => "plugins-good",
    };
    anyhow::anyhow!("the GStreamer element {factory} is missing; install gstreamer1.0-{package}")
}
