//! Packets to sampled frames, on a thread of each connection's own.

mod chain;
mod feeder;
mod integrity;
mod output;
mod pacer;

pub(super) use feeder::decode;
