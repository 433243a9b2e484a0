//! One pipeline's shared state: what its streaming threads report, and what they ask.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gstreamer as gst;
use parking_lot::Mutex;

use super::bitstream::{is_disposable, is_layered};
use super::pixels::Mapped;
use super::reconnect::Ages;
use super::sampler::{Coded, DecodeChoice, Sampler, Stamp};
use super::shown::{Declared, as_shown};
use super::{Cause, Codec, Facts, Failure, Listener, SourceSettings};
use crate::types::{Frame, Size, Turn};

#[derive(Default)]
struct ConnectionState {
    facts: Facts,
    failure: Option<Failure>,
    last_data: Option<Instant>,
    last_picture: Option<Instant>,
    last_keyframe: Option<f64>,
    /// RTP packets in the jitter buffer, by sequence number.
    queued: VecDeque<(u16, Instant)>,
    /// When the packet now being decoded came in.
    arrival: Option<Instant>,
    layered: bool,
    untimed: bool,
    /// Of the sampled frames between the decoder and the sink, by timestamp.
    stamps: VecDeque<(Option<gst::ClockTime>, Stamp, Instant)>,
    size: Option<Size>,
    turn: Turn,
    /// The start of the first frame shown and the end of the last one read.
    first_pts: Option<f64>,
    end_pts: Option<f64>,
}

pub(super) struct Connection {
    pub settings: SourceSettings,
    started: Instant,
    sampler: Arc<Mutex<Sampler>>,
    /// Taken at the end, so that a pipeline still being torn down is no longer heard.
    listener: Mutex<Option<Arc<dyn Listener>>>,
    state: Mutex<ConnectionState>,
}

fn seconds(time: Option<gst::ClockTime>) -> Option<f64> {
    time.map(gst::ClockTime::seconds_f64)
}

impl Connection {
    pub fn new(settings: SourceSettings, sampler: Arc<Mutex<Sampler>>, listener: Arc<dyn Listener>) -> Arc<Self> {
        let listener = Mutex::new(Some(listener));
        Arc::new(Self { settings, started: Instant::now(), sampler, listener, state: Mutex::default() })
    }

    /// Returns once no frame is being handed over, and none will be.
    pub fn close(&self) {
        self.listener.lock().take();
    }

    /// The first failure is the cause; later ones follow from it.
    pub fn fail(&self, failure: Failure) {
        self.state.lock().failure.get_or_insert(failure);
    }

    pub fn failure(&self) -> Option<Failure> {
        self.state.lock().failure.clone()
    }

    pub fn facts(&self) -> Facts {
        self.state.lock().facts.clone()
    }

    pub fn set_duration(&self, duration: Option<gst::ClockTime>) {
        self.state.lock().facts.duration_seconds = seconds(duration);
    }

    /// How many seconds of video the timestamps so far cover.
    pub fn covered(&self) -> Option<f64> {
        let state = self.state.lock();
        Some(state.end_pts? - state.first_pts?)
    }

    pub fn ages(&self) -> Ages {
        let state = self.state.lock();
        let age = |then: Option<Instant>| then.map(|then| then.elapsed());
        Ages { connection: self.started.elapsed(), data: age(state.last_data), picture: age(state.last_picture) }
    }

    pub fn chose(&self, codec: &str, decoder: &str, format: &gst::StructureRef) {
        if let Some(rate) = format.get::<gst::Fraction>("framerate").ok().filter(|rate| rate.numer() > 0) {
            self.sampler.lock().set_nominal_step(f64::from(rate.denom()) / f64::from(rate.numer()));
        }
        let facts = &mut self.state.lock().facts;
        if facts.codec.is_empty() {
            (facts.codec, facts.decoder) = (codec.into(), decoder.into());
        }
    }

    /// Time is counted in frames from now on.
    pub fn ignore_timestamps(&self) {
        self.state.lock().untimed = true;
    }

    pub fn set_turn(&self, turn: Turn) {
        self.state.lock().turn = turn;
    }

    /// An RTP packet enters or leaves the jitter buffer.
    pub fn packet(&self, sequence: u16, entering: bool) {
        let mut state = self.state.lock();
        if entering {
            let now = Instant::now();
            state.last_data = Some(now);
            state.queued.push_back((sequence, now));
            if state.queued.len() > 30_000 {
                state.failure.get_or_insert(Failure::new(Cause::Decoder, "the decoder no longer takes data"));
            }
        } else if let Some(position) = state.queued.iter().position(|(queued, _)| *queued == sequence) {
            state.arrival = Some(state.queued[position].1);
            state.queued.drain(..=position);
        }
    }

