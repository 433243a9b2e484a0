//! The live engine: cameras, tiers, and the thread that watches over them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::camera::{Admission, Camera};
use super::deployment::{Deployment, stages};
use super::output::Output;
use super::reader::{DISABLED, Running};
use super::routing::Routing;
use super::status::{Status, TierStatus};
use crate::config::{CameraConfig, Config};
use crate::ingest::Stop;
use crate::types::{EndReason, Name};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_ROUTING: u64 = 5;
/// How long stopping cameras get to finish their frames.
const STOP_LIMIT: Duration = Duration::from_millis(1500);

/// A camera's first frames are scanned whole and cost about this much of a core, so cameras start in turns.
const START_COST: Duration = Duration::from_millis(300);
const LONGEST_START: Duration = Duration::from_secs(10);

/// Reads cameras and reports to an [`Output`] until it is dropped.
pub struct Pipeline {
    shared: Arc<Shared>,
}

struct Shared {
    output: Arc<dyn Output>,
    /// Held while settings change, which can take minutes.
    changing: Mutex<()>,
    deployment: Mutex<Arc<Deployment>>,
    cameras: Mutex<BTreeMap<Name, Running>>,
    /// Held while cameras get their routes. Take it before `cameras`.
    routing: Mutex<Routing>,
    last_tick: Mutex<Instant>,
    last_track: Arc<AtomicU64>,
    stop: Stop,
}

