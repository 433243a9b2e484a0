//! When rules are met, and that mistakes in them are named with their line, cause and fix.

use super::camera;
use crate::scenes::{MAN, STAGE};
use crate::sleep::X264;
use crate::support::asset;
use crate::support::process::{analyze, ffmpeg, finish};

const CAMERA: &str = "[cameras.gate]\nurl = 'rtsp://gate.example/a'\nzones.drive.points = [[0, 0], [1, 0], [1, 1]]\n\
                      lines.door = { points = [[0.5, 0], [0.5, 1]], names = ['in', 'out'] }\n";

#[test]
fn each_mistake_is_one_error_at_its_line() {
    let cases = [
        ("[alerts.a]\nzone = 'drvie'", "no zone \"drvie\"; did you mean \"drive\"?"),
        ("[alerts.a]\ncameras = ['gaet']", "did you mean \"gate\"?"),
        ("[alerts.a]\nline = 'door'\ndirection = 'inn'", "did you mean \"in\"?"),
        ("[alerts.a]\nlabels = ['persn']", "did you mean \"person\"?"),
        ("[alerts.a]\nhours = '25:00-06:00'", "25:00 is not a time of day"),
        ("[alerts.a]\nfaster_than = 30", "give it four ground points"),
        ("[alerts.a]\nline = 'door'\nfor = '5s'", "a crossing takes no time"),
        ("blur = ['person']\n[alerts.a]\nclip = {}", "a clip is not re-encoded"),
        ("ground = { points = [[0, 0], [0.5, 0.5], [1, 1], [0, 1]], metres = [5, 9] }", "lie in a row"),
        ("[node]\ntimezone = 'Europe/Londn'", "did you mean \"Europe/London\"?"),
        ("[history]\nkeep = 30", "needs a unit"),
        ("[mqtt]\nurl = 'mqtt://broker.example'\nmax_rate = 0", "must be from 1"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, wanted) in cases {
        std::fs::write(&file, format!("{CAMERA}{text}")).unwrap();
        let checked = finish(&["check", "--json", "-c", file.path().to_str().unwrap()]);
        let problems = serde_json::from_str::<serde_json::Value>(&checked.stdout).unwrap()["problems"].take();
        assert!(checked.code == Some(2) && checked.stderr.contains(wanted), "{text}: {}", checked.stderr);
        assert!(problems[1].is_null() && problems[0]["line"] == 4 + text.lines().count(), "{text}: {problems}");
    }
}

#[test]
fn someone_who_stands_still_is_told_of_when_the_cooldown_ends_or_the_hours_begin_even_in_sleep() {
    let folder = tempfile::tempdir().unwrap();
    let (clip, path) = (folder.path().join("stander.mp4"), folder.path().join("watchpost.toml"));
    // One man passes. A second comes at 5 s, and stands from 6 s on.
    let graph = format!(
        "trim=end_frame=1,split[a][b];[b]{MAN}[man];[a]{STAGE},loop=239:1,setpts=N/10/TB[stage];\
         [stage][man]overlay=x='if(lt(t,5),140*t-124,min(140*(t-5)-54,90))':y=250"
    );
    ffmpeg(&asset("vtest.mp4"), &format!("-filter_complex {graph} -r 10 {X264} -g 40"), &clip);
    let rules = "[alerts.cooling]\ncooldown = '16s'\n[alerts.nightly]\nhours = '22:00-06:00'\n";
    std::fs::write(&path, camera("yard", &clip) + "size = 384\nstationary_after = '2s'\n" + rules).unwrap();
    for sleep in ["never", "always"] {
        let flags = ["--events", "--sleep", sleep, "--start", "2026-03-01 21:59:39", "-c", path.to_str().unwrap()];
        let events = analyze(&clip, &flags).messages();
        let times = |rule: &str| -> Vec<f64> {
            let alerts = events.iter().filter(|event| event["alert"] == rule);
            alerts.map(|alert| alert["stream_time"].as_f64().unwrap()).collect()
        };
        let is_at = |time: f64, wanted: f64| (time - wanted).abs() < 0.3;
        assert!(matches!(times("cooling")[..], [first, second] if is_at(second, first + 16.0)), "{events:?}");
        assert!(matches!(times("nightly")[..], [only] if is_at(only, 21.0)), "{events:?}");
    }
}
