//! Cameras and files to sampled frames. The only user of GStreamer.

mod bitstream;
mod connection;
mod decode;
mod elements;
mod failure;
mod library_log;
mod listener;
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
mod settings;
mod source;
mod still;
mod stop;
mod stream;
mod teardown;
mod writer;

pub use failure::{Cause, Failure};
pub use library_log::capture_library_warnings;
pub use listener::{Facts, Listener};
pub use loopback::LoopbackCameras;
pub use plugins::{Ability, abilities};
pub use profile::{Codec, Profile};
pub use samples::{fetch_sample_clip, make_test_clip};
pub use settings::{Settings, Transport};
pub use source::Source;
pub use stop::Stop;
pub use stream::Stream;
pub use writer::VideoWriter;