    /// Whether to decode this access unit.
    pub fn coded(&self, codec: Codec, unit: &gst::BufferRef) -> bool {
        let Ok(bytes) = unit.map_readable() else { return true };
        let mut state = self.state.lock();
        let pts = seconds(unit.pts()).filter(|_| !state.untimed);
        let keyframe = !unit.flags().contains(gst::BufferFlags::DELTA_UNIT);
        let now = Instant::now();
        state.last_data = Some(now);
        state.layered |= is_layered(codec, &bytes);
        state.facts.frames += 1;
        if let Some(end) = pts.map(|pts| pts + seconds(unit.duration()).unwrap_or(0.0)) {
            state.end_pts = Some(state.end_pts.map_or(end, |before| before.max(end)));
        }
        state.facts.bytes += bytes.len() as u64;
        if keyframe {
            state.facts.keyframes += 1;
            state.facts.keyframe_interval_seconds = pts.zip(state.last_keyframe).map(|(pts, last)| pts - last);
            state.last_keyframe = pts;
        }
        // A few frames show whether the stream has temporal layers.
        let disposable = !state.layered && state.facts.frames > 8 && is_disposable(codec, &bytes);
        let waited = state.arrival.map_or(Duration::ZERO, |arrival| now - arrival);
        let verdict = self.sampler.lock().coded(Coded { pts, keyframe, disposable, waited });
        if keyframe && verdict != DecodeChoice::Decode {
            state.last_picture = Some(now);
        }
        drop(state);
        if let Some(listener) = self.listener.lock().as_ref().filter(|_| verdict == DecodeChoice::Shed) {
            listener.shed();
        }
        verdict == DecodeChoice::Decode
    }

    /// The decoder announces the size of the frames that follow.
    pub fn resized(&self, size: Size) {
        if self.state.lock().size.replace(size).is_some_and(|before| before != size) {
            self.sampler.lock().new_epoch();
        }
    }

    /// Whether to sample this decoded frame.
    pub fn decoded(&self, frame: &gst::BufferRef) -> bool {
        let Some(fps) = self.listener.lock().as_ref().map(|listener| listener.fps()) else { return false };
        let mut state = self.state.lock();
        let now = Instant::now();
        (state.last_data, state.last_picture) = (Some(now), Some(now));
        state.facts.decoded += 1;
        state.first_pts = state.first_pts.or(seconds(frame.pts()));
        let arrived = state.arrival.unwrap_or(now);
        let mut sampler = self.sampler.lock();
        sampler.set_fps(fps);
        let stamp = sampler.decoded(seconds(frame.pts()).filter(|_| !state.untimed), arrived);
        state.stamps.extend(stamp.map(|stamp| (frame.pts(), stamp, arrived)));
        stamp.is_some()
    }

    pub fn deliver(&self, sample: &gst::Sample) {
        let (stamp, facts) = {
            let mut state = self.state.lock();
            // A profile's `convert` step may hold several frames, or lose one.
            let pts = sample.buffer().and_then(|buffer| buffer.pts());
            let lost = state.stamps.iter().position(|(other, ..)| *other == pts).unwrap_or(0);
            state.stamps.drain(..lost);
            (state.stamps.pop_front(), state.facts.clone())
        };
        let Some((_, stamp, arrived)) = stamp else { return };
        // A paced file's frame has been waiting for its time to come.
        let arrived = if self.settings.source.is_live() { arrived } else { Instant::now() };
        let turn = self.state.lock().turn;
        let pixels = Mapped::new(sample).and_then(|stored| {
            let declared = Declared { turn, pixel_shape: Some(stored.pixel_shape()) };
            as_shown(stored, declared, &self.settings)
        });
        match (pixels, self.listener.lock().as_ref()) {
            (Ok(pixels), Some(listener)) => listener.frame(stamp.on(pixels, arrived), &facts),
            (Ok(_), None) => {}
            (Err(error), _) => self.fail(error.into()),
        }
    }
}

impl Stamp {
    pub fn on(self, pixels: Arc<dyn crate::types::Pixels>, arrived: Instant) -> Frame {
        let time = crate::types::Utc(std::time::SystemTime::now() - arrived.elapsed());
        Frame { pixels, index: self.index, epoch: self.epoch, stream_time: self.stream_time, arrived, time }
    }
}
