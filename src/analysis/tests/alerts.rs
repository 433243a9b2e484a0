//! When alerts are raised, and what their pictures are made from.

use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::rig::{Rig, config, person};
use crate::analysis::Input;
use crate::config::CameraConfig;
use crate::types::{BBox, Utc};

const START: &str = "2026-03-28T23:59:50Z";

fn camera(alert: Value) -> CameraConfig {
    let line = json!({"points": [[0.5, 0], [0.5, 1]], "names": ["in", "out"], "reset": "daily"});
    let zone = json!({"points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]});
    let mut camera = config(json!({"zones": {"right": zone}, "lines": {"door": line}}));
    camera.alerts.insert("test".into(), serde_json::from_value(alert).unwrap());
    camera.timezone = TimeZone::get("Europe/London").unwrap();
    camera
}

fn time(text: &str) -> Utc {
    Utc(humantime::parse_rfc3339(text).unwrap())
}

fn rig(alert: Value) -> Rig {
    let mut rig = Rig::new(&camera(alert), true);
    rig.step(Input::RecordedAt(time(START)));
    rig
}

/// Every 10 s someone comes in on the left, is in the middle at 5 s, and goes out on the right.
fn passers(frame: usize) -> Vec<BBox> {
    vec![person((frame % 50) as f32 * 12.0 - 140.0)]
}

fn seconds(rig: &Rig) -> Vec<u64> {
    rig.alerts.iter().map(|(alert, _)| alert.stream_time.0.as_secs()).collect()
}

#[test]
fn each_condition_picks_its_own_moments() {
    let cases = [
        (json!({}), vec![2, 12, 22]),
        (json!({"zone": "right"}), vec![5, 15, 25]),
        (json!({"zone": "right", "for": "1.5s"}), vec![6, 16, 26]),
        (json!({"zone": "right", "for": "8s"}), vec![]),
        (json!({"line": "door", "direction": "IN", "cooldown": "15s"}), vec![5, 25]),
        (json!({"line": "door", "direction": "backward"}), vec![]),
        (json!({"labels": ["car"]}), vec![]),
        (json!({"hours": "22:00-00:00"}), vec![2]),
        (json!({"days": ["sun"]}), vec![12, 22]),
    ];
    for (alert, wanted) in cases {
        let mut rig = rig(alert.clone());
        rig.play(150, passers);
        assert_eq!(seconds(&rig), wanted, "{alert}");
        for (alert, view) in &rig.alerts {
            assert_eq!(
                (view.frame.stream_time, view.objects[0].track),
                (alert.stream_time, alert.subject.as_ref().map(|it| it.track))
            );
        }
    }
}

#[test]
fn a_queue_is_told_once_when_it_has_lasted_and_again_after_it_has_cleared() {
    let mut rig = rig(json!({"zone": "right", "more_than": 2, "for": "5s"}));
    let waiting = |count: usize| (0..count).map(|place| person(190.0 + 40.0 * place as f32)).collect::<Vec<_>>();
    rig.play(50, |_| waiting(2));
    rig.play(100, |_| waiting(3));
    assert_eq!((seconds(&rig), rig.alerts[0].1.objects.len()), (vec![15], 3));
    rig.play(250, |_| waiting(2));
    rig.play(50, |_| waiting(3));
    assert_eq!(rig.alerts.len(), 2);
}

#[test]
fn what_stood_there_from_the_start_is_no_news_and_a_reload_repeats_nothing() {
    let mut rig = rig(json!({}));
    rig.play(30, |_| vec![person(60.0)]);
    assert!(rig.alerts.is_empty());
    rig.play(10, |frame| vec![person(60.0 + 8.0 * frame as f32)]);
    rig.step(Input::Configure(&camera(json!({"labels": ["person"]}))));
    rig.play(10, |frame| vec![person(140.0 + 8.0 * frame as f32)]);
    assert_eq!(rig.alerts.len(), 1);
}

#[test]
fn a_cooldown_goes_on_from_an_earlier_run_unless_that_lies_in_the_future() {
    for (last, wanted) in
        [(time(START).0 - Duration::from_secs(40), vec![25]), (time("2030-01-01T00:00:00Z").0, vec![5])]
    {
        let mut rig = rig(json!({"line": "door", "cooldown": "1m"}));
        rig.step(Input::LastAlerts(&[("test".into(), Utc(last))].into()));
        rig.play(150, passers);
        assert_eq!(seconds(&rig), wanted);
    }
}

#[test]
fn a_lines_total_starts_again_at_midnight_and_its_crossings_are_named() {
    let mut rig = rig(json!({}));
    rig.play(150, passers);
    let crossings = rig.events_of("line.cross");
    let counts: Vec<_> = crossings.iter().map(|crossing| json!(crossing.kind)["count"].clone()).collect();
    assert_eq!(counts, [1, 1, 2]);
    assert_eq!(crossings[2].count_since, Some(time("2026-03-29T00:00:00Z")));
    assert_eq!(crossings[2].direction_name.as_deref(), Some("in"));
}

#[test]
fn a_blurred_object_is_covered_in_every_frame_from_its_first() {
    let mut rig = Rig::new(&config(json!({"blur": ["person"]})), true);
    for frame in 0..50 {
        let shown = passers(frame)[0];
        rig.play(1, |_| vec![shown]);
        if shown.x1 > 0.0 && shown.x2 < 320.0 {
            assert!(
                rig.concealment.blurred_objects.iter().any(|area| shown.share_inside(*area) > 0.99),
                "frame {frame}"
            );
        }
    }
}
