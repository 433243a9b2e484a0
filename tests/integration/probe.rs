//! `watchpost probe` against real servers on loopback.

use serde_json::Value;

use crate::support::broker::make_certificate;
use crate::support::camera::*;
use crate::support::process::{command, finish, json_lines};
use crate::support::proxy::Proxy;
use crate::support::{asset, free_port};

const PASSWORD: &str = "hunter2@#";

fn probe(args: &[&str]) -> Value {
    let finished = finish(&[&["probe", "--json"], args].concat());
    let report = json_lines(&finished.stdout).pop().unwrap_or_else(|| panic!("{}", finished.stderr));
    assert_eq!(finished.code, Some(if report["ok"] == true { 0 } else { 1 }));
    assert!(!finished.stdout.contains("hunter2") && !finished.stderr.contains("hunter2"), "{}", finished.stderr);
    report
}

#[test]
fn each_failure_gets_its_diagnosis_and_fix() {
    let folder = tempfile::tempdir().unwrap();
    make_certificate(folder.path());
    let launch = video(10, H264);
    let open = RtspCamera::start(&launch);
    let locked = RtspCamera::guarded(&launch, Access { login: Some((Scheme::Digest, PASSWORD)), tls: None });
    let self_signed = RtspCamera::guarded(&launch, Access { login: None, tls: Some(folder.path()) });
    let vp8 = RtspCamera::start(&video(10, "vp8enc deadline=1 ! rtpvp8pay name=pay0"));
    let (mute, keyless) = (Proxy::to(0), Proxy::to(open.port));
    mute.faults.lock().mute = true;
    // Keyframes are withheld, whole or as fragments.
    keyless.rewrite(|packet| (if packet[12] & 31 == 28 { packet[13] } else { packet[12] }) & 31 != 5);
    let cases = [
        ("rtsp://camera.invalid/cam".to_owned(), "dns", "check the name"),
        (format!("rtsp://me:hunter2@127.0.0.1:{}/cam", free_port()), "refused", "check the port"),
        (mute.url.clone(), "timeout", "check the address"),
        (locked.url.replace("//", "//viewer:hunter2@"), "unauthorized", "--password-file"),
        (open.url.replace("/cam", "/other"), "not_found", "check the path"),
        (self_signed.url.clone(), "tls", "--ca-file"),
        (vp8.url.clone(), "unsupported_codec", "VP8"),
        (keyless.url.clone(), "no_keyframe", "no picture in 2 s"),
    ];
    side_by_side(cases, |(url, cause, words)| {
        let report = probe(&[&url, "--keyframe-wait", "2s"]);
        assert_eq!(report["cause"], cause, "{report}");
        assert!(report["message"].as_str().unwrap().contains(words), "{report}");
    });
}

#[test]
fn a_working_camera_is_measured_and_its_block_works_as_pasted() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    make_certificate(folder.path());
    std::fs::write(path("password"), format!("{PASSWORD}\n")).unwrap();
    let access = Access { login: Some((Scheme::Digest, PASSWORD)), tls: Some(folder.path()) };
    let camera = RtspCamera::guarded(&video(10, H264), access);
    let login = ["--username", USER, "--password-file", &path("password"), "--ca-file", &path("cert.pem")];
    let report = probe(&[&[&camera.url, "--save", &path("out.jpg")][..], &login].concat());
    assert_eq!((&report["codec"], &report["width"], &report["height"]), (&"h264".into(), &160.into(), &120.into()));
    assert!((6.0..15.0).contains(&report["fps"].as_f64().unwrap()), "{report}");
    assert!((0.9..1.1).contains(&report["keyframe_interval_seconds"].as_f64().unwrap()), "{report}");
    assert_eq!(report["hints"], Value::Array(Vec::new()));
    let picture = image::open(path("out.jpg")).unwrap().into_rgb8();
    assert_eq!(picture.dimensions(), (160, 120));
    assert_colour(picture.get_pixel(80, 60).0, ORANGE, "the saved picture");

    std::fs::write(path("pasted.toml"), report["config"].as_str().unwrap()).unwrap();
    assert_eq!(finish(&["check", "-c", &path("pasted.toml")]).code, Some(0));
    assert_eq!(probe(&["CAM", "-c", &path("pasted.toml"), "--duration", "1s"])["ok"], true);
    let unknown = finish(&["probe", "cab", "-c", &path("pasted.toml")]);
    assert!(unknown.code == Some(2) && unknown.stderr.contains("did you mean \"cam\""), "{}", unknown.stderr);
}

