//! Lost packets are concealed, so that they cost a frame or two and not a keyframe interval.

use std::io::Write;
use std::time::Duration;

use super::{Footage, proxy_for, with_each_client};
use crate::support::camera::*;
use crate::support::eventually;
use crate::support::process::ffmpeg;
use crate::support::web_camera::WebCamera;

fn h265(options: &str) -> Footage {
    let options = format!("log-level=none:keyint=20:scenecut=0:{options}");
    Footage::encode("h265", &format!("-frames:v 160 -c:v libx265 -preset ultrafast -x265-params {options}"))
}

/// Waits for ten seconds of video. Nine tenths of its samples must have come, each close to the camera's picture.
#[track_caller]
fn assert_hardly_harmed(footage: &Footage, viewer: &Viewer, what: &str) {
    eventually(what, || viewer.recording.frames.lock().last().is_some_and(|frame| frame.seconds > 10.0));
    let frames = viewer.more_frames(0);
    footage.assert_close(&frames, what);
    let samples = frames.iter().filter(|frame| frame.seconds < 10.0).count();
    assert!(samples >= 45 && viewer.facts().damaged >= 4, "{what}: {samples} of 50, {:?}", viewer.facts());
}

#[test]
fn a_camera_that_loses_one_packet_in_a_hundred_keeps_its_samples() {
    let kinds = [
        ("H.264", Footage::h264("keyint=20")),
        ("H.264 in slices", Footage::h264("keyint=20:slices=3")),
        ("H.265", h265("bframes=0:open-gop=0")),
    ];
    side_by_side(with_each_client(&kinds), |((name, footage), client)| {
        let camera = footage.camera();
        let proxy = proxy_for(client, &camera);
        let (mut pictures, mut count) = (0, 0);
        proxy.on_packet(move |packet| {
            count += u32::from(pictures > 2);
            pictures += u32::from(packet[1] >> 7);
            if count % 100 == 20 { Vec::new() } else { vec![packet] }
        });
        assert_hardly_harmed(footage, &Viewer::start(settings(&proxy.url)), &format!("{name}, {client:?}"));
    });
}

#[test]
fn so_does_one_that_sends_mpeg_ts() {
    side_by_side([Footage::h264("keyint=20"), h265("bframes=0")], |footage| {
        let path = footage.path.with_extension("ts");
        ffmpeg(&footage.path, "-frames:v 150 -c copy", &path);
        let stream = std::fs::read(path).unwrap();
        let server = WebCamera::start(move |_, _, client| {
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
            for (count, packet) in stream.chunks(188).enumerate().filter(|(count, _)| *count < 99 || count % 100 != 0) {
                client.write_all(packet)?;
                std::thread::sleep(Duration::from_millis(if count % 4 == 0 { 10 } else { 0 }));
            }
            // The connection stays until the viewer leaves.
            std::io::copy(client, &mut std::io::sink()).map(drop)
        });
        assert_hardly_harmed(&footage, &Viewer::start(settings(&server.url)), footage.codec);
    });
}

/// The frames of `footage` without the packets that `lost` picks by their number `n`.
fn frames_without(footage: &Footage, lost: &str) -> Vec<Seen> {
    let path = footage.path.with_extension("mkv");
    ffmpeg(&footage.path, &format!("-c copy -bsf:v noise=drop={}", lost.replace(',', "\\,")), &path);
    let (frames, _, outcome) = play(settings(path.to_str().unwrap()), 100.0);
    outcome.unwrap();
    frames
}

#[test]
fn missing_h265_pictures_and_keyframes_turn_nothing_grey_whatever_the_encoder_s_tools() {
    let tools = [
        "bframes=0:open-gop=0",
        "bframes=0:open-gop=0:log2-max-poc-lsb=4:ref=3:ctu=64:min-cu-size=8:sao=1:weightp=1:scaling-list=default",
        "bframes=0:slices=2:ctu=16:temporal-mvp=0",
        "bframes=3:open-gop=0",
        "bframes=3:temporal-layers=1",
    ];
    side_by_side(tools, |tools| {
        let footage = h265(tools);
        let frames = frames_without(&footage, "eq(mod(n,23),5)+key*between(n,30,70)");
        footage.assert_close(&frames, tools);
        assert!(frames.len() >= 140, "{tools}: {} of 160 frames", frames.len());
    });
}

#[test]
fn a_long_gap_is_not_concealed_since_it_would_leave_people_standing_where_they_were() {
    side_by_side([Footage::h264("keyint=20"), Footage::h264("keyint=20:cqm=jvt"), h265("bframes=0")], |footage| {
        let frames = frames_without(&footage, "between(n,23,32)");
        footage.assert_whole(&frames, footage.codec);
        assert_eq!(frames.iter().filter(|frame| frame.seconds < 5.95).count(), 60 - 17, "{}", footage.codec);
    });
}
