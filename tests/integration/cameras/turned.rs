//! A camera on its side or with a squeezed picture finds what an upright one finds, in the same places.

use serde_json::Value;

use crate::end_to_end::{bbox, objects};
use crate::support::asset;
use crate::support::camera::side_by_side;
use crate::support::process::{analyze, ffmpeg};

#[test]
fn rotate_and_aspect_give_the_boxes_of_the_upright_picture() {
    let folder = tempfile::tempdir().unwrap();
    let messages = |name: &str, filter: &str, keys: &str| {
        let (clip, config) = (folder.path().join(format!("{name}.mp4")), folder.path().join(format!("{name}.toml")));
        ffmpeg(&asset("vtest.mp4"), &format!("-frames:v 60 -vf {filter} -c:v libx264 -preset ultrafast -qp 0"), &clip);
        std::fs::write(&config, format!("[cameras.cam]\nurl = '{}'\n{keys}", clip.display())).unwrap();
        analyze(&clip, &["-c", config.to_str().unwrap(), "--camera", "cam"]).messages()
    };
    let upright = messages("upright", "null", "");
    let cases = [
        ("left", "transpose=cclock", "rotate = 90"),
        ("upside-down", "hflip,vflip", "rotate = 180"),
        ("right", "transpose=clock", "rotate = 270"),
        ("declared", "scale=384:576,setsar=2", ""),
        ("undeclared", "scale=384:576,setsar=1", "aspect = '4:3'"),
        ("both", "transpose=cclock,scale=576:384,setsar=1", "rotate = 90\naspect = '3:4'"),
    ];
    side_by_side(cases, |(name, filter, keys)| {
        let found = messages(name, filter, keys);
        let is_in =
            |message: &Value, object: &Value| objects(message).iter().any(|other| bbox(other).iou(bbox(object)) > 0.5);
        // A held box is a guess, and two runs need not guess in the same frames.
        let was_seen = |object: &&Value| object["held"] != true;
        let matches: Vec<_> = upright
            .iter()
            .zip(&found)
            .flat_map(|(wanted, found)| objects(wanted).iter().filter(was_seen).map(move |object| is_in(found, object)))
            .collect();
        let share = matches.iter().filter(|is_found| **is_found).count() as f64 / matches.len() as f64;
        // The resize rounds differently, which is enough for the gate to choose other crops.
        assert!(matches.len() > 60 && share >= 0.9, "{name}: {share} of {}", matches.len());
        assert_eq!((&found[0]["width"], &found[0]["height"]), (&768.into(), &576.into()), "{name}");
    });
}
