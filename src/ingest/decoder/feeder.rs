//! Takes packets from the ring, and gives the decoder those that are needed and usable.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gstreamer as gst;
use parking_lot::Mutex;

use super::chain::Chain;
use super::integrity::{Arrived, Fate, Integrity};
use super::output::{Output, hide};
use crate::ingest::Failure;
use crate::ingest::connection::Connection;
use crate::ingest::packet::{Entry, Packet, Taken};
use crate::ingest::sampler::{Coded, DecodeChoice, Sampler};

const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(250);
/// So many frames show whether a stream has temporal layers.
const FRAMES_TO_SEE_LAYERS: u64 = 8;

/// Runs until the connection's packets end or it is closed.
pub fn decode(connection: &Arc<Connection>, sampler: &Arc<Mutex<Sampler>>) -> Result<(), Failure> {
    let output = Output::new(connection.clone(), sampler.clone());
    let mut feeder: Option<Feeder> = None;
    loop {
        match connection.packets.take() {
            Taken::Packet { packet, overrun } => {
                let format =
                    packet.sample.caps().and_then(|caps| caps.structure(0)).context("a packet has no format")?;
                let feeder = match feeder.take().filter(|feeder| feeder.media_type == format.name().as_str()) {
                    Some(same) => feeder.insert(same),
                    None => feeder.insert(Feeder::new(format, &packet, connection, sampler, &output)?),
                };
                feeder.feed(&packet, overrun)?;
            }
            // A camera's last frames are not worth forcing out: they may lack those that were to come between them.
            Taken::End if connection.supply().stored => return feeder.map_or(Ok(()), Feeder::finish),
            Taken::End | Taken::Closed => return Ok(()),
        }
    }
}

/// For the packets of one codec.
struct Feeder<'a> {
    connection: &'a Connection,
    sampler: &'a Mutex<Sampler>,
    output: &'a Output,
    media_type: String,
    chain: Chain,
    integrity: Integrity,
    /// Since the first at which decoding could start.
    packets: u64,
    layered: bool,
}

impl<'a> Feeder<'a> {
    fn new(
        format: &gst::StructureRef,
        first: &Packet,
        connection: &'a Connection,
        sampler: &'a Mutex<Sampler>,
        output: &'a Arc<Output>,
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

    fn feed(&mut self, packet: &Packet, overrun: bool) -> Result<(), Failure> {
        let fate = if packet.codec.is_some() { self.choose(packet, overrun) } else { Fate::Show };
        let Some(mut buffer) = packet.sample.buffer_owned().filter(|_| fate != Fate::Discard) else { return Ok(()) };
        if fate == Fate::DecodeOnly {
            hide(buffer.make_mut());
        }
        // Decoders discard all before the first buffer without this flag.
        if packet.is_entry() && buffer.flags().contains(gst::BufferFlags::DELTA_UNIT) {
            buffer.make_mut().unset_flags(gst::BufferFlags::DELTA_UNIT);
        }
        if fate == Fate::Show {
            self.connection.note(|progress, _| progress.fed());
        }
        self.output.expect(packet.arrival);
        self.chain.push(&packet.sample, buffer)
    }

    fn choose(&mut self, packet: &Packet, overrun: bool) -> Fate {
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
            if packet.role.entry != Entry::None && fate == Fate::Discard {
                self.connection.damaged();
            }
            return fate;
        }
        self.packets += 1;
        let waited = if supply.stored { Duration::ZERO } else { packet.arrival.elapsed() };
        let coded = Coded { pts: time, entry, disposable, usable: fate == Fate::Show, waited };
        let mut sampler = self.sampler.lock();
        let choice = sampler.coded(coded);
        let (is_skipping, keyframe_is_late) = (sampler.is_skipping(), sampler.keyframe_is_late());
        drop(sampler);
        if damaged {
            self.connection.damaged();
        } else if choice != DecodeChoice::Decode && !keyframe_is_late {
            self.connection.note(|progress, _| progress.passed_over());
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

    fn finish(self) -> Result<(), Failure> {
        self.chain.end();
        while !self.connection.closed.is_raised() && !self.chain.has_ended(POLL)? {}
        let end = self.sampler.lock().end_time();
        self.output.wait_until(end);
        Ok(())
    }
}
