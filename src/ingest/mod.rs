//! Cameras and files to sampled frames. The only user of GStreamer.

mod bitstream;
mod connection;
mod decode;
mod failure;
mod library_log;
mod loopback;
mod origin;
mod pixels;
mod plugins;
mod profile;
mod reach;
mod reconnect;
mod rtsp;
mod sampler;
mod samples;
mod source;
mod still;
mod stop;
mod stream;
mod teardown;
mod writer;

pub use connection::{Facts, Settings, Transport};
pub use failure::{Cause, Failure};
pub use library_log::capture_library_warnings;
pub use loopback::LoopbackCameras;
pub use plugins::{Ability, abilities};
pub use profile::{Codec, Profile};
pub use samples::{fetch_sample_clip, make_test_clip};
pub use source::Source;
pub use stop::Stop;
pub use stream::{Listener, Stream};
pub use writer::VideoWriter;

use anyhow::Context;

fn init() -> anyhow::Result<()> {
    gstreamer::init().context("GStreamer did not start")
}

/// An element, or an error that says which package has it.
fn element(factory: &str) -> anyhow::Result<gstreamer::Element> {
    gstreamer::ElementFactory::make(factory).build().map_err(|_| missing_element(factory))
}

fn missing_element(factory: &str) -> anyhow::Error {
    let package = match factory {
        "h264parse" | "h265parse" | "x265enc" => "plugins-bad",
        "x264enc" => "plugins-ugly",
        "parsebin" | "decodebin" | "videoconvert" | "appsink" | "appsrc" | "videotestsrc" => "plugins-base",
        _ if factory.starts_with("av") => "libav",
        _ => "plugins-good",
    };
    anyhow::anyhow!("the GStreamer element {factory} is missing; install gstreamer1.0-{package}")
}
