//! A network sink: planned from the settings, then run as one task.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::Context;
use crossbeam_channel::Sender;
use sha2::{Digest, Sha256};
use tokio::{runtime::Handle, sync::Notify, task::JoinHandle};

use super::detection_queue::{DetectionQueue, QueuedMessage};
use super::health::Health;
use super::link::Link;
use super::mqtt::{self, Mqtt, Retained};
use super::outbox::{Outbox, Reader};
use super::tls::Tls;
use super::webhook::Webhook;
use super::{MqttSettings, Settings, SinkKind, SinkStatus, Stream, Switch, WebhookSettings};
use crate::types::{Event, Name};

/// Everything that a sink restarts for when it changes.
#[derive(PartialEq)]
struct Identity {
    reader: Reader,
    target: Target,
    tls: Tls,
}

#[derive(PartialEq)]
enum Target {
    Mqtt { settings: MqttSettings, node: String },
    Webhook(WebhookSettings),
}

enum Client {
    Mqtt(Box<Mqtt>),
    Webhook(Box<Webhook>),
}

/// A sink that is sure to start.
pub struct Plan {
    identity: Identity,
    client: Client,
}

pub struct Sink {
    identity: Identity,
    link: Arc<Link>,
    outbox: Arc<Outbox>,
    task: JoinHandle<()>,
}

impl Identity {
    fn sends(&self, stream: Stream) -> bool {
        match &self.target {
            Target::Mqtt { settings, .. } => settings.send.contains(&stream),
            Target::Webhook(settings) => settings.send.contains(&stream),
        }
    }
}

impl Plan {
    pub fn all(settings: &Settings) -> anyhow::Result<Vec<Self>> {
        refuse(settings.outbox.problems()).context("outbox")?;
        Self::each(settings).into_iter().map(|(name, plan)| plan.context(name)).collect()
    }

    /// Every sink by name, with its plan or the reason that it has none.
    pub fn each(settings: &Settings) -> Vec<(String, anyhow::Result<Self>)> {
        let mqtt = settings.mqtt.iter().map(|mqtt| ("mqtt".into(), Self::mqtt(mqtt, &settings.node)));
        let webhooks = settings.webhooks.iter().zip(webhook_readers(&settings.webhooks));
        mqtt.chain(webhooks.map(|(webhook, reader)| (reader.name.clone(), Self::webhook(webhook, reader)))).collect()
    }

    /// Reaches the sink once, and hands it `event` if there is one. Says what happened.
    pub async fn try_once(self, event: Option<&Event>) -> anyhow::Result<String> {
        let tls = &self.identity.tls;
        match &self.identity.target {
            Target::Mqtt { settings, .. } => mqtt::check(settings, tls, event).await,
            Target::Webhook(settings) => Webhook::new(settings, tls)?.check(event).await,
        }
    }

    fn mqtt(settings: &MqttSettings, node: &str) -> anyhow::Result<Self> {
        refuse(settings.problems())?;
        let (cert, key) = (settings.cert_file.as_deref(), settings.key_file.as_deref());
        let tls = Tls::read(settings.ca_file.as_deref(), cert, key, settings.insecure_skip_verify)?;
        let client = Client::Mqtt(Box::new(Mqtt::new(settings, node, &tls)?));
        let reader = Reader { key: "mqtt".into(), name: "mqtt".into() };
        let target = Target::Mqtt { settings: settings.clone(), node: node.into() };
        Ok(Self { identity: Identity { reader, target, tls }, client })
    }

    fn webhook(settings: &WebhookSettings, reader: Reader) -> anyhow::Result<Self> {
        refuse(settings.problems())?;
        let tls = Tls::read(settings.ca_file.as_deref(), None, None, settings.insecure_skip_verify)?;
        let client = Client::Webhook(Box::new(Webhook::new(settings, &tls)?));
        Ok(Self { identity: Identity { reader, target: Target::Webhook(settings.clone()), tls }, client })
    }

    pub fn sends(&self, stream: Stream) -> bool {
        self.identity.sends(stream)
    }

    pub fn reader(&self) -> Reader {
        self.identity.reader.clone()
    }

