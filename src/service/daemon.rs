//! The pipeline joined to its sinks.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::announcer::Announcer;
use super::monitor::Monitor;
use super::snapshots::Snapshots;
use crate::config::{Config, ConfigFile};
use crate::deliver::{Delivery, Stream, Switch};
use crate::engine::{FrameReport, Output, Pipeline, Reloads, Status};
use crate::types::{Counts, Event, EventKind};

const TICK: Duration = Duration::from_millis(500);
/// Lines' totals are saved this seldom, to spare SD cards.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

struct ServiceOutput {
    delivery: Arc<Delivery>,
    announcer: Announcer,
    snapshots: Snapshots,
    monitor: Monitor,
}

impl Output for ServiceOutput {
    fn frame(&self, report: &FrameReport) {
        if report.newsworthy {
            self.delivery.detections(report.message);
        }
        self.snapshots.offer(report);
        self.monitor.frame(report);
    }

    fn event(&self, event: &Event) {
        self.delivery.event(event);
        self.monitor.event(event);
        if let (EventKind::ObjectEnd { .. }, Some(subject)) = (&event.kind, &event.subject) {
            self.snapshots.track_ended(&event.camera, subject.track);
        }
    }

    fn counts(&self, camera: &str, counts: &Counts) {
        self.announcer.counts(camera, counts);
    }

    fn saved_counts(&self, camera: &str) -> Counts {
        self.announcer.saved_counts(camera)
    }

    fn is_switched_off(&self, camera: &str) -> bool {
        self.announcer.is_switched_off(camera)
    }

    fn highest_track(&self) -> u64 {
        self.delivery.highest_track()
    }

    fn camera_added(&self, camera: &str) {
        self.delivery.camera_status(camera, false);
    }

    fn camera_online(&self, camera: &str, online: bool) {
        self.delivery.camera_status(camera, online);
        if !online {
            self.monitor.forget(camera);
        }
    }

    fn camera_removed(&self, camera: &str) {
        self.snapshots.forget(camera);
        self.monitor.forget(camera);
        self.delivery.forget_camera(camera);
    }
}

pub struct Service {
    pub pipeline: Pipeline,
    output: Arc<ServiceOutput>,
    config: Mutex<Arc<Config>>,
    /// Held while settings or switches change.
    changing: Mutex<()>,
    /// What goes to standard output when there is no sink.
    printed: &'static [Stream],
    started: Instant,
    config_file: Mutex<Option<ConfigFile>>,
    reloads: Mutex<Reloads>,
}

impl Service {
    /// Opens the outbox and the sinks. [`Self::apply`] then loads the models and starts the cameras.
    pub fn new(
        config: &Config,
        printed: &'static [Stream],
        runtime: tokio::runtime::Handle,
    ) -> anyhow::Result<Arc<Self>> {
        let delivery = Arc::new(Delivery::start(&config.delivery(printed), runtime)?);
        let (announcer, switches) = (Announcer::new(delivery.clone()), delivery.switches());
        announcer.open(config)?;
        // Before any camera is online, so that a crash is never taken for a clean stop.
        announcer.save();
        let output = Arc::new(ServiceOutput {
            snapshots: Snapshots::start(delivery.clone())?,
            monitor: Monitor::default(),
            announcer,
            delivery,
        });
        output.snapshots.configure(&config.snapshots);
        let service = Arc::new(Self {
            changing: Mutex::default(),
            pipeline: Pipeline::new(output.clone())?,
            output,
            config: Mutex::new(Arc::new(config.clone())),
            printed,
            started: Instant::now(),
            config_file: Mutex::default(),
            reloads: Mutex::default(),
        });
        let kept = Arc::downgrade(&service);
        crate::engine::spawn("state", move || keep_state(&kept, &switches))?;
        Ok(service)
    }

