//! Plays a source. A broken pipeline is rebuilt, never repaired.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use gstreamer::{self as gst, prelude::*};
use parking_lot::Mutex;

use super::connection::Connection;
use super::diagnose::why_unreachable;
use super::elements;
use super::reconnect::{LONGEST_RETRY, first_picture_overdue, retry_wait, watchdog};
use super::sampler::Sampler;
use super::shown::{Declared, as_shown};
use super::still::Still;
use super::teardown::Teardowns;
use super::{Cause, Facts, Failure, Listener, Source, SourceSettings, Stop, decode, source_elements};
use crate::backoff::Backoff;
use crate::files::{is_picture, media_files};
use crate::resources::check_room_for_threads;

const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(250);
/// About as many as an RTSP pipeline starts.
const PIPELINE_THREADS: usize = 6;

pub struct Player {
    settings: SourceSettings,
    listener: Arc<dyn Listener>,
    sampler: Arc<Mutex<Sampler>>,
    teardowns: Teardowns,
    facts: Facts,
    /// Keeps a looped file from warning on every lap.
    warned_short: bool,
    first_picture_within: Duration,
}

impl Player {
    pub fn new(settings: SourceSettings, listener: Arc<dyn Listener>) -> Self {
        let sampler = Arc::new(Mutex::new(Sampler::new(listener.fps(), settings.source.is_live())));
        Self {
            settings,
            listener,
            sampler,
            teardowns: Teardowns::default(),
            facts: Facts::default(),
            warned_short: false,
            first_picture_within: Duration::MAX,
        }
    }

    /// Gives up on a live source that sends data but no picture for `limit`, if the watchdog has not by then.
    pub fn first_picture_within(self, limit: Duration) -> Self {
        Self { first_picture_within: limit, ..self }
    }

    /// What the last connection saw.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// Plays until stopped, reconnecting after every failure, which `failed` hears with the wait that follows.
    /// A file that does not repeat is played once, and its failure returned.
    pub fn keep_playing(&mut self, stop: &Stop, failed: impl Fn(&Failure, Duration)) -> Result<(), Failure> {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        while !stop.is_raised() {
            let started = Instant::now();
            let outcome = self.play(stop);
            if !self.settings.source.is_live() && !self.settings.repeat {
                return outcome;
            }
            if let Err(failure) = outcome {
                let wait = retry_wait(&mut backoff, failure.cause, started.elapsed());
                failed(&failure, wait);
                stop.wait(wait);
            }
        }
        Ok(())
    }

    /// Plays one connection, or a file or folder to its end.
    pub fn play(&mut self, stop: &Stop) -> Result<(), Failure> {
        let outcome = match self.settings.source.clone() {
            Source::Path(path) => self.play_files(&path, stop),
            source => self.play_video(&source, stop),
        };
        outcome.map_err(|failure| match self.settings.source.url() {
            Some(url) => Failure { message: url.scrub(&failure.message), ..failure },
            None => failure,
        })
    }