    pub fn start(
        self,
        outbox: &Arc<Outbox>,
        retained: &Arc<Retained>,
        switches: &Sender<Switch>,
        runtime: &Handle,
    ) -> Sink {
        let Self { identity, client } = self;
        if identity.tls.skips_verify() {
            tracing::warn!("{}: certificates are not checked; prefer `ca_file`", identity.reader.name);
        }
        let kind = if matches!(client, Client::Mqtt(_)) { SinkKind::Mqtt } else { SinkKind::Webhook };
        let health = Arc::new(Health::new(&identity.reader.name, kind));
        let link = Arc::new(Link {
            detections: DetectionQueue::new(health.clone()),
            health,
            posting: false.into(),
            stop: Notify::new(),
        });
        let feed = outbox.feed(&identity.reader.key);
        let task = match client {
            Client::Mqtt(mqtt) => runtime.spawn(mqtt.run(link.clone(), feed, retained.clone(), switches.clone())),
            Client::Webhook(webhook) => runtime.spawn(webhook.run(link.clone(), feed)),
        };
        Sink { identity, link, outbox: outbox.clone(), task }
    }
}

impl Sink {
    pub fn is(&self, plan: &Plan) -> bool {
        self.identity == plan.identity
    }

    pub fn offer(&self, camera: &Name, json: &Arc<str>) {
        if self.identity.sends(Stream::Detections) {
            self.link.detections.push(QueuedMessage {
                camera: camera.clone(),
                json: json.clone(),
                queued: Instant::now(),
            });
        }
    }

    pub fn status(&self) -> SinkStatus {
        self.link.detections.drop_stale();
        let (backlog, evicted) = self.outbox.backlog_and_evicted(&self.identity.reader.key);
        let status = self.link.health.status();
        SinkStatus { backlog, dropped: status.dropped + evicted, ..status }
    }

    /// Makes a waiting sink try now. The result tells when it has sent everything, or has failed again.
    pub fn drain(&self) -> impl Fn() -> bool {
        let failures = self.link.health.failures();
        self.link.health.hurry();
        let is_idle =
            || self.status().backlog == 0 && self.link.detections.is_empty() && !self.link.posting.load(SeqCst);
        move || self.link.health.failures() > failures || is_idle()
    }

    pub fn ask_to_stop(&self) {
        self.link.stop.notify_one();
    }

    pub fn has_stopped(&self) -> bool {
        self.task.is_finished()
    }

    pub fn abort(&self) {
        self.task.abort();
        self.link.health.closed();
    }
}

fn refuse(problems: Vec<(&str, String)>) -> anyhow::Result<()> {
    let lines: Vec<_> = problems.iter().map(|(key, text)| format!("`{key}`: {text}")).collect();
    anyhow::ensure!(lines.is_empty(), "{}", lines.join("; "));
    Ok(())
}

/// A unique name and outbox key for each webhook. Neither shows the path or the query, where services put tokens.
fn webhook_readers(webhooks: &[WebhookSettings]) -> Vec<Reader> {
    let address = |webhook: &WebhookSettings| {
        let url = webhook.url.expose();
        webhook.name.clone().unwrap_or_else(|| format!("{}{}", url.origin().ascii_serialization(), url.path()))
    };
    let mut readers: Vec<Reader> = Vec::new();
    for webhook in webhooks {
        let url = webhook.url.expose();
        let mut identity = address(webhook);
        // The query counts only where nothing else tells two apart, so that a new token keeps the key.
        if webhooks.iter().filter(|other| address(other) == identity).count() > 1 {
            identity += webhook.url.without_credentials().as_str();
        }
        let hash = hex::encode(&Sha256::digest(identity)[..6]);
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        let name = format!("webhook {}", webhook.name.as_deref().unwrap_or(host).trim());
        let key = unused(format!("webhook {hash}"), |key| readers.iter().any(|reader| reader.key == key));
        let name = unused(name, |name| readers.iter().any(|reader| reader.name == name));
        readers.push(Reader { key, name });
    }
    readers
}

fn unused(base: String, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (base.clone(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{base} ({number})");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readers(urls: &[&str]) -> Vec<Reader> {
        webhook_readers(&urls.iter().map(|url| WebhookSettings::new(url.parse().unwrap())).collect::<Vec<_>>())
    }

    #[test]
    fn a_key_survives_new_credentials_and_a_new_order() {
        let before =
            readers(&["https://me:a@h.example/x?token=1", "https://h.example/y?to=1", "https://h.example/y?to=2"]);
        let after =
            readers(&["https://h.example/y?to=2", "https://h.example/y?to=1", "https://me:b@h.example/x?token=2"]);
        assert!(before.iter().map(|reader| &reader.key).eq(after.iter().rev().map(|reader| &reader.key)));
        let names: Vec<_> = before.iter().map(|reader| &reader.name).collect();
        assert_eq!(names, ["webhook h.example", "webhook h.example (2)", "webhook h.example (3)"]);
    }
}
