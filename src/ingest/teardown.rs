//! Stops pipelines. Stopping `rtspsrc` can block for many seconds, so it happens on a thread of its own.

use std::thread::JoinHandle;
use std::time::Duration;

use gstreamer::{self as gst, prelude::*};

use super::Stop;

/// How many stuck pipelines a camera may leave behind before it waits for one.
const MOST_STUCK: usize = 2;
/// Most pipelines stop within this, and the camera's session is then free for the next connection.
const USUAL_STOP: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(250);

/// One camera's pipelines that are still stopping.
#[derive(Default)]
pub(super) struct Teardowns(Vec<JoinHandle<()>>);

impl Teardowns {
    pub fn add(&mut self, pipeline: gst::Pipeline, stop: &Stop) {
        let (done, finished) = crossbeam_channel::bounded::<()>(0);
        let handed_over = pipeline.clone();
        let started = std::thread::Builder::new().name("teardown".into()).spawn(move || {
            let _ = handed_over.set_state(gst::State::Null);
            drop((handed_over, done));
        });
        match started {
            Ok(thread) => self.0.push(thread),
            // Dropping a pipeline that still plays would free what its threads are using.
            Err(_) => drop(pipeline.set_state(gst::State::Null)),
        }
        drop(pipeline);
        let _ = finished.recv_timeout(USUAL_STOP);
        loop {
            self.0.retain(|thread| !thread.is_finished());
            if self.0.len() <= MOST_STUCK || stop.wait(POLL) {
                break;
            }
        }
    }
}
