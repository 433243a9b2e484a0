//! A state folder that the release left at `kill -9` opens whole.

use std::collections::BTreeSet;
use std::path::Path;

use rusqlite::Connection;
use serde_json::Value;

use super::{fixture, fixture_text};
use crate::events::first_seconds;
use crate::support::broker::Broker;
use crate::support::eventually;
use crate::support::process::Node;
use crate::support::receiver::{Receiver, SECRET};

const DIRECTIONS: [&str; 2] = ["forward", "backward"];
const OPEN_TRACKS: [u64; 6] = [16, 18, 19, 20, 21, 22];
const HIGHEST_TRACK: u64 = 22;

/// Makes the folder, and returns the events that wait for the broker and for the webhook.
fn rebuild(folder: &Path) -> [Vec<Value>; 2] {
    std::fs::create_dir(folder).unwrap();
    std::fs::copy(fixture("state/state.json"), folder.join("state.json")).unwrap();
    let outbox = Connection::open(folder.join("outbox.db")).unwrap();
    outbox.execute_batch(&fixture_text("state/outbox.sql")).unwrap();
    let waiting = "SELECT json FROM events, cursors WHERE sink LIKE ? AND seq > done ORDER BY seq";
    let mut waiting = outbox.prepare(waiting).unwrap();
    ["mqtt", "webhook %"].map(|sink| {
        let rows = waiting.query_map([sink], |row| row.get::<_, String>(0)).unwrap();
        rows.map(|json| serde_json::from_str(&json.unwrap()).unwrap()).collect()
    })
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

fn tracks(events: &[Value], kind: &str) -> Vec<u64> {
    let mut tracks: Vec<_> = of_type(events, kind).map(|event| event["track"].as_u64().unwrap()).collect();
    tracks.sort_unstable();
    tracks
}

fn counts(events: &[Value], direction: &str) -> Vec<u64> {
    let crossings = of_type(events, "line.cross").filter(|event| event["direction"] == direction);
    crossings.map(|event| event["count"].as_u64().unwrap()).collect()
}

/// Delivery is at least once, and a repeat has the same `id`.
fn without_repeats(mut events: Vec<Value>) -> Vec<Value> {
    let mut seen = BTreeSet::new();
    events.retain(|event| seen.insert(event["id"].to_string()));
    events
}

fn assert_tracks_go_on(later: &[Value]) {
    let started = tracks(later, "object.start");
    assert!(!started.is_empty() && started.iter().all(|track| *track > HIGHEST_TRACK), "{started:?}");
    assert_eq!(tracks(later, "object.end"), [&OPEN_TRACKS[..], &started].concat(), "one end for each track");
    let abandoned: Vec<_> = later.iter().filter(|event| OPEN_TRACKS.iter().any(|id| event["track"] == *id)).collect();
    let (ends, exits): (Vec<&Value>, Vec<_>) = abandoned.iter().partition(|event| event["type"] == "object.end");
    assert!(ends.iter().all(|end| end["reason"] == "shutdown"), "{ends:?}");
    assert!(exits.len() == 1 && exits[0]["type"] == "zone.exit" && exits[0]["track"] == 22, "{exits:?}");
}

fn assert_totals_go_on(backlog: &[Value], later: &[Value]) {
    let state: Value = serde_json::from_str(&fixture_text("state/state.json")).unwrap();
    for direction in DIRECTIONS {
        let saved = state["cameras"]["door"]["lines"]["middle"][direction].as_u64().unwrap();
        let highest_sent = counts(backlog, direction).into_iter().max().unwrap();
        assert!(highest_sent > saved, "the fixture has crossings that state.json missed");
        assert_eq!(counts(later, direction)[0], highest_sent + 1, "{direction}");
    }
}

#[test]
fn a_state_folder_left_by_a_crash_opens_whole() {
    let (folder, broker, receiver) = (tempfile::tempdir().unwrap(), Broker::start(), Receiver::start());
    let (clip, subscriber) = (first_seconds(folder.path(), 12), broker.subscribe("watchpost/#"));
    let config = format!(
        "[mqtt]\nurl = '{}'\nhome_assistant = true\n\
         [[webhooks]]\nname = 'alarm'\nurl = '{}'\nsecret = '{SECRET}'\n\
         [defaults]\nloop = true\ndeadline = '1m'\n[cameras.yard]\nurl = '{clip}'\n[cameras.door]\nurl = '{clip}'\n\
         lines.middle.points = [[0.5, 0], [0.5, 1]]\nzones.left.points = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]\n",
        broker.url(),
        receiver.url(),
        clip = clip.display()
    );
    let mut backlogs = Default::default();
    let mut node = Node::start_on_state(&config, |state_dir| backlogs = rebuild(state_dir));
    assert_eq!(backlogs.each_ref().map(Vec::len), [8, 12]);
    let received = || [subscriber.json("watchpost/door/events"), receiver.accepted()].map(without_repeats);

    eventually("a new crossing in each direction", || {
        let [_, posted] = received();
        let later = posted.get(backlogs[1].len()..).unwrap_or_default();
        DIRECTIONS.iter().all(|direction| !counts(later, direction).is_empty())
    });
    subscriber.wait_for_text("watchpost/yard/enabled", "OFF");
    let status = node.status();
    assert!(status["cameras"]["yard"]["state"] == "offline" && status["cameras"]["yard"]["examined"] == 0, "{status}");
    assert!(status["outbox"]["degraded"].is_null() && status["outbox"]["evicted"] == 0, "{status}");

    // A second start shows that nothing ends twice, and sends whatever the stop had no time for.
    node.stop();
    node.rewrite(&(config + "enabled = false"));
    node.restart();
    eventually("the outbox to empty", || node.status()["outbox"]["events"] == 0);
    broker.publish("watchpost/marker", "last", false);
    subscriber.wait_for_text("watchpost/marker", "last");
    for (events, backlog) in received().iter().zip(&backlogs) {
        let (first, later) = events.split_at(backlog.len());
        assert_eq!(first, backlog, "the backlog comes first, unchanged and in order");
        assert_tracks_go_on(later);
        assert_totals_go_on(&backlogs[1], later);
    }
}
