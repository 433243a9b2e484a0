//! Cameras and files to sampled frames. The only user of GStreamer.

mod bitstream;
mod connection;
mod decode;
mod diagnose;
mod elements;
mod failure;
mod library_log;
mod listener;
mod loopback;
mod pixels;
mod player;
mod plugins;
mod profile;
mod reconnect;
mod rtsp;
mod sample_clips;
mod sampler;
mod settings;
mod source;
mod source_elements;
mod still;
mod stop;
mod teardown;
mod writer;

pub use failure::{Cause, Failure};
pub use library_log::capture_library_warnings;
pub use listener::{Facts, Listener};
pub use loopback::LoopbackCameras;
pub use player::Player;
pub use plugins::{Ability, abilities};
pub use profile::{Codec, Profile};
pub use sample_clips::{fetch_sample_clip, make_test_clip};
pub use settings::{SourceSettings, Transport};
pub use source::Source;
pub use stop::Stop;
pub use writer::VideoWriter;