impl Pipeline {
    /// Starts with no cameras; [`Self::apply`] brings them.
    pub fn new(output: Arc<dyn Output>) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            last_track: Arc::new(output.highest_track().into()),
            output,
            changing: Mutex::default(),
            deployment: Mutex::default(),
            cameras: Mutex::default(),
            routing: Mutex::default(),
            last_tick: Mutex::new(Instant::now()),
            stop: Stop::default(),
        });
        let watched = shared.clone();
        super::spawn("supervisor", move || {
            for tick in (0..).take_while(|_| !watched.stop.wait(TICK)) {
                watched.tick(tick % TICKS_PER_ROUTING == 0);
            }
        })?;
        Ok(Self { shared })
    }

    /// Loads the models, then starts, stops or adjusts only the cameras that differ. After an error nothing has changed.
    pub fn apply(&self, config: &Config) -> anyhow::Result<()> {
        self.apply_with(config, || Ok(()))
    }

    /// As [`Self::apply`], calling `before_commit` once the models are loaded and before anything changes.
    pub(crate) fn apply_with(
        &self,
        config: &Config,
        before_commit: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let _changing = self.shared.changing.lock();
        let stages = stages(config, self.shared.deployment().tiers.is_empty());
        let Some((full, early)) = stages.split_last() else { return Ok(()) };
        let mut before_commit = Some(before_commit);
        for (stage, is_last) in early.iter().map(|stage| (stage, false)).chain([(full, true)]) {
            let old = self.shared.deployment();
            let new = match old.changed_to(stage) {
                Ok(new) => Arc::new(new),
                Err(error) if is_last => return Err(error),
                Err(_) => continue,
            };
            if let Some(before_commit) = before_commit.take() {
                before_commit().inspect_err(|_| new.close_all_but(&old))?;
                self.resume_saved();
            }
            self.switch_to(stage, new)?;
        }
        Ok(())
    }

    /// Raises the next track id and the lines' totals to what the output has saved.
    pub(crate) fn resume_saved(&self) {
        self.shared.last_track.fetch_max(self.shared.output.highest_track(), std::sync::atomic::Ordering::Relaxed);
        for camera in self.shared.cameras() {
            camera.resume_saved();
        }
    }

    fn switch_to(&self, config: &Config, new: Arc<Deployment>) -> anyhow::Result<()> {
        let shared = &self.shared;
        let old = shared.deployment();
        let must_stop = |name: &Name, now: &CameraConfig| {
            config.cameras.get(name).is_none_or(|next| (next.ingest(), next.enabled) != (now.ingest(), now.enabled))
        };
        let stopped = shared.stop_cameras(must_stop, ("reload", EndReason::Reload));
        let mut routing = shared.routing.lock();
        let mut cameras = shared.cameras.lock();
        if shared.stop.is_raised() {
            new.close_all_but(&old);
            return Ok(());
        }
        for (name, gone) in cameras.extract_if(.., |name, _| !config.cameras.contains_key(name)) {
            old.tiers.iter().for_each(|tier| tier.forget(gone.camera.id));
            shared.output.camera_removed(&name);
        }
        let mut starting = stopped;
        for (name, settings) in &config.cameras {
            let running = cameras.entry(name.clone()).or_insert_with(|| {
                shared.output.camera_added(name);
                starting.push(name.clone());
                let (output, last_track) = (shared.output.clone(), shared.last_track.clone());
                Running {
                    camera: Camera::new(name.clone(), settings, Admission::Live, output, last_track),
                    reader: None,
                }
            });
            running.camera.reconfigure(settings);
            running.camera.set_shadow(new.shadow(settings));
        }
        routing.update(
            &new,
            &cameras.values().map(|running| running.camera.clone()).collect::<Vec<_>>(),
            Instant::now(),
        );
        let cores = crate::resources::allowed_cores();
        let pause = (START_COST / cores as u32).min(LONGEST_START / starting.len().max(1) as u32);
        for (name, turn) in starting.iter().zip(0..) {
            let switched_on = !shared.output.is_switched_off(name);
            cameras.get_mut(name).into_iter().for_each(|running| running.start(switched_on, pause * turn));
        }
        old.close_all_but(&new);
        *shared.deployment.lock() = new;
        Ok(())
    }

    /// Starts one camera, or stops it and ends its tracks. One that its config disables stays off.
    pub fn set_enabled(&self, camera: &str, enabled: bool) {
        let shared = &self.shared;
        let _changing = shared.changing.lock();
        if !enabled {
            shared.stop_cameras(|name, _| **name == *camera, DISABLED);
        } else if let Some(running) = shared.cameras.lock().get_mut(camera)
            && running.reader.is_none()
            && !shared.stop.is_raised()
        {
            running.start(true, Duration::ZERO);
        }
    }

    /// Whether every source was a file, and has ended.
    pub fn is_finished(&self) -> bool {
        let cameras = self.shared.cameras.lock();
        let ended = |running: &Running| running.reader.as_ref().is_some_and(|(_, thread)| thread.is_finished());
        !cameras.is_empty() && cameras.values().all(ended)
    }

    /// Why the process should be restarted, if so. A dead camera is no reason.
    pub fn stuck(&self) -> Option<String> {
        let now = Instant::now();
        if now.saturating_duration_since(*self.shared.last_tick.lock()) > Duration::from_secs(30)
            && !self.shared.stop.is_raised()
        {
            return Some("the supervisor has stopped".into());
        }
        let troubles: Option<Vec<_>> = self
            .shared
            .deployment()
            .tiers
            .iter()
            .map(|tier| Some(format!("tier {}: {}", tier.name, tier.trouble()?)))
            .collect();
        troubles.filter(|troubles| !troubles.is_empty()).map(|troubles| troubles.join("; "))
    }

    pub fn is_ready(&self) -> bool {
        // A shard with no cameras has tiers, but no detector to wait for.
        !self.shared.deployment().tiers.is_empty() && self.stuck().is_none()
    }

    /// A recent canvas of this tier, from the second call on. `None` if there is no such tier.
    pub(crate) fn canvas(&self, tier: &str) -> Option<Option<Arc<crate::draw::Sheet>>> {
        self.shared.deployment().tiers.iter().find(|known| known.name == tier).map(|tier| tier.tap.ask())
    }

    pub fn status(&self) -> Status {
        let (deployment, routing) = (self.shared.deployment(), self.shared.routing.lock());
        let tiers = deployment.tiers.iter().map(|tier| TierStatus {
            name: tier.name.clone(),
            workers: tier.workers,
            trouble: tier.trouble(),
            load: routing.load(&tier.name),
            detectors: deployment.detectors_on(tier).iter().map(|detector| detector.info().clone()).collect(),
            counts: tier.counts(),
        });
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION"),
            tiers: tiers.collect(),
            moves: routing.moves(),
            ..Status::default()
        };
        drop(routing);
        (status.ready, status.healthy) = (self.is_ready(), self.stuck().is_none());
        status.cameras = self.shared.cameras().iter().map(|camera| (camera.name.clone(), camera.status())).collect();
        status.degraded = status.shortfalls();
        status
    }

    /// Stops the cameras and reports their last frames, within two seconds whatever they do.
    pub fn shutdown(&self) {
        self.shared.stop.raise();
        self.shared.stop_cameras(|_, _| true, ("shutdown", EndReason::Shutdown));
        self.shared.deployment().close_all_but(&Deployment::default());
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl Shared {
    fn deployment(&self) -> Arc<Deployment> {
        self.deployment.lock().clone()
    }

    fn cameras(&self) -> Vec<Arc<Camera>> {
        self.cameras.lock().values().map(|running| running.camera.clone()).collect()
    }

    /// Stops the chosen cameras side by side, and returns their names.
    fn stop_cameras(
        &self,
        chosen: impl Fn(&Name, &CameraConfig) -> bool,
        (reason, tracks): (&str, EndReason),
    ) -> Vec<Name> {
        let stopping: Vec<_> = (self.cameras.lock().iter_mut())
            .filter(|(name, running)| chosen(name, &running.camera.config()))
            .map(|(_, running)| (running.camera.clone(), running.reader.take()))
            .collect();
        let readers = || stopping.iter().filter_map(|(_, reader)| reader.as_ref());
        readers().for_each(|(stop, _)| stop.raise());
        let deadline = Instant::now() + STOP_LIMIT;
        while readers().any(|(_, thread)| !thread.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        for (camera, _) in &stopping {
            camera.stopped(reason, tracks);
            camera.settle(deadline + Duration::from_millis(500));
        }
        stopping.iter().map(|(camera, _)| camera.name.clone()).collect()
    }

    fn tick(&self, route: bool) {
        let now = Instant::now();
        let deployment = self.deployment();
        for tier in &deployment.tiers {
            tier.expire(now);
            tier.watch(|| deployment.detectors_on(tier), deployment.tiers.len() > 1, now);
        }
        if route {
            let mut routing = self.routing.lock();
            // Read again: a reload may have finished while this waited.
            routing.update(&self.deployment(), &self.cameras(), now);
        }
        *self.last_tick.lock() = now;
    }
}
