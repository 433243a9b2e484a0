//! The released command lines and config files are still accepted.

use serde_json::{Value, json};

use super::{fixture, frozen};
use crate::support::broker::make_certificate;
use crate::support::process::{command, finish};
use crate::support::receiver::SECRET;

/// Arguments are parsed in order, so a last `--help` checks them all and runs nothing.
fn parse(line: &str) -> Result<(), String> {
    let finished = finish(&line.split(' ').chain(["--help"]).collect::<Vec<_>>());
    if finished.code == Some(0) { Ok(()) } else { Err(finished.stderr) }
}

#[test]
fn every_released_command_flag_and_value_is_accepted() {
    for line in frozen("commands.txt") {
        assert_eq!(parse(&line), Ok(()), "watchpost {line}");
    }
    for wrong in ["no-such-command", "run --no-such-flag", "run --gate no-such-value", "completions no-such-shell"] {
        assert!(parse(wrong).is_err(), "`--help` hides that `{wrong}` is wrong, so this test shows nothing");
    }
}

#[test]
fn every_released_config_passes_check() {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path());
    for name in ["mqtt-password", "http-token", "camera-password", "hook-secret"] {
        std::fs::write(folder.path().join(name), SECRET).unwrap();
    }
    let files: Vec<_> = fixture("configs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 11);
    for file in files {
        // The cluster's secrets are mounted at a path that a test must not write to.
        let text = std::fs::read_to_string(&file).unwrap().replace("/run/secrets/watchpost/", "");
        let copy = folder.path().join("watchpost.toml");
        std::fs::write(&copy, text).unwrap();
        let mut check = command();
        check.args(["check", "--json"]).env("WATCHPOST_CONFIG", &copy).env("CAMERA_URL", "rtsp://gate.example/1");
        check.envs(["MQTT_PASSWORD", "CAMERA_PASSWORD", "HOOK_SECRET", "WATCHPOST_TOKEN"].map(|name| (name, SECRET)));
        let output = check.output().unwrap();
        assert!(output.status.success(), "{}: {}", file.display(), String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["valid"] == true && report["problems"] == json!([]), "{}: {report}", file.display());
    }
}
