//! Analysis begins and resumes only with a picture for which the decoder had all that it refers to.

use std::sync::atomic::Ordering::Relaxed;

use super::{Client, Footage, proxy_for, with_each_client};
use crate::support::camera::*;
use crate::support::eventually;
use crate::support::process::Node;

fn kinds_of_footage() -> [(&'static str, Footage); 3] {
    [
        ("H.264", Footage::h264("keyint=20")),
        ("H.265", Footage::h265()),
        ("intra refresh", Footage::h264("keyint=10:intra-refresh=1")),
    ]
}

#[test]
fn a_stream_joined_between_keyframes_begins_with_a_whole_picture() {
    let kinds = kinds_of_footage();
    side_by_side(with_each_client(&kinds), |((name, footage), client)| {
        let camera = footage.camera();
        let proxy = proxy_for(client, &camera);
        let mut pictures = 0;
        proxy.rewrite(move |packet| {
            pictures += packet[1] >> 7 & u8::from(pictures < 9);
            pictures > 4
        });
        let viewer = Viewer::at(10.0, settings(&proxy.url));
        footage.assert_whole(&viewer.more_frames(25), &format!("{name}, {client:?}"));
        assert_eq!((viewer.failures(), viewer.facts().damaged), (vec![], 0), "{name}, {client:?}");
    });
}

#[test]
fn skipping_resumes_only_where_the_picture_is_whole() {
    let kinds = kinds_of_footage();
    side_by_side(&kinds, |(name, footage)| {
        let camera = footage.camera();
        let frames = Viewer::at(if *name == "intra refresh" { 1.0 } else { 0.5 }, settings(&camera.url)).more_frames(8);
        footage.assert_whole(&frames, name);
        assert!(frames[7].seconds < 14.5, "{name}: samples are missing: {frames:?}");
    });
}

#[test]
fn frames_after_a_long_gap_are_counted_and_left_out() {
    let kinds = kinds_of_footage();
    side_by_side(with_each_client(&kinds), |((name, footage), client)| {
        let camera = footage.camera();
        let proxy = proxy_for(client, &camera);
        let mut pictures = 0;
        // Twelve pictures in a row are lost, from the last packet of the first on, twice.
        proxy.on_packet(move |packet| {
            pictures += u32::from(packet[1] >> 7);
            if matches!(pictures, 23..=34 | 63..=74) { Vec::new() } else { vec![packet] }
        });
        let viewer = Viewer::at(10.0, settings(&proxy.url));
        eventually("the end of the losses", || viewer.more_frames(1).last().unwrap().index > 90);
        footage.assert_whole(&viewer.more_frames(0), &format!("{name}, {client:?}"));
        let (counted, told) = (viewer.facts().damaged, viewer.recording.damaged.load(Relaxed));
        assert!(
            viewer.failures().is_empty() && (2..45).contains(&counted) && told > 0,
            "{name}, {client:?}: {counted}, {told}"
        );
    });
}

#[test]
fn a_node_shows_the_damage_and_says_why_it_is_blind_until_it_sees_again() {
    let footage = Footage::h264("keyint=20");
    let camera = footage.camera();
    let proxy = proxy_for(Client::Retina, &camera);
    let node = Node::start(&format!("[cameras.lossy]\nurl = '{}'\nfps = 2\nsize = 160\n", proxy.url));
    eventually("frames", || node.events("lossy", "camera.online").len() == 1);
    let (mut count, mut pictures) = (0, 0);
    // No keyframe comes whole, and a third of the other pictures are lost.
    proxy.on_packet(move |packet| {
        count += 1;
        let is_keyframe = packet[12] & 31 == 28 && packet[13] & 31 == 5;
        let is_lost = if is_keyframe { count % 7 == 0 } else { pictures % 3 == 0 };
        pictures += u32::from(packet[1] >> 7);
        if is_lost { Vec::new() } else { vec![packet] }
    });
    eventually("the outage", || !node.events("lossy", "camera.offline").is_empty());
    let (event, status) = (&node.events("lossy", "camera.offline")[0], &node.status()["cameras"]["lossy"]);
    assert!(event["reason"].as_str().unwrap().starts_with("damaged video"), "{event}");
    assert!(status["drops"]["damaged"].as_u64() > Some(0), "{status}");
    proxy.on_packet(|packet| vec![packet]);
    eventually("frames again", || node.events("lossy", "camera.online").len() == 2);
    assert_eq!(proxy.connections(), 1);
}
