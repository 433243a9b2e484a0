//! One camera's way through the engine: frames in, and their outcomes out in order.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::deployment::Route;
use super::job::Job;
use super::output::Output;
use super::routing::Appetite;
use super::scene::{Look, Scene};
use super::shadow::{Shadow, ShadowStatus, Trial};
use super::sift::Sighting;
use super::status::{CameraState, CameraStatus};
use super::ticket::ticket;
use crate::config::CameraConfig;
use crate::ingest::{Facts, Failure, Listener};
use crate::prepare::{Gate, Mode, Plan};
use crate::schedule::{DropReason, Order, Throttle};
use crate::telemetry::Repeats;
use crate::types::{EndReason, EventKind, Examined, Frame, Name};

/// For a frame on a tier that nobody watches any more. The frames behind it must not wait for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

static LIVE_CAMERAS: AtomicUsize = AtomicUsize::new(0);

/// Something that happened to a camera. Steps take effect in the order in which they began.
pub(super) enum Step {
    Looked(Look, Vec<Sighting>),
    Dropped(DropReason, Option<Plan>),
    Online,
    Frozen,
    Offline(String, EndReason),
}

/// How frames are let in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    /// At once; what cannot be examined in time is dropped.
    Live,
    /// When the frame before is done, so that nothing is dropped and results do not depend on speed.
    Blocking,
}

pub(super) struct Camera {
    pub id: u64,
    pub name: Name,
    this: Weak<Self>,
    admission: Admission,
    output: Arc<dyn Output>,
    state: Mutex<State>,
    settled: Condvar,
}

struct State {
    config: Arc<CameraConfig>,
    route: Option<Route>,
    throttle: Throttle,
    appetite: Appetite,
    /// The candidate model, its share of frames, and how it has done.
    shadow: Option<(Arc<Shadow>, Throttle, Arc<Mutex<ShadowStatus>>)>,
    /// When the last outcome took effect, or none was awaited.
    last_progress: Instant,
    gate: Gate,
    order: Order<Step>,
    scene: Scene,
    /// As the source last said; `status` follows when the frames before have finished.
    connected: Option<bool>,
    /// Since when every frame that needed examining was dropped.
    blind_since: Option<Instant>,
    status: CameraStatus,
    warnings: Repeats,
}

impl Camera {
    pub fn new(
        name: Name,
        config: &CameraConfig,
        admission: Admission,
        output: Arc<dyn Output>,
        last_track: Arc<AtomicU64>,
    ) -> Arc<Self> {
        let id = super::next_id();
        let state = Mutex::new(State {
            throttle: Throttle::new(id),
            appetite: Appetite::default(),
            shadow: None,
            last_progress: Instant::now(),
            config: Arc::new(config.clone()),
            route: None,
            gate: Gate::new(
                config.gate(),
                if admission == Admission::Live { LIVE_CAMERAS.fetch_add(1, Ordering::Relaxed) } else { 0 },
            ),
            order: Order::default(),
            scene: Scene::new(name.clone(), config, output.clone(), last_track),
            connected: None,
            blind_since: None,
            status: CameraStatus::default(),
            warnings: Repeats::default(),
        });
        Arc::new_cyclic(|this| Self { id, name, this: this.clone(), admission, output, state, settled: Condvar::new() })
    }

    pub fn config(&self) -> Arc<CameraConfig> {
        self.state.lock().config.clone()
    }

    pub fn resume_saved(&self) {
        self.state.lock().scene.resume_saved();
    }

    pub fn reconfigure(&self, config: &CameraConfig) {
        let mut state = self.state.lock();
        if *state.config != *config {
            state.gate.reconfigure(config.gate());
            state.scene.configure(config);
            state.config = Arc::new(config.clone());
        }
    }

    /// `admitted` is the share of sampled frames to let in. Returns the route that it had.
    pub fn set_route(&self, route: Option<Route>, admitted: f64) -> Option<Route> {
        let mut state = self.state.lock();
        state.throttle.admitted = admitted;
        std::mem::replace(&mut state.route, route)
    }

    /// Takes in its tier's load. Thrift lowers that a lot, so it ends far below where it begins.
    pub fn feel_load(&self, load: f64) {
        let mut state = self.state.lock();
        let thrifty = state.config.gate == Mode::Regions && load > if state.status.thrifty { 0.4 } else { 0.9 };
        state.status.thrifty = thrifty;
        state.gate.set_thrifty(thrifty);
    }

