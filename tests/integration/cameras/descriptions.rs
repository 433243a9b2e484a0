//! An SDP that does not match the stream.

use super::{proxy_for, with_each_client};
use crate::support::camera::*;

fn without_lines(text: &str, start: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect()
}

#[test]
fn the_stream_counts_for_more_than_its_description() {
    type Edit = fn(&str) -> String;
    let cases: [(&str, &str, Edit); 9] = [
        (H265, "h265", |text| without_lines(&text.replace("H265/", "H264/"), "a=fmtp")),
        (H264, "h264", |text| text.replace("H264/", "H265/")),
        (H264, "h264", |text| text.replace("H264/", "MP4V-ES/")),
        (H264, "h264", |text| text.replace("H264/", "h264/")),
        (H264, "h264", |text| without_lines(text, "a=fmtp")),
        (H264, "h264", |text| text.replace("sprop-parameter-sets=", "sprop-parameter-sets=Z0IAHpWoKA9k,aM48gA==;x=")),
        (H264, "h264", |text| text.replace("sprop-parameter-sets=", "sprop-parameter-sets=!!,;x=")),
        (H264, "h264", |text| without_lines(&without_lines(text, "t="), "o=")),
        (MJPEG, "mjpeg", |text| without_lines(text, "a=rtpmap")),
    ];
    side_by_side(with_each_client(cases.into_iter().enumerate()), |((number, (encoder, codec, edit)), client)| {
        let camera = RtspCamera::start(&video(10, encoder));
        let proxy = proxy_for(client, &camera);
        proxy.on_answer(edit);
        let viewer = Viewer::start(settings(&proxy.url));
        viewer.assert_plays(8, &format!("case {number}, {client:?}"));
        assert_eq!(viewer.facts().codec, codec);
    });
}

#[test]
fn data_that_gives_no_picture_is_explained_by_what_it_holds() {
    const KEY: &str = "a=crypto:1 AES_CM_128_HMAC_SHA1_80 inline:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\r\na=rtpmap";
    type Edit = fn(&str) -> String;
    type Fault = fn(&mut [u8]) -> bool;
    let scramble: Fault = |packet| {
        let mut random = fastrand::Rng::with_seed(packet[12..].iter().map(|byte| u64::from(*byte)).sum());
        packet[12..].fill_with(|| random.u8(..));
        true
    };
    let cases: [(Edit, Fault, &str); 5] = [
        (|text| text.replace("a=rtpmap", KEY), scramble, "remove `?enableSrtp`"),
        (|text| text.replace("a=rtpmap", KEY).replace(" RTP/AVP ", " RTP/SAVP "), scramble, "remove `?enableSrtp`"),
        (|text| text.into(), scramble, "holds no H.264, H.265 or MJPEG"),
        (|text| without_lines(text, "a=fmtp"), |packet| !matches!(packet[12] & 31, 7 | 8 | 24), "SPS and PPS"),
        (|text| text.into(), |packet| packet[12] & 31 != 5, "none was a keyframe"),
    ];
    side_by_side(with_each_client(cases), |((edit, fault, words), client)| {
        let camera = RtspCamera::start(&video(10, H264));
        let proxy = proxy_for(client, &camera);
        proxy.on_answer(edit);
        proxy.rewrite(fault);
        let viewer = Viewer::start(settings(&proxy.url));
        let reason = viewer.first_reason();
        assert!(reason.contains(words) && !reason.contains("network"), "{client:?}: {reason}");
        assert!(viewer.recording.frames.lock().is_empty());
    });
}
