//! Hosted brokers' limits, and sinks that cannot take a picture.

use std::time::{Duration, Instant};

use super::{ANYONE, camera};
use crate::events::still_scene;
use crate::support::broker::{Broker, BrokerOptions};
use crate::support::eventually;
use crate::support::process::Node;
use crate::support::receiver::{Receiver, Reply, SECRET};

#[test]
fn a_broker_that_refuses_retained_messages_is_named_and_then_served_at_its_rate() {
    let broker = Broker::start_with(&BrokerOptions { config: "retain_available false", ..BrokerOptions::default() });
    let (folder, subscriber) = (tempfile::tempdir().unwrap(), broker.subscribe("#"));
    let rest = camera("yard", still_scene(folder.path(), 60, 10, "null")) + "gate = 'off'\n" + ANYONE;
    let node = Node::start(&format!("{rest}[mqtt]\nurl = '{}'\n", broker.url()));
    eventually("the cause", || node.status()["sinks"][0]["last_error"].to_string().contains("set `retain = false`"));

    let (before, began) = (subscriber.messages().len(), Instant::now());
    node.rewrite(&format!("{rest}[mqtt]\nurl = '{}'\nretain = false\nmax_rate = 5\n", broker.url()));
    eventually("the alerts", || subscriber.json("watchpost/yard/alerts").len() == 3);
    eventually("detections", || subscriber.on("watchpost/yard/detections").len() > 3);
    let allowed = (began.elapsed() + Duration::from_secs(1)).as_secs_f64() * 5.0;
    assert!(((subscriber.messages().len() - before) as f64) < allowed);
    subscriber.wait_for_text("watchpost/yard/status", "online");
}

#[test]
fn an_alert_goes_without_a_picture_that_is_too_large_and_says_so() {
    let broker = Broker::start_with(&BrokerOptions { config: "max_packet_size 20000", ..BrokerOptions::default() });
    let (folder, subscriber, receiver) = (tempfile::tempdir().unwrap(), broker.subscribe("#"), Receiver::start());
    receiver.answer_with(|alert| Reply::Status(if alert["picture_base64"].is_null() { 200 } else { 413 }));
    let hook = format!(
        "[[webhooks]]\nurl = '{}'\nsecret = '{SECRET}'\nsend = ['alerts']\npicture = 'base64'\n",
        receiver.url()
    );
    let yard = camera("yard", still_scene(folder.path(), 60, 2, "null"));
    let _node = Node::start(&format!("[mqtt]\nurl = '{}'\n{hook}{yard}{ANYONE}", broker.url()));
    let alerts = || [subscriber.json("watchpost/yard/alerts"), receiver.accepted()];
    eventually("the alerts", || alerts().iter().all(|alerts| alerts.len() >= 3));
    assert!(alerts().concat().iter().all(|alert| alert["picture_error"].is_string() && alert["picture"].is_string()));
}

#[test]
fn a_full_outbox_gives_up_pictures_before_any_alert() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::start());
    receiver.answer(Reply::Status(503));
    let hook = format!(
        "[[webhooks]]\nurl = '{}'\nsecret = '{SECRET}'\nsend = ['alerts']\npicture = 'base64'\n",
        receiver.url()
    );
    let yard = camera("yard", still_scene(folder.path(), 60, 2, "null"));
    let mut node = Node::start(&format!("[outbox]\nmax_megabytes = 0.15\n{hook}{yard}{ANYONE}"));
    eventually("the warning", || {
        node.log().contains("lose their pictures") && node.list("/api/events?type=alert").len() == 3
    });
    let raised = node.list("/api/events?type=alert");
    node.stop();
    receiver.answer(Reply::Status(200));
    node.restart();
    eventually("the alerts", || receiver.accepted().len() >= 3);
    let posted = receiver.accepted();
    assert!(raised.iter().rev().zip(&posted).all(|(raised, posted)| raised["id"] == posted["id"]));
    assert!(posted[0]["picture_error"] == "the outbox was full" && posted[0]["picture_base64"].is_null());
}