    /// A candidate that stays keeps its tally.
    pub fn set_shadow(&self, shadow: Option<Arc<Shadow>>) {
        let mut state = self.state.lock();
        let kept = state.shadow.take().filter(|(old, ..)| shadow.as_ref().is_some_and(|new| Arc::ptr_eq(old, new)));
        state.shadow = kept.or(shadow.map(|shadow| {
            let tally = ShadowStatus { model: shadow.detector.info().model.clone(), ..ShadowStatus::default() };
            (shadow, Throttle::new(self.id), Arc::new(Mutex::new(tally)))
        }));
    }

    /// What it asks of a detector now, and the name of its tier.
    pub fn appetite(&self) -> (Appetite, Option<String>) {
        let state = self.state.lock();
        let appetite = if state.connected == Some(true) { state.appetite } else { Appetite::default() };
        (appetite, state.route.as_ref().map(|route| route.tier.name.clone()))
    }

    pub fn status(&self) -> CameraStatus {
        let state = self.state.lock();
        let route = state.route.as_ref();
        CameraStatus {
            url: state.config.url.as_ref().map(ToString::to_string).unwrap_or_default(),
            fps: state.config.fps,
            tier: route.map(|route| route.tier.name.clone()),
            model: route.map(|route| route.detector.info().model.clone()),
            admitted_fps: state.config.fps * state.throttle.admitted,
            shadow: state.shadow.as_ref().map(|(.., tally)| tally.lock().clone()),
            counts: state.scene.counts(),
            ..state.status.clone()
        }
    }

    pub fn failed(&self, failure: &Failure, retry: Option<Duration>) {
        let mut state = self.state.lock();
        state.warnings.warn_about(format!("camera {}: {failure}", self.name), || {
            retry.map(|wait| format!("; trying again in {:.1} s", wait.as_secs_f32())).unwrap_or_default()
        });
        state.status.failures += 1;
        self.go_offline(&mut state, failure.message.clone(), EndReason::CameraOffline);
    }

    /// The source has stopped, for a reason that is not a fault.
    pub fn stopped(&self, reason: &str, tracks: EndReason) {
        self.go_offline(&mut self.state.lock(), reason.into(), tracks);
    }

    fn go_offline(&self, state: &mut State, reason: String, tracks: EndReason) {
        state.status.reason = Some(reason.clone());
        if state.connected.replace(false) != Some(false) {
            state.order.push(Step::Offline(reason, tracks));
            self.advance(state);
        }
    }

    /// Waits for the frames that are still out, and gives up on them at `deadline`.
    pub fn settle(&self, deadline: Instant) {
        let mut state = self.state.lock();
        self.settled.wait_while_until(&mut state, |state| !state.order.is_empty(), deadline);
        state.order.abandon(|| Step::Dropped(DropReason::Failed, None));
        self.advance(&mut state);
    }

    pub fn finish(&self, slot: u64, step: Step) {
        let mut state = self.state.lock();
        state.order.fill(slot, step);
        self.advance(&mut state);
    }

    fn advance(&self, state: &mut State) {
        while let Some(step) = state.order.pop() {
            state.last_progress = Instant::now();
            let taken = super::contained(|| {
                self.take(state, step);
                Ok(())
            });
            if let Err(error) = taken {
                state.warnings.warn(format!("camera {}: {error}", self.name));
            }
        }
        if state.order.is_empty() {
            self.settled.notify_all();
        }
    }

    fn take(&self, state: &mut State, step: Step) {
        match step {
            Step::Looked(look, sightings) => {
                if look.plan.examined != Examined::None {
                    state.blind_since = None;
                }
                state.status.looked(&look.frame, look.plan.examined, state.config.deadline.0);
                let tracking =
                    state.scene.looked(&look, &sightings, &state.config, state.status.stream.duration_seconds);
                state.status.tracking.observe(tracking);
                if let Some((shadow, share, tally)) =
                    state.shadow.as_mut().filter(|_| look.plan.examined != Examined::None)
                {
                    share.admitted = state.config.shadow_share;
                    if share.admits() {
                        shadow.offer(Trial {
                            frame: look.frame,
                            served: state.scene.objects(),
                            config: state.config.clone(),
                            tally: tally.clone(),
                        });
                    }
                }
            }
            Step::Dropped(reason, plan) => {
                state.status.dropped(reason);
                if reason != DropReason::Throttled {
                    state.blind_since.get_or_insert_with(Instant::now);
                }
                plan.inspect(|plan| state.gate.dropped(plan));
            }
            Step::Frozen => {
                tracing::warn!(
                    "camera {}: the picture has not changed for {}; restart the camera",
                    self.name,
                    state.config.frozen_after
                );
                state.scene.announce(EventKind::CameraFrozen);
            }
            Step::Online => self.announce(state, CameraState::Online, EventKind::CameraOnline),
            Step::Offline(reason, tracks) => {
                state.scene.end_tracks(tracks);
                self.announce(state, CameraState::Offline, EventKind::CameraOffline { reason });
            }
        }
    }