    pub(crate) fn snapshots(&self) -> &Snapshots {
        &self.output.snapshots
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.output.monitor
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// The file that the settings follow, if any.
    pub(crate) fn config_file(&self) -> Option<ConfigFile> {
        self.config_file.lock().clone()
    }

    pub(crate) fn set_config_file(&self, file: Option<ConfigFile>) {
        *self.config_file.lock() = file;
    }

    /// Records for the status how a reload ended.
    pub(crate) fn note_reload(&self, error: Option<String>) {
        let mut reloads = self.reloads.lock();
        *reloads = Reloads { count: reloads.count + 1, error };
    }

    /// After an error the old settings are still running.
    pub fn apply(&self, config: &Config) -> anyhow::Result<()> {
        let _changing = self.changing.lock();
        let ServiceOutput { delivery, announcer, snapshots, .. } = &*self.output;
        delivery.reconfigure(&config.delivery(self.printed))?;
        if let Err(error) = announcer.open(config).and_then(|()| self.pipeline.apply(config)) {
            delivery.reconfigure(&self.config().delivery(self.printed))?;
            announcer.open(&self.config())?;
            return Err(error);
        }
        let config = Arc::new(config.clone());
        snapshots.configure(&config.snapshots);
        config.cameras.iter().filter(|(_, camera)| !camera.snapshots).for_each(|(name, _)| snapshots.forget(name));
        announcer.announce(&config);
        announcer.save();
        *self.config.lock() = config;
        Ok(())
    }

    /// Switches cameras on or off, for this run and the next. Other nodes' cameras are passed over.
    pub fn switch(&self, switches: impl IntoIterator<Item = Switch>) {
        let _changing = self.changing.lock();
        let (config, announcer) = (self.config(), &self.output.announcer);
        let last: BTreeMap<_, _> = switches.into_iter().map(|switch| (switch.camera, switch.on)).collect();
        let mut changes = Vec::new();
        for (name, on) in &last {
            match config.cameras.get(name.as_str()) {
                Some(camera) if *on && !camera.enabled => {
                    tracing::warn!("camera {name} stays off: its config says `enabled = false`");
                }
                Some(camera) if camera.enabled && *on == announcer.is_switched_off(name) => {
                    announcer.switch(name, *on);
                    changes.push((name, camera, *on));
                }
                _ => {}
            }
        }
        if !changes.is_empty() {
            // Before the state is announced, so that no crash undoes what a subscriber has seen.
            announcer.save();
        }
        for (name, camera, on) in changes {
            tracing::info!("camera {name}: switched {}", if on { "on" } else { "off" });
            self.pipeline.set_enabled(name, on);
            announcer.announce_switch(name, camera);
        }
    }

    pub fn status(&self) -> Status {
        let mut status = self.pipeline.status();
        (status.node, status.shard) = (self.config().node_name(), self.config().shard);
        status.uptime_seconds = self.started.elapsed().as_secs();
        status.delivery = self.output.delivery.status();
        status.degraded.extend(status.delivery.outbox.degraded.clone());
        status.degraded.extend(self.output.announcer.trouble());
        status.reloads = self.reloads.lock().clone();
        status.degraded.extend(
            status
                .reloads
                .error
                .as_ref()
                .map(|error| format!("the old settings still run, because the reload failed: {error}")),
        );
        status
    }

    /// Takes at most about four seconds.
    pub fn shutdown(&self) {
        self.pipeline.shutdown();
        self.output.announcer.save();
        self.output.delivery.shutdown(Duration::from_secs(2));
        self.output.announcer.sign_off();
    }
}

/// Carries out commands and saves the state, for as long as the service lives.
fn keep_state(service: &Weak<Service>, switches: &crossbeam_channel::Receiver<Switch>) {
    let mut last_save = Instant::now();
    loop {
        let command = switches.recv_timeout(TICK);
        let Some(service) = service.upgrade() else { return };
        if let Ok(first) = command {
            service.switch(std::iter::once(first).chain(switches.try_iter()));
            // A flood of commands is taken in batches, and so is not a flood of writes.
            std::thread::sleep(TICK);
        }
        // Halfway through a reload, a new camera would look like a removed one.
        let removed = service.changing.try_lock().is_some_and(|_changing| service.output.announcer.finish_removals());
        if removed || last_save.elapsed() >= SAVE_INTERVAL {
            service.output.announcer.save();
            last_save = Instant::now();
        }
    }
}
