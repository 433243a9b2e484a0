//! Delivery: the outbox, MQTT, webhooks and standard output.
//!
//! Events go through the outbox, which each sink reads at its own pace. Detections go through a short queue
//! per sink. A caller only ever appends to a queue in memory.

mod detection_queue;
mod health;
mod home_assistant;
mod link;
mod mqtt;
mod outbox;
mod settings;
mod sink;
mod sink_check;
mod status;
mod stdout;
mod switch;
mod tls;
mod topic;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

pub use home_assistant::{CameraDevice, Platforms, device_id};
pub use mqtt::default_client_id;
pub use settings::{MqttSettings, OutboxSettings, Settings, Stream, WebhookSettings};
pub use sink_check::{SinkCheck, try_sinks};
pub use status::{DeliveryStatus, OutboxStatus, SinkKind, SinkStatus};
pub use switch::{Switch, on_or_off};
pub use topic::{CameraTopic, topic_segment};

use crate::types::{DetectionMessage, Event};
use mqtt::{Key, OFFLINE, ONLINE, Retained};
use outbox::Outbox;
use sink::{Plan, Sink};
use stdout::Stdout;

/// How long a sink gets to say goodbye.
const GOODBYE: Duration = Duration::from_secs(1);
/// How long the last commit may take, whatever the caller's limit: events matter more than a second.
const LAST_COMMIT: Duration = Duration::from_secs(2);
/// Commands that may wait while the engine is busy.
const WAITING_SWITCHES: usize = 4096;

/// Every sink of a node. Only `start`, `reconfigure` and `shutdown` block; call those outside the runtime.
pub struct Delivery {
    runtime: Handle,
    retained: Arc<Retained>,
    switches: (Sender<Switch>, Receiver<Switch>),
    /// Write-locked only to swap the pointer.
    routes: RwLock<Arc<Routes>>,
    /// Held while sinks start or stop. False after `shutdown`.
    running: Mutex<bool>,
}

#[derive(Default)]
struct Routes {
    outbox: Option<Arc<Outbox>>,
    sinks: Vec<Arc<Sink>>,
    stdout: Option<Arc<Stdout>>,
    stdout_streams: Vec<Stream>,
}

impl Routes {
    fn stdout_for(&self, stream: Stream) -> Option<&Stdout> {
        self.stdout.as_deref().filter(|_| self.stdout_streams.contains(&stream))
    }
}

impl Delivery {
    /// Starts the sinks without waiting for any to connect. With no MQTT and no webhook it touches no disk.
    pub fn start(settings: &Settings, runtime: Handle) -> anyhow::Result<Self> {
        let delivery = Self {
            runtime,
            retained: Arc::default(),
            switches: crossbeam_channel::bounded(WAITING_SWITCHES),
            routes: RwLock::default(),
            running: Mutex::new(true),
        };
        delivery.reconfigure(settings)?;
        Ok(delivery)
    }

    /// Restarts the sinks that changed. After an error the old settings are still running.
    pub fn reconfigure(&self, settings: &Settings) -> anyhow::Result<()> {
        let running = self.running.lock();
        anyhow::ensure!(*running, "delivery has shut down");
        let old = self.routes();

        let plans = Plan::all(settings)?;
        let readers: Vec<_> = plans.iter().filter(|plan| plan.sends(Stream::Events)).map(Plan::reader).collect();
        let stdout = match &old.stdout {
            None if !settings.stdout.is_empty() => Some(Arc::new(Stdout::start(std::io::stdout())?)),
            stdout => stdout.clone(),
        };
        let kept_outbox = old.outbox.clone().filter(|outbox| !plans.is_empty() && outbox.is_in(&settings.state_dir));
        let outbox = match &kept_outbox {
            None if !plans.is_empty() => {
                Some(Arc::new(Outbox::open(&settings.state_dir, &settings.outbox, readers.clone())?))
            }
            kept => kept.clone(),
        };

        // Nothing fails from here on.
        let (kept, gone): (Vec<_>, Vec<_>) =
            old.sinks.iter().cloned().partition(|sink| kept_outbox.is_some() && plans.iter().any(|plan| sink.is(plan)));
        stop(&gone, Instant::now() + GOODBYE);
        if let Some(outbox) = &kept_outbox {
            outbox.configure(&settings.outbox, readers);
        }
        let mut sinks = Vec::new();
        if let Some(outbox) = &outbox {
            for plan in plans {
                let unchanged = kept.iter().find(|sink| sink.is(&plan)).cloned();
                let start = || Arc::new(plan.start(outbox, &self.retained, &self.switches.0, &self.runtime));
                sinks.push(unchanged.unwrap_or_else(start));
            }
        }
        *self.routes.write() = Arc::new(Routes { outbox, sinks, stdout, stdout_streams: settings.stdout.clone() });
        if let (None, Some(outbox)) = (&kept_outbox, &old.outbox) {
            outbox.close(Instant::now() + LAST_COMMIT);
        }
        Ok(())
    }