    fn announce(&self, state: &mut State, now: CameraState, event: EventKind) {
        state.status.state = now;
        if self.admission == Admission::Live {
            state.scene.announce(event);
            self.output.camera_online(&self.name, now == CameraState::Online);
        }
    }

    fn admit(&self, frame: Frame, facts: &Facts) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        if self.admission == Admission::Blocking {
            self.settled.wait_while(&mut state, |state| !state.order.is_empty());
        }
        if state.connected.replace(true) != Some(true) {
            if facts.codec != "picture" {
                tracing::info!(
                    "camera {}: {} {}, decoded by the {} profile",
                    self.name,
                    facts.codec,
                    frame.size(),
                    facts.decoder
                );
            }
            // A restarted source counts its time and epochs from 0 again.
            state.gate.reset();
            state.status.reason = None;
            state.order.push(Step::Online);
        }
        let (began, fps) = (Instant::now(), state.config.fps);
        state.status.arrived(&frame, facts);
        state.appetite.offered(frame.arrived, fps);
        if state.order.is_empty() {
            state.last_progress = began;
        } else if began - state.last_progress > LONGEST_WAIT + state.config.deadline.0 {
            state.order.abandon(|| Step::Dropped(DropReason::Failed, None));
        }
        let admitted = state.throttle.admits();
        let (Some(route), Some(this), true) = (state.route.clone(), self.this.upgrade(), admitted) else {
            state.order.push(Step::Dropped(if admitted { DropReason::Failed } else { DropReason::Throttled }, None));
            self.advance(&mut state);
            return Ok(());
        };
        let planned = super::contained(|| {
            super::fault::inject(&self.name)?;
            let hints = state.scene.hints(frame.stream_time);
            Ok(state.gate.plan(&frame, &hints, route.detector.canvas()))
        });
        let plan = planned.inspect_err(|_| {
            state.gate.reset();
            state.order.push(Step::Dropped(DropReason::Failed, None));
            self.advance(&mut state);
        })?;
        let in_regions = state.config.gate == Mode::Regions;
        state.appetite.planned(plan.regions.iter().map(|region| region.size.area()).sum(), in_regions);
        if plan.froze {
            state.order.push(Step::Frozen);
        }
        let look = Look { frame, plan, floor: state.config.filter().floor(), detector: route.detector.clone() };
        if look.plan.regions.is_empty() {
            state.order.push(Step::Looked(look, Vec::new()));
            self.advance(&mut state);
            return Ok(());
        }
        let (slot, config, blind_since) = (state.order.reserve(), state.config.clone(), state.blind_since);
        self.advance(&mut state);
        drop(state);
        let ticket = ticket(self.id, self.admission == Admission::Live, &look, &route, &config, blind_since);
        if look.plan.examined == Examined::Full && facts.codec != "picture" {
            self.specialise(&route, &look)?;
        }
        let mut job = Job::new(this, slot, route.detector, look);
        job.cut()?;
        self.state.lock().status.preparing.observe(job.ready - began);
        route.tier.submit(ticket, job);
        Ok(())
    }

    /// Whole frames keep their shape, which is worth compiling for.
    fn specialise(&self, route: &Route, look: &Look) -> anyhow::Result<()> {
        let (detector, canvas) = (route.detector.clone(), route.detector.packer.canvas_for(look.plan.regions[0].size));
        match self.admission {
            _ if !detector.wants_specialising(canvas) => {}
            Admission::Blocking => detector.specialise(canvas),
            Admission::Live => drop(super::spawn("compile", move || detector.specialise(canvas))?),
        }
        Ok(())
    }
}

impl Listener for Camera {
    fn fps(&self) -> f64 {
        self.state.lock().config.fps
    }

    fn frame(&self, frame: Frame, facts: &Facts) {
        if let Err(error) = super::contained(|| self.admit(frame, facts)) {
            self.state.lock().warnings.warn(format!("camera {}: a frame was dropped: {error:#}", self.name));
        }
    }

    fn shed(&self) {
        let mut state = self.state.lock();
        state.warnings.warn(format!(
            "camera {}: decoding cannot keep up; use its sub-stream, or raise `decode_threads`",
            self.name
        ));
        state.order.push(Step::Dropped(DropReason::Undecoded, None));
        self.advance(&mut state);
    }
}