#[test]
fn a_large_stream_gets_a_hint_and_the_variable_s_password_stays_out_of_the_text() {
    let launch = video(2, H264).replace("width=160", "width=1920").replace("key-int-max=10", "key-int-max=2");
    let camera = RtspCamera::guarded(&launch, Access { login: Some((Scheme::Basic, PASSWORD)), tls: None });
    let args = ["probe", &camera.url, "--username", USER, "--duration", "1s"];
    let output = command().args(args).env("WATCHPOST_PROBE_PASSWORD", PASSWORD).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    for words in ["1920x120", "kbit/s", "sub-stream", "[cameras.cam]", "username = \"viewer\"", "password = \"***\""] {
        assert!(text.contains(words) && !text.contains("hunter2"), "{words} in {text}");
    }
}

#[test]
fn a_file_s_rate_and_bitrate_are_what_its_length_and_size_say() {
    let clip = asset("vtest.mp4");
    let report = probe(&[clip.to_str().unwrap(), "--duration", "10m"]);
    let kilobits = clip.metadata().unwrap().len() as f64 * 8e-3 / report["seconds"].as_f64().unwrap();
    assert_eq!(report["fps"], 10.0);
    assert!((report["kilobits_per_second"].as_f64().unwrap() / kilobits - 1.0).abs() < 0.1, "{kilobits}: {report}");
}

#[test]
fn a_malformed_url_is_bad_usage_and_is_never_repeated() {
    for args in [
        &["rtsp://me:hunter2#x@camera.invalid/a"][..],
        &["rtsp://me:hunter2@camera.invalid:port/a"],
        &["me:hunter2@camera.invalid/a"],
        &["camera.invalid/user=me&password=hunter2"],
        &["rtsp://me:a", "hunter2@camera.invalid/a"],
        &["rtsp://camera.invalid/a", "--password", "-hunter2"],
    ] {
        let finished = finish(&[&["probe"], args].concat());
        assert!(finished.code == Some(2) && !finished.stderr.contains("hunter2"), "{args:?}: {}", finished.stderr);
    }
}

#[test]
fn every_camera_of_a_file_gets_one_line_and_one_failure_fails_the_command() {
    let (rtsp, http) = (RtspCamera::start(&video(10, H265)), HttpCamera::start(Access::default()));
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let working = format!(
        "[cameras.door]\nurl = '{}'\nrotate = 90\n[cameras.yard]\nurl = '{}'\n[cameras.spare]\nurl = '{0}'\nenabled = false\n",
        rtsp.url, http.url
    );
    std::fs::write(path, &working).unwrap();
    let finished = finish(&["probe", "--all", "-c", path, "--duration", "2s"]);
    let lines: Vec<Vec<_>> =
        finished.stdout.lines().skip(1).map(|line| line.split_whitespace().take(4).collect()).collect();
    let wanted =
        [["door", "ok", "h265", "120x160"], ["spare", "skipped", "it", "is"], ["yard", "ok", "mjpeg", "160x120"]];
    assert_eq!((finished.code, lines), (Some(0), wanted.map(Vec::from).into()), "{}", finished.stderr);

    std::fs::write(path, format!("{working}[cameras.gone]\nurl = 'rtsp://me:hunter2@127.0.0.1:{}/a'", free_port()))
        .unwrap();
    let finished = finish(&["probe", "--all", "--json", "-c", path, "--duration", "2s"]);
    let reports = json_lines(&finished.stdout);
    assert_eq!(
        (finished.code, &reports[1]["camera"], &reports[1]["cause"]),
        (Some(1), &"gone".into(), &"refused".into())
    );
    assert!(reports[0]["ok"] == true && finished.stderr.contains("1 of 4") && !finished.stdout.contains("hunter2"));
}
