//! A wall clock that is wrong, at a start or later, loses nothing and leaves nothing stuck.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::events::first_seconds;
use crate::support::eventually;
use crate::support::process::Node;
use crate::support::receiver::{Receiver, Reply, SECRET};

/// From its next start on, the node's wall clock is off by what [`set_clock`] says. Its monotonic clock stays true.
pub fn give_own_clock(node: &mut Node) {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(std::fs::exists(&library).unwrap(), "{library} is missing; run scripts/test, which installs it");
    node.env = vec![
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", node.folder.path().join("clock").display().to_string()),
        ("FAKETIME_CACHE_DURATION", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
        ("NO_FAKE_STAT", "1".into()),
    ];
}

pub fn set_clock(node: &Node, offset: &str) {
    std::fs::write(node.folder.path().join("next-clock"), offset).unwrap();
    std::fs::rename(node.folder.path().join("next-clock"), node.folder.path().join("clock")).unwrap();
}

fn is_today(time: &Value) -> bool {
    let (time, now) = (humantime::parse_rfc3339(time.as_str().unwrap()).unwrap(), SystemTime::now());
    now - Duration::from_hours(24) < time && time < now + Duration::from_mins(1)
}

/// Waits until the history has a new crossing from a clock that is right, or from one that is wrong.
fn await_crossing(node: &Node, is_right: bool) {
    let crossings = || node.list("/api/events?type=line.cross&limit=1000");
    let known: Vec<_> = crossings().iter().map(|it| it["id"].clone()).collect();
    eventually("a crossing", || {
        crossings().iter().any(|it| !known.contains(&it["id"]) && is_today(&it["time"]) == is_right)
    });
}

fn ids(events: &[Value]) -> BTreeSet<String> {
    events.iter().map(|event| event["id"].to_string()).collect()
}

#[test]
fn a_year_ahead_at_a_start_or_a_year_behind_later_loses_nothing_and_leaves_nothing_in_the_future() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::start());
    receiver.answer(Reply::Status(503));
    let config = format!(
        "[node]\ntimezone = '{}'\n[history]\n[[webhooks]]\nurl = '{}'\nsecret = '{SECRET}'\n\
         [cameras.door]\nurl = '{}'\nloop = true\ndeadline = '1m'\n\
         lines.middle = {{ points = [[0.5, 0], [0.5, 1]], reset = 'daily' }}\n",
        crate::alerts::examples::zone_at(12),
        receiver.url(),
        first_seconds(folder.path(), 6).display()
    );
    let mut node = Node::start(&config);
    await_crossing(&node, true);
    node.stop();
    let before = node.ask("events --limit 1000").messages();

    give_own_clock(&mut node);
    set_clock(&node, "+365d");
    node.restart();
    await_crossing(&node, false);
    node.stop();
    assert!(ids(&node.ask("events --limit 1000").messages()).is_superset(&ids(&before)));

    set_clock(&node, "+0");
    node.restart();
    await_crossing(&node, true);
    set_clock(&node, "-365d");
    await_crossing(&node, false);
    set_clock(&node, "+0");
    await_crossing(&node, true);
    node.stop();

    node.rewrite(&(config + "enabled = false\n"));
    receiver.answer(Reply::Status(200));
    node.restart();
    eventually("the outbox to empty", || node.status()["outbox"]["events"] == 0);
    let (stored, status) = (node.list("/api/events?limit=1000"), node.status());
    assert_eq!(ids(&receiver.accepted()), ids(&stored));
    assert!(stored.iter().all(|event| is_today(&event["time"])), "{stored:#?}");
    assert!(stored.iter().any(|event| event["original_time"].is_string()));
    let crossings = stored.iter().filter(|event| event["type"] == "line.cross").count() as u64;
    let days = node.list("/api/counts?by=day");
    assert!(days.len() == 1 && days[0]["count"] == crossings, "{days:?}");
    let counts = &status["cameras"]["door"]["counts"];
    let total = ["forward", "backward"].iter().filter_map(|way| counts["lines"]["middle"][way].as_u64()).sum::<u64>();
    assert!(total == crossings && is_today(&counts["lines_since"]["middle"]), "{crossings} crossings, {counts}");
}
