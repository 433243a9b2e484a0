//! Gives the decoder those packets that are needed and usable.

use std::sync::Arc;
use std::time::Duration;

use gstreamer as gst;
use parking_lot::Mutex;

use super::chain::Chain;
use super::integrity::{Arrived, Fate, Integrity};
use super::output::{Aside, DecoderOutput};
use crate::ingest::Failure;
use crate::ingest::connection::Connection;
use crate::ingest::packet::{EntryPoint, Packet};
use crate::ingest::sampler::{Coded, DecodeChoice, Sampler};
use crate::types::Pixels;

/// For a decoder with a thread of its own.
const PREVIEW_WAIT: Duration = Duration::from_secs(1);
const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(250);
/// So many frames show whether a stream has temporal layers.
const FRAMES_TO_SEE_LAYERS: u64 = 8;

/// For the packets of one codec.
pub(super) struct Feeder<'a> {
    pub connection: &'a Connection,
    sampler: &'a Mutex<Sampler>,
    output: &'a DecoderOutput,
    pub media_type: String,
    chain: Chain,
    integrity: Integrity,
    /// Since the first at which decoding could start.
    packets: u64,
    layered: bool,
}

impl<'a> Feeder<'a> {
    pub fn new(
        format: &gst::StructureRef,
        first: &Packet,
        connection: &'a Connection,
        sampler: &'a Mutex<Sampler>,
        output: &'a Arc<DecoderOutput>,
    ) -> anyhow::Result<Self> {
        let media_type = format.name().to_string();
        let chain = Chain::new(&media_type, &connection.settings, output)?;
        let other_codec = || media_type.trim_start_matches("video/").trim_start_matches("x-").to_owned();
        connection.chose(first.codec.map_or_else(other_codec, |codec| codec.to_string()), chain.decoder.clone());
        if let Some(rate) = format.get::<gst::Fraction>("framerate").ok().filter(|rate| rate.numer() > 0) {
            sampler.lock().set_nominal_step(f64::from(rate.denom()) / f64::from(rate.numer()));
        }
        let integrity = Integrity::default();
        Ok(Self { connection, sampler, output, media_type, chain, integrity, packets: 0, layered: false })
    }

    /// An overdue packet was passed over in sleep, so its age is no backlog.
    pub fn feed(&mut self, packet: &Packet, overrun: bool, is_overdue: bool) -> Result<(), Failure> {
        match if packet.codec.is_some() { self.choose(packet, overrun, is_overdue) } else { Fate::Show } {
            Fate::Show => self.push(packet, None, is_overdue),
            Fate::DecodeOnly => self.push(packet, Some(Aside::Hidden), is_overdue),
            Fate::Discard => Ok(()),
        }
    }

    fn push(&mut self, packet: &Packet, aside: Option<Aside>, is_overdue: bool) -> Result<(), Failure> {
        let Some(mut buffer) = packet.sample.buffer_owned() else { return Ok(()) };
        match aside {
            Some(aside) => aside.mark(buffer.make_mut()),
            None => self.connection.note(|liveness, _| liveness.fed()),
        }
        // Decoders discard all before the first buffer without this flag.
        if packet.is_entry() && buffer.flags().contains(gst::BufferFlags::DELTA_UNIT) {
            buffer.make_mut().unset_flags(gst::BufferFlags::DELTA_UNIT);
        }
        self.output.expect(packet.arrival, is_overdue);
        self.chain.push(&packet.sample, buffer)
    }

    /// Has the decoder give up the frames that it holds, before packets are left out.
    pub fn pause(&mut self) {
        self.chain.interrupt();
        self.integrity.skipped();
    }

    /// Decodes a keyframe on its own, without sampling it.
    pub fn preview(&mut self, keyframe: &Packet) -> Result<Option<Arc<dyn Pixels>>, Failure> {
        self.push(keyframe, Some(Aside::Preview), false)?;
        Ok(self.output.preview(Duration::ZERO).or_else(|| {
            self.chain.interrupt();
            self.output.preview(PREVIEW_WAIT)
        }))
    }

    /// Samples the preview of the keyframe at `time`, and gives up on the `frames` before it.
    pub fn accept(&self, preview: Arc<dyn Pixels>, time: f64, frames: u64) {
        let samples = self.sampler.lock().slept(frames, time);
        self.connection.tell(|listener| listener.slept(samples));
        self.output.accept(preview, time);
    }

    /// Decodes a keyframe that has been sampled already, so that the packets after it can be.
    pub fn resume_after(&mut self, keyframe: &Packet) -> Result<(), Failure> {
        self.chain.interrupt();
        self.integrity.fate(Arrived { time: keyframe.time, entry: EntryPoint::Keyframe, ..Arrived::default() });
        self.push(keyframe, Some(Aside::Hidden), false)
    }

    fn choose(&mut self, packet: &Packet, overrun: bool, is_overdue: bool) -> Fate {
        let (supply, entry) = (self.connection.supply(), packet.role.entry);
        let time = packet.time.filter(|_| !supply.untimed);
        self.layered |= packet.role.layered;
        let disposable = packet.role.disposable && !self.layered && self.packets > FRAMES_TO_SEE_LAYERS;
        if overrun {
            self.integrity.skipped();
        }
        let fate = self.integrity.fate(Arrived { time, entry, disposable, loss: packet.loss });
        let damaged = fate != Fate::Show && self.integrity.is_damaged();
        // Frames are counted from the first that a player would show.
        if self.packets == 0 && fate != Fate::Show {
            if packet.role.entry != EntryPoint::None && fate == Fate::Discard {
                self.connection.damaged();
            }
            return fate;
        }
        self.packets += 1;
        let waited = if supply.stored || is_overdue { Duration::ZERO } else { packet.arrival.elapsed() };
        let coded = Coded { pts: time, entry, disposable, usable: fate == Fate::Show, waited };
        let mut sampler = self.sampler.lock();
        let choice = sampler.coded(coded);
        let (is_skipping, keyframe_is_late) = (sampler.is_skipping(), sampler.keyframe_is_late());
        drop(sampler);
        if damaged {
            self.connection.damaged();
        } else if choice != DecodeChoice::Decode && !keyframe_is_late {
            self.connection.note(|liveness, _| liveness.passed_over());
        }
        if choice == DecodeChoice::Shed {
            self.connection.tell(|listener| if damaged { listener.damaged() } else { listener.shed() });
        }
        if choice == DecodeChoice::Decode || (fate == Fate::DecodeOnly && !is_skipping) {
            return fate;
        }
        if !disposable && fate != Fate::Discard {
            self.integrity.skipped();
        }
        Fate::Discard
    }

    pub fn finish(&self) -> Result<(), Failure> {
        self.chain.end();
        while !self.connection.closed.is_raised() && !self.chain.has_ended(POLL)? {}
        let end = self.sampler.lock().end_time();
        self.output.wait_until(end);
        Ok(())
    }
}
