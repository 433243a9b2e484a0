//! Keeps the saved state, and what the broker is told about each camera, in step with the config.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::saved::{Saved, StateFile};
use crate::config::{CameraConfig, Config};
use crate::deliver::{CameraDevice, CameraTopic, Delivery, device_id, on_or_off};
use crate::telemetry::Repeats;
use crate::types::{Counts, Name};

pub(super) struct Roster {
    delivery: Arc<Delivery>,
    /// Taken on the engine's threads, so never held across a write to disk.
    saved: Mutex<Saved>,
    /// `None` with no broker and no webhook.
    file: Mutex<Option<StateFile>>,
    trouble: Mutex<(Option<String>, Repeats)>,
    /// The config last announced, while the broker has yet to acknowledge what that removed.
    removing: Mutex<Option<Arc<Config>>>,
    /// An earlier run may have left cameras marked online.
    in_doubt: AtomicBool,
}

impl Roster {
    pub fn new(delivery: Arc<Delivery>) -> Self {
        let (saved, file, trouble, removing, in_doubt) = Default::default();
        Self { delivery, saved, file, trouble, removing, in_doubt }
    }

    /// Reads the state in `config`'s folder, if that is a new one. What this process already knows wins.
    pub fn open(&self, config: &Config) -> anyhow::Result<()> {
        let folder = (config.mqtt.is_some() || !config.webhooks.is_empty()).then(|| config.node.state_dir());
        let mut file = self.file.lock();
        if folder.as_ref() != file.as_ref().map(|file| &file.folder) {
            *file = folder.as_deref().map(StateFile::open).transpose()?;
            let mut found = file.as_ref().map(|file| file.written.clone()).unwrap_or_default();
            self.in_doubt.store(!std::mem::take(&mut found.signed_off), SeqCst);
            let mut saved = self.saved.lock();
            found.cameras.append(&mut saved.cameras);
            found.devices.append(&mut saved.devices);
            *saved = found;
        }
        Ok(())
    }

    pub fn is_switched_off(&self, camera: &str) -> bool {
        self.saved.lock().cameras.get(camera).is_some_and(|camera| camera.switched_off)
    }

    pub fn switch(&self, camera: &str, on: bool) {
        self.saved.lock().cameras.entry(camera.into()).or_default().switched_off = !on;
    }

    pub fn saved_counts(&self, camera: &str) -> Counts {
        let lines = self.saved.lock().cameras.get(camera).map(|camera| camera.lines.clone());
        Counts { lines: lines.unwrap_or_default(), ..Counts::default() }
    }

    pub fn counts(&self, camera: &str, counts: &Counts) {
        self.saved.lock().cameras.entry(camera.into()).or_default().lines.clone_from(&counts.lines);
        // A subscriber cannot know how a model spells its labels.
        let objects = counts.objects.iter().map(|(label, count)| (label.to_lowercase().into(), *count)).collect();
        let json = serde_json::to_vec(&Counts { objects, ..counts.clone() }).unwrap_or_default();
        self.delivery.retain(camera, CameraTopic::Counts, json);
        self.delivery.retain(camera, CameraTopic::Occupancy, on_or_off(counts.total > 0).into());
    }

    pub fn announce_switch(&self, camera: &str, config: &CameraConfig) {
        let on = config.enabled && !self.is_switched_off(camera);
        self.delivery.retain(camera, CameraTopic::Enabled, on_or_off(on).into());
    }

    /// Announces `config`'s cameras, and removes whatever an earlier config or run left on the broker.
    pub fn announce(&self, config: &Arc<Config>) {
        let mut removing = self.removing.lock();
        let devices = devices(config);
        let mut saved = self.saved.lock();
        for device in devices.values() {
            let told = saved.devices.entry(device.id.clone()).or_default();
            self.delivery.retain_device(&device.id, device.payload(told));
            told.extend(device.platforms());
        }
        // The topics of a camera that has moved to another shard are that node's now, and must not be cleared.
        let Saved { cameras, devices: told, .. } = &mut *saved;
        for name in cameras.keys().filter(|name| config.elsewhere.contains(*name)) {
            config.mqtt.iter().for_each(|mqtt| drop(told.remove(&device_id(mqtt.prefix(), name))));
            if self.in_doubt.load(SeqCst) {
                self.delivery.hand_over(name);
            }
        }
        for id in saved.devices.keys().filter(|id| !devices.contains_key(*id)) {
            self.delivery.retain_device(id, Vec::new());
        }
        let is_gone = |name: &&Name| !config.cameras.contains_key(*name) && !config.elsewhere.contains(*name);
        for name in saved.cameras.keys().filter(is_gone) {
            self.delivery.forget_camera(name);
        }
        drop(saved);
        for (name, camera) in &config.cameras {
            self.announce_switch(name, camera);
        }
        *removing = Some(config.clone());
    }

    /// Forgets what was removed once the broker has, so that a removal outlasts an outage and a restart.
    /// Returns whether that was now.
    pub fn finish_removals(&self) -> bool {
        let mut removing = self.removing.lock();
        let Some(config) = removing.take_if(|config| config.mqtt.is_none() || self.delivery.removals_arrived()) else {
            return false;
        };
        let mut saved = self.saved.lock();
        saved.cameras.retain(|name, _| config.cameras.contains_key(name));
        if config.mqtt.is_some() {
            self.in_doubt.store(false, SeqCst);
            saved.devices.clear();
            for (id, device) in devices(&config) {
                self.delivery.retain_device(&id, device.payload(&BTreeMap::new()));
                saved.devices.insert(id, device.platforms());
            }
        }
        true
    }

    /// Call it after the sinks have stopped.
    pub fn sign_off(&self) {
        if !self.in_doubt.load(SeqCst) && self.delivery.is_signed_off() {
            self.saved.lock().signed_off = true;
            self.save();
        }
    }

    pub fn save(&self) {
        let mut file = self.file.lock();
        let saved = self.saved.lock().clone();
        let error = file.as_mut().and_then(|file| file.write(saved).err()).map(|error| format!("{error:#}"));
        let (trouble, warnings) = &mut *self.trouble.lock();
        error.iter().for_each(|error| warnings.warn(error.clone()));
        *trouble = error;
    }

    /// Why the last save failed.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().0.clone()
    }
}

fn devices(config: &Config) -> BTreeMap<String, CameraDevice> {
    let Some(mqtt) = config.mqtt.as_ref().filter(|mqtt| mqtt.home_assistant) else { return BTreeMap::new() };
    let node = config.node_name();
    let describe = |(name, camera): (&Name, &CameraConfig)| {
        let mut device = CameraDevice::new(mqtt.prefix(), &node, name);
        if camera.snapshots {
            device.add_snapshot();
        }
        camera.labels.iter().flatten().for_each(|label| device.add_label(label));
        camera.zones.keys().for_each(|zone| device.add_zone(zone));
        camera.lines.keys().for_each(|line| device.add_line(line));
        (device.id.clone(), device)
    };
    config.cameras.iter().map(describe).collect()
}
