//! Mistakes in alerts are named with their line, cause and fix.

use crate::support::process::finish;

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
