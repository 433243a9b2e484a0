//! Tracks, zones, lines and result files, through the binary.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::end_to_end::{FIRST_PEOPLE, bbox, objects};
use crate::support::asset;
use crate::support::process::{Node, analyze, ffmpeg, finish};

/// The clip's first frame as a video, after `filter`.
pub fn still_scene(folder: &Path, seconds: u32, fps: u32, filter: &str) -> PathBuf {
    let (path, repeats) = (folder.join("still.mp4"), seconds * fps - 1);
    let filter = format!("trim=end_frame=1,loop={repeats}:1,setpts=N/{fps}/TB,{filter}");
    ffmpeg(&asset("vtest.mp4"), &format!("-vf {filter} -r {fps} -preset ultrafast -threads 1"), &path);
    path
}

pub fn first_seconds(folder: &Path, seconds: u32) -> PathBuf {
    let path = folder.join("clip.mp4");
    ffmpeg(&asset("vtest.mp4"), &format!("-t {seconds} -c copy"), &path);
    path
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

#[test]
fn a_still_scene_keeps_its_tracks_for_minutes_through_steps_in_brightness() {
    let folder = tempfile::tempdir().unwrap();
    // Every 30 seconds: as it is, brighter, much darker, and again.
    let clip = still_scene(folder.path(), 240, 2, "eq=eval=frame:brightness='0.15*(mod(floor(t/30)+1,3)-1)'");
    let events = analyze(&clip, &["--events", "--confidence", "0.55"]).messages();
    let (starts, ends) = (of_type(&events, "object.start"), of_type(&events, "object.end"));
    assert_eq!((starts.len(), ends.len()), (3, 3), "{events:#?}");
    assert!(FIRST_PEOPLE.iter().all(|person| starts.iter().any(|start| bbox(start).iou(*person) > 0.6)));
    for end in ends {
        assert!(end["reason"] == "end_of_file" && end["stream_time"].as_f64() > Some(239.0), "{end}");
        assert_eq!(end["stationary"], true);
    }
}

#[test]
fn run_and_analyze_tell_the_same_story() {
    // Crops depend on how soon results come, and INT8 scores on the runtime, so both are left out.
    let folder = tempfile::tempdir().unwrap();
    let mut node = Node::start(&format!(
        "[[tiers]]\nprecision = 'fp32'\n[cameras.clip]\nurl = '{}'\ngate = 'off'\nfps = 2\ndeadline = '5m'\n\
         zones.right = {{ points = [[0.6, 0], [1, 0], [1, 1], [0.6, 1]], dwell = '2s' }}\n\
         lines.middle.points = [[0.5, 0], [0.5, 1]]",
        first_seconds(folder.path(), 12).display()
    ));
    assert!(node.wait().success());
    let (config, clip) = (node.config_path(), folder.path().join("clip.mp4"));
    let analysed = analyze(&clip, &["--events", "-c", config.to_str().unwrap()]).messages();
    for kind in ["object.start", "zone.enter", "zone.dwell", "zone.exit", "line.cross", "object.end"] {
        assert!(!of_type(&analysed, kind).is_empty(), "no {kind}");
    }
    let live: Vec<_> = node.printed().into_iter().filter(|message| message["track"].is_u64()).collect();
    let story = |events: &[Value]| -> Vec<String> {
        let told = |mut event: Value| {
            event.as_object_mut().unwrap().retain(|key, _| !["id", "time", "box", "score"].contains(&key.as_str()));
            event.to_string()
        };
        events.iter().cloned().map(told).collect()
    };
    assert_eq!(story(&live), story(&analysed));
    // A kernel compiled for the frame's shape rounds differently, and `run` does not wait for it.
    assert!(live.iter().zip(&analysed).all(|(live, analysed)| bbox(live).iou(bbox(analysed)) > 0.9));
    assert!(!node.folder.path().join("state").exists(), "with no sink, nothing is saved");
}

#[test]
fn result_files_hold_what_is_printed() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name).display().to_string();
    let results = || serde_json::from_slice::<Vec<Value>>(&std::fs::read(at("coco.json")).unwrap()).unwrap();
    let clip = first_seconds(folder.path(), 2);
    let messages = analyze(&clip, &["--mot", &at("mot.txt"), "--coco", &at("coco.json")]).messages();
    let boxes: Vec<_> = messages.iter().flat_map(|m| objects(m).iter().map(|object| (&m["frame"], object))).collect();
    let tracked: Vec<_> = boxes.iter().filter(|(_, object)| object["track"].is_u64()).collect();
    let mot = std::fs::read_to_string(at("mot.txt")).unwrap();
    assert!(tracked.len() > 10 && mot.lines().count() == tracked.len() && results().len() == boxes.len());
    for (line, (frame, object)) in mot.lines().zip(tracked) {
        let (found, [frame, track]) = (bbox(object), [*frame, &object["track"]].map(|n| n.as_f64().unwrap() as f32));
        let expected = [frame + 1.0, track, found.x1 + 1.0, found.y1 + 1.0, found.width(), found.height()];
        let fields: Vec<f32> = line.split(',').map(|field| field.parse().unwrap()).collect();
        assert!(fields.len() == 10 && fields.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.15), "{line}");
    }

    ffmpeg(&clip, "-frames:v 1", at("000042.png").as_ref());
    let printed = analyze(at("000042.png").as_ref(), &["--coco", &at("coco.json")]).messages();
    assert_eq!(results().len(), 3);
    for (result, object) in results().iter().zip(objects(&printed[0])) {
        assert!(result["image_id"] == 42 && result["category_id"] == 1);
        assert!((result["bbox"][3].as_f64().unwrap() as f32 - bbox(object).height()).abs() < 0.15);
    }

    for (flag, output, cause) in
        [("--mot", "clip.mp4", "is an input too"), ("--mot", "x", "one video"), ("--coco", "x", "one video")]
    {
        let refused = finish(&["analyze", &at("clip.mp4"), &at("000042.png"), flag, &at(output)]);
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
}