    /// Sends `message` while it is fresh, or counts it as dropped.
    pub fn detections(&self, message: &DetectionMessage) {
        let routes = self.routes();
        let json: Arc<str> = to_json(message).into();
        for sink in &routes.sinks {
            sink.offer(&message.camera, &json);
        }
        if let Some(stdout) = routes.stdout_for(Stream::Detections) {
            stdout.print(&json);
        }
    }

    /// Queues `event` for the next commit, after which the sinks send it.
    pub fn event(&self, event: &Event) {
        // The guard keeps a reload from closing this outbox before the event is in it.
        let routes = self.routes.read();
        if let Some(outbox) = &routes.outbox {
            outbox.push(event.clone());
        }
        if let Some(stdout) = routes.stdout_for(Stream::Events) {
            stdout.print(&to_json(event));
        }
    }

    pub fn camera_status(&self, camera: &str, online: bool) {
        self.retain(camera, CameraTopic::Status, if online { ONLINE } else { OFFLINE }.into());
    }

    /// Keeps `payload` at `<prefix>/<camera>/<subtopic>`; an empty one removes it.
    pub fn retain(&self, camera: &str, subtopic: CameraTopic, payload: Vec<u8>) {
        self.retained.set(Key::Camera(camera.into(), subtopic), payload);
    }

    /// Keeps a [`CameraDevice`]'s discovery payload; an empty one removes the device.
    pub fn retain_device(&self, id: &str, payload: Vec<u8>) {
        self.retained.set(Key::Device(id.into()), payload);
    }

    /// Whether the broker has acknowledged every removal and every device.
    pub fn removals_arrived(&self) -> bool {
        self.retained.removals_arrived()
    }

    /// The commands that come from the broker.
    pub fn switches(&self) -> Receiver<Switch> {
        self.switches.1.clone()
    }

    /// Removes every retained topic of `camera`, those of an earlier run too.
    pub fn forget_camera(&self, camera: &str) {
        CameraTopic::ALL.into_iter().for_each(|subtopic| self.retain(camera, subtopic, Vec::new()));
    }

    /// Says once that `camera` is offline. If another node has it by now, that node corrects this.
    pub fn hand_over(&self, camera: &str) {
        self.retained.hand_over(Key::Camera(camera.into(), CameraTopic::Status), OFFLINE.into());
    }

    /// Whether the broker has been told that none of this node's cameras is online.
    pub fn is_signed_off(&self) -> bool {
        self.retained.is_signed_off()
    }

    /// The highest track id in any committed or recovered event, or 0. Count on from it, so that ids stay unique.
    pub fn highest_track(&self) -> u64 {
        self.routes().outbox.as_ref().map_or(0, |outbox| outbox.highest_track())
    }

    pub fn status(&self) -> DeliveryStatus {
        let routes = self.routes();
        let mut sinks: Vec<_> = routes.sinks.iter().map(|sink| sink.status()).collect();
        sinks.extend(routes.stdout.iter().filter(|_| !routes.stdout_streams.is_empty()).map(|stdout| stdout.status()));
        DeliveryStatus { sinks, outbox: routes.outbox.as_ref().map(|outbox| outbox.status()).unwrap_or_default() }
    }

    /// Commits every event, sends what it can within `limit`, and marks the cameras and the node offline.
    pub fn shutdown(&self, limit: Duration) {
        let mut running = self.running.lock();
        if !std::mem::take(&mut *running) {
            return;
        }
        let deadline = Instant::now() + limit.min(Duration::from_secs(86_400));
        let routes = self.routes();
        let drains: Vec<_> = routes.sinks.iter().map(|sink| sink.drain()).collect();
        wait_until(deadline - GOODBYE.min(limit / 2), || {
            routes.outbox.as_ref().is_none_or(|outbox| outbox.has_taken_all())
                && routes.stdout.as_ref().is_none_or(|stdout| stdout.is_idle())
                && drains.iter().all(|is_over| is_over())
        });
        stop(&routes.sinks, deadline);
        if let Some(outbox) = &routes.outbox {
            outbox.close(deadline.max(Instant::now() + LAST_COMMIT));
        }
    }

    fn routes(&self) -> Arc<Routes> {
        self.routes.read().clone()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.shutdown(Duration::ZERO);
    }
}

fn stop(sinks: &[Arc<Sink>], deadline: Instant) {
    sinks.iter().for_each(|sink| sink.ask_to_stop());
    wait_until(deadline, || sinks.iter().all(|sink| sink.has_stopped()));
    sinks.iter().for_each(|sink| sink.abort());
}

/// Polls, which is enough for the rare waits at a reload or at the end. Returns whether `condition` came true.
fn wait_until(deadline: Instant, mut condition: impl FnMut() -> bool) -> bool {
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

fn to_json(message: &impl serde::Serialize) -> String {
    serde_json::to_string(message).expect("messages hold only text, numbers and lists")
}
