//! The MQTT sink: connecting, and reconnecting.

mod check;
mod connection;
mod retained;
mod session;
mod size_limit;
mod status_conflicts;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

pub use check::check;
pub use retained::{Key, OFFLINE, ONLINE, Retained};

use super::link::Link;
use super::outbox::Feed;
use super::tls::Tls;
use super::{MqttSettings, Switch, topic, topic_segment};
use crate::backoff::Backoff;
use crate::telemetry::Repeats;
use connection::Endpoint;
use session::{MqttSession, NodeTopics};
use size_limit::SizeLimit;
use status_conflicts::StatusConflicts;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A connection that lasted this long was sound, so the pauses start short again.
const SOUND: Duration = Duration::from_secs(5);

pub struct Mqtt {
    endpoint: Endpoint,
    topics: NodeTopics,
}

pub fn default_client_id(node: &str) -> String {
    format!("watchpost-{}", topic_segment(node))
}

impl Mqtt {
    pub fn new(settings: &MqttSettings, node: &str, tls: &Tls) -> anyhow::Result<Self> {
        let (prefix, node_topic) = (settings.prefix().to_owned(), topic::of_node(settings.prefix(), node));
        let client_id = settings.client_id.clone().unwrap_or_else(|| default_client_id(node));
        let endpoint = Endpoint::new(settings, client_id, tls)?.with_will(&node_topic, OFFLINE);
        let topics = NodeTopics { prefix, status: node_topic, home_assistant: settings.home_assistant };
        Ok(Self { endpoint, topics })
    }

    pub async fn run(self, link: Arc<Link>, mut feed: Feed, retained: Arc<Retained>, switches: Sender<Switch>) {
        let mut warnings = Repeats::default();
        let (mut backoff, mut size_limit) = (Backoff::up_to(LONGEST_PAUSE), SizeLimit::default());
        loop {
            let connected = tokio::select! {
                connected = self.endpoint.connect() => connected,
                () = link.stop.notified() => return,
            };
            match connected {
                Ok(connection) => {
                    let began = Instant::now();
                    let (feed, size_limit) = (&mut feed, &mut size_limit);
                    let session = MqttSession {
                        topics: &self.topics,
                        connection,
                        link: &link,
                        feed,
                        retained: &retained,
                        size_limit,
                        switches: &switches,
                        warnings: &mut warnings,
                        conflicts: StatusConflicts::default(),
                        owes_status: false,
                    };
                    let Err(error) = session.run().await else { return };
                    if began.elapsed() >= SOUND {
                        backoff.reset();
                        link.health.failed(format!("connection lost: {error}"));
                    } else {
                        let advice = "if this repeats, check that no other client has the same `client_id`";
                        link.health.failed(format!("connection lost at once: {error}; {advice}"));
                    }
                }
                Err(error) => link.health.failed(error),
            }
            tokio::select! {
                () = link.health.pause(backoff.pause()) => {}
                () = link.stop.notified() => return,
            }
        }
    }
}
