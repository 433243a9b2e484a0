//! Cameras and files to sampled frames: [`receive`] gives packets, [`packet`] holds them and [`decoder`] decodes them.
//! The only user of GStreamer.

mod aspect;
mod codec;
mod connection;
mod cuda_context;
mod decoder;
mod diagnose;
mod elements;
mod failure;
mod library_log;
mod listener;
mod liveness;
mod loopback;
mod packet;
mod pixels;
mod player;
mod plugins;
mod profile;
mod receive;
mod reconnect;
mod sample_clips;
mod sampler;
mod settings;
mod shown;
mod size_limit;
mod source;
mod still;
mod stop;
mod teardown;
mod watchdog;
mod writer;

pub use aspect::Aspect;
pub use codec::Codec;
pub use failure::{Cause, Failure};
pub use library_log::capture_library_warnings;
pub use listener::{Facts, Listener};
pub use loopback::LoopbackCameras;
pub use player::Player;
pub use plugins::{Ability, abilities};
pub use profile::Profile;
pub use receive::read_as_everything;
pub use sample_clips::{fetch_sample_clip, make_test_clip};
pub use settings::{SourceSettings, Transport};
pub use source::Source;
pub use stop::Stop;
pub use writer::VideoWriter;
