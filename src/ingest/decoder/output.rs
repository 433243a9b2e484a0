//! What becomes of decoded frames: sampling, pacing and handing over.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use gstreamer as gst;
use parking_lot::Mutex;

use super::pacer::{CATCHING_UP, Pacer};
use crate::ingest::connection::Connection;
use crate::ingest::pixels::Mapped;
use crate::ingest::sampler::{Sampler, Stamp};
use crate::ingest::shown::{Declared, as_shown};
use crate::types::{Size, StreamTime};

/// Decoders carry this kind of metadata over from a packet to its frame, whatever the timestamps.
static NOT_WHOLE: LazyLock<gst::Caps> =
    LazyLock::new(|| gst::Caps::new_empty_simple("timestamp/x-watchpost-not-whole"));

/// The frame that this packet gives will not be sampled.
pub(super) fn hide(packet: &mut gst::BufferRef) {
    gst::ReferenceTimestampMeta::add(packet, &NOT_WHOLE, gst::ClockTime::ZERO, None);
}

struct Sampled {
    pts: Option<gst::ClockTime>,
    stamp: Stamp,
    arrived: Instant,
}

#[derive(Default)]
struct State {
    /// Of the latest packet that went into the decoder.
    arrival: Option<Instant>,
    /// The frames between the decoder and the sink.
    sampled: VecDeque<Sampled>,
    size: Option<Size>,
    pacer: Option<Pacer>,
}

pub(super) struct Output {
    connection: Arc<Connection>,
    sampler: Arc<Mutex<Sampler>>,
    state: Mutex<State>,
}

impl Output {
    pub fn new(connection: Arc<Connection>, sampler: Arc<Mutex<Sampler>>) -> Arc<Self> {
        Arc::new(Self { connection, sampler, state: Mutex::default() })
    }

    /// A packet that arrived then goes into the decoder.
    pub fn expect(&self, arrival: Instant) {
        self.state.lock().arrival = Some(arrival);
    }

    /// The decoder announces the size of the frames that follow.
    pub fn resized(&self, size: Size) {
        if self.state.lock().size.replace(size).is_some_and(|before| before != size) {
            self.sampler.lock().new_epoch();
        }
    }

    /// Whether to sample this decoded frame.
    pub fn samples(&self, frame: &gst::BufferRef) -> bool {
        let (connection, supply) = (&self.connection, self.connection.supply());
        let Some(fps) = connection.tell(|listener| listener.fps()) else { return false };
        if frame.iter_meta::<gst::ReferenceTimestampMeta>().any(|meta| *meta.reference() == **NOT_WHOLE) {
            return false;
        }
        if frame.flags().contains(gst::BufferFlags::CORRUPTED) {
            connection.damaged();
            return false;
        }
        let pts = frame.pts().map(gst::ClockTime::seconds_f64);
        connection.decoded(pts);
        let arrived = self.state.lock().arrival.filter(|_| !supply.stored).unwrap_or_else(Instant::now);
        let (stamp, time) = {
            let mut sampler = self.sampler.lock();
            sampler.set_fps(fps);
            (sampler.decoded(pts.filter(|_| !supply.untimed), arrived), sampler.time())
        };
        self.wait_until(time);
        self.state.lock().sampled.extend(stamp.map(|stamp| Sampled { pts: frame.pts(), stamp, arrived }));
        stamp.is_some()
    }

    /// Returns at once unless the source is stored and is to be played at its own speed.
    pub fn wait_until(&self, time: StreamTime) {
        let (settings, is_live) = (&self.connection.settings, self.connection.settings.source.is_live());
        if self.connection.supply().stored && (is_live || settings.paced) {
            let new_pacer = || Pacer::new(if is_live { CATCHING_UP } else { 1.0 });
            let wait = self.state.lock().pacer.get_or_insert_with(new_pacer).wait(time, Instant::now());
            self.connection.closed.wait(wait);
        }
    }

    pub fn deliver(&self, sample: &gst::Sample) {
        let Some(Sampled { stamp, arrived, .. }) = self.find(sample.buffer().and_then(|frame| frame.pts())) else {
            return;
        };
        let (connection, supply) = (&self.connection, self.connection.supply());
        // A stored frame has been waiting for its time to come.
        let arrived = if supply.stored { Instant::now() } else { arrived };
        let pixels = Mapped::new(sample).and_then(|stored| {
            let declared = Declared { turn: supply.turn, pixel_shape: Some(stored.pixel_shape()) };
            as_shown(stored, declared, &connection.settings)
        });
        match pixels {
            Ok(pixels) => {
                let facts = connection.facts();
                connection.tell(|listener| listener.frame(stamp.on(pixels, arrived), &facts));
            }
            Err(error) => connection.fail(error.into()),
        }
    }

    /// A profile's `convert` step may hold several frames, or lose one.
    fn find(&self, pts: Option<gst::ClockTime>) -> Option<Sampled> {
        let sampled = &mut self.state.lock().sampled;
        let lost = sampled.iter().position(|frame| frame.pts == pts).unwrap_or(0);
        sampled.drain(..lost);
        sampled.pop_front()
    }
}