    fn play_files(&mut self, path: &Path, stop: &Stop) -> Result<(), Failure> {
        let mut first_failure = None;
        for file in media_files(path)?.into_iter().take_while(|_| !stop.is_raised()) {
            let outcome = match std::fs::metadata(&file) {
                Ok(metadata) if metadata.is_file() && metadata.len() == 0 => {
                    Err(Failure::new(Cause::Other, "it is empty"))
                }
                _ if is_picture(&file) => self.play_picture(&file, stop).map_err(Failure::from),
                _ => self.play_video(&Source::Path(file.clone()), stop),
            };
            // One bad file does not hide those after it.
            if let Err(failure) = outcome {
                let message = format!("cannot read {}: {failure}", file.display());
                first_failure.get_or_insert(Failure { message, ..failure });
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    fn play_picture(&mut self, path: &Path, stop: &Stop) -> anyhow::Result<()> {
        let still = as_shown(Still::open(path)?, Declared::default(), &self.settings)?;
        let fps = self.listener.fps();
        let stamp = {
            let mut sampler = self.sampler.lock();
            sampler.reconnected();
            sampler.set_fps(fps);
            sampler.set_nominal_step(1.0 / fps);
            sampler.decoded(None, Instant::now())
        };
        self.facts =
            Facts { codec: "picture".into(), decoder: "software".into(), frames: 1, decoded: 1, ..Facts::default() };
        if let Some(stamp) = stamp {
            self.listener.frame(stamp.on(still, Instant::now()), &self.facts);
        }
        if self.settings.paced {
            stop.wait(Duration::from_secs_f64(1.0 / fps));
        }
        Ok(())
    }

    fn play_video(&mut self, source: &Source, stop: &Stop) -> Result<(), Failure> {
        // GLib aborts the process when it cannot start some of a pipeline's threads.
        check_room_for_threads(PIPELINE_THREADS).map_err(anyhow::Error::from)?;
        elements::init()?;
        self.sampler.lock().reconnected();
        let connection = Connection::new(self.settings.clone(), self.sampler.clone(), self.listener.clone());
        let pipeline = source_elements::pipeline(source, &connection)?;
        let outcome = watch(&pipeline, &connection, stop, self.first_picture_within);
        connection.close();
        if outcome.is_ok() && !stop.is_raised() && !self.warned_short {
            self.warned_short = warn_if_short(source, &pipeline, &connection) && self.settings.repeat;
        }
        self.facts = connection.facts();
        self.teardowns.add(pipeline, stop);
        let Err(failure) = outcome else { return Ok(()) };
        if failure.cause == Cause::Decoder
            && self.facts.decoded == 0
            && self.settings.decoder == "auto"
            && self.facts.decoder != "software"
        {
            tracing::warn!("{source}: the {} decoder failed, so software takes over: {failure}", self.facts.decoder);
            self.settings.decoder = "software".into();
            return self.play_video(source, stop);
        }
        let unexplained = matches!(failure.cause, Cause::Other | Cause::Timeout) && self.facts.codec.is_empty();
        Err(unexplained.then(|| why_unreachable(&self.settings)).flatten().unwrap_or(failure))
    }
}

/// Demuxers end a truncated file as if it were whole. Returns whether this one fell short.
fn warn_if_short(source: &Source, pipeline: &gst::Pipeline, connection: &Connection) -> bool {
    let length = pipeline.query_duration().map(gst::ClockTime::seconds_f64);
    let short = connection.covered().zip(length).filter(|(covered, length)| length - covered > 1.0);
    if let Some((covered, length)) = short {
        tracing::warn!("{source}: the video ends after {covered:.1} of {length:.1} s; the file may be truncated");
    }
    short.is_some()
}

/// Runs the pipeline until it ends, fails or is stopped.
fn watch(
    pipeline: &gst::Pipeline,
    connection: &Connection,
    stop: &Stop,
    first_picture_within: Duration,
) -> Result<(), Failure> {
    let bus = pipeline.bus().context("the pipeline has no bus")?;
    let live = connection.settings.source.is_live();
    // A failure to start is explained on the bus.
    let _ = pipeline.set_state(gst::State::Playing);
    // `parsebin` swallows the error of a demuxer that fails while it is being added, so silence may mean damage too.
    let no_video = Failure::no_video;
    while !stop.is_raised() {
        let message = bus.timed_pop_filtered(POLL, &[gst::MessageType::Error, gst::MessageType::Eos]);
        let facts = connection.facts();
        match message.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => {
                let decoder = pipeline.by_name(decode::DECODER_NAME);
                let from_decoder =
                    error.src().zip(decoder).is_some_and(|(origin, decoder)| origin.has_as_ancestor(&decoder));
                let failure = Failure::from_bus(error);
                connection.fail(match failure.message.as_str() {
                    text if text.contains("not-linked") => no_video(),
                    text if from_decoder || text.contains("not-negotiated") => {
                        Failure::new(Cause::Decoder, error.error())
                    }
                    _ => failure,
                });
            }
            Some(_) if live => connection.fail(Failure::new(Cause::Closed, "the camera closed the connection")),
            Some(_) if facts.decoded == 0 => connection.fail(no_video()),
            Some(_) => return connection.failure().map_or(Ok(()), Err),
            None if live => watchdog(&connection.ages(), connection.settings.timeout)
                .or_else(|| first_picture_overdue(&connection.ages(), first_picture_within))
                .into_iter()
                .for_each(|failure| connection.fail(failure)),
            None if facts.codec.is_empty() && connection.ages().connection > Duration::from_secs(20) => {
                connection.fail(no_video())
            }
            None if facts.duration_seconds.is_none() => connection.set_duration(pipeline.query_duration()),
            None => {}
        }
        if let Some(failure) = connection.failure() {
            return Err(failure);
        }
    }
    Ok(())
}
