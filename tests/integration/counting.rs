//! Counts, camera moves and the gate's audit, with the real model on forms of the reference clip.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::events::still_scene;
use crate::support::process::{Node, analyze, ffmpeg, finish};
use crate::support::{asset, eventually};

fn filtered(folder: &Path, seconds: u32, filter: &str) -> PathBuf {
    let path = folder.join("clip.mp4");
    ffmpeg(&asset("vtest.mp4"), &format!("-t {seconds} -vf {filter} -preset veryfast -crf 20 -threads 1"), &path);
    path
}

fn config_beside(clip: &Path, shapes: &str) -> String {
    let path = clip.with_extension("toml");
    std::fs::write(&path, format!("[cameras.clip]\nurl = '{}'\n{shapes}", clip.display())).unwrap();
    path.display().to_string()
}

fn count(events: &[Value], key: &str, value: &str) -> usize {
    events.iter().filter(|event| event[key] == value).count()
}

#[test]
fn lines_at_the_edge_count_as_many_as_one_further_in_and_check_says_that_they_are_less_sure() {
    let folder = tempfile::tempdir().unwrap();
    let clip = filtered(folder.path(), 40, "crop=560:576:0:0");
    let line = |name, x: f32| format!("lines.{name}.points = [[{x}, 0], [{x}, 1]]\n");
    let config = config_beside(&clip, &[line("inner", 0.9), line("near", 0.97), line("nearer", 0.98)].concat());
    let events = analyze(&clip, &["--events", "--labels", "person", "-c", &config]).messages();
    let [inner, near, nearer] = ["inner", "near", "nearer"].map(|line| count(&events, "line", line));
    assert!(inner >= 12 && near.abs_diff(inner) <= 2 && nearer.abs_diff(inner) <= 2, "{inner}, {near}, {nearer}");

    let check = finish(&["check", "-c", &config, "--json"]);
    assert!(check.code == Some(0) && check.stderr.contains("the line near lies at the picture's right edge"));
    assert_eq!(check.messages()[0]["warnings"].as_array().unwrap().len(), 2);
}

#[test]
fn a_pan_there_and_back_is_one_event_and_nobody_crosses_enters_or_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let pan = "crop=528:576:'240*(clip((t-6)/3,0,1)-clip((t-11)/3,0,1))':0";
    let clip = still_scene(folder.path(), 18, 5, pan);
    let shapes = "lines.middle.points = [[0.3, 0], [0.3, 1]]\nzones.left.points = [[0, 0], [0.2, 0], [0.2, 1], [0, 1]]";
    let events = analyze(&clip, &["--events", "--labels", "person", "-c", &config_beside(&clip, shapes)]).messages();
    let later: Vec<_> = events.iter().filter(|event| event["stream_time"].as_f64() > Some(5.0)).cloned().collect();
    let counts = ["camera.moved", "line.cross", "zone.enter"].map(|kind| count(&later, "type", kind));
    assert_eq!(counts, [1, 0, 0], "{events:#?}");
    let starts: Vec<_> = events.iter().filter(|event| event["type"] == "object.start").collect();
    assert!(starts.len() >= 2 && starts.iter().all(|start| start["initial"] == true), "{starts:#?}");
}

#[test]
fn small_and_dark_pictures_give_what_whole_frames_give() {
    let dark = "lutyuv=y=16+(val-16)*0.2:u=128+(val-128)*0.2:v=128+(val-128)*0.2";
    for filter in ["scale=256:192", dark] {
        let folder = tempfile::tempdir().unwrap();
        let clip = filtered(folder.path(), 20, filter);
        let [gated, whole] = ["regions", "off"].map(|gate| {
            let messages = analyze(&clip, &["--labels", "person", "--gate", gate]).messages();
            messages.iter().map(|message| message["objects"].as_array().unwrap().len()).sum::<usize>()
        });
        assert!(whole > 300 && gated.abs_diff(whole) * 10 < whole, "{filter}: {gated} boxes against {whole}");
    }
}

#[test]
fn a_node_says_what_its_gate_does_and_who_was_there_at_the_start() {
    let node = Node::start(&format!(
        "[cameras.street]\nurl = '{}'\nlabels = ['person']\nloop = true\ndeadline = '10s'",
        asset("vtest.mp4").display()
    ));
    eventually("crops to earn trust", || {
        let camera = &node.status()["cameras"]["street"];
        let audit = &camera["gate_audit"];
        camera["gate"] == "regions" && audit["saving"].as_f64() > Some(0.3) && audit["agreement"].as_f64() > Some(0.8)
    });
    let metrics = node.get("/metrics").unwrap().1;
    for name in ["gate_mode", "gate_saving_ratio", "gate_agreement_ratio", "gate_comparisons_total"] {
        assert!(metrics.contains(&format!("watchpost_{name}{{camera=\"street\"")), "{name}");
    }
    let is_arrival = |start: &Value| start.get("initial").is_none();
    eventually("an arrival", || node.events("street", "object.start").iter().any(is_arrival));
    assert_eq!(node.events("street", "object.start")[0]["initial"], true);

    let shapes = json!({"zones": {}, "lines": {"door": {"points": [[0, 0.99], [1, 0.99]]}}, "motion_masks": [], "object_masks": []});
    let body = json!({"shapes": shapes}).to_string();
    let answer = node.request("POST /api/cameras/street/shapes/check", "Content-Type: application/json\r\n", &body);
    assert!(String::from_utf8(answer.unwrap().1).unwrap().contains("the line door lies at the picture's bottom edge"));
}
