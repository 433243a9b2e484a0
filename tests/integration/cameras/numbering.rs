//! RTP numbers, markers and framing that disagree with the handshake or change in mid-stream. None of it loses a frame.

use super::{Footage, proxy_for, with_each_client};
use crate::support::camera::*;

/// Gets the count of packets so far, a packet, and a place to keep one.
type Quirk = fn(u32, Vec<u8>, &mut Vec<Vec<u8>>) -> Vec<Vec<u8>>;

fn renumbered(mut packet: Vec<u8>, number: u32) -> Vec<Vec<u8>> {
    packet[2..4].copy_from_slice(&(number as u16).to_be_bytes());
    vec![packet]
}

fn edited(mut packet: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<Vec<u8>> {
    edit(&mut packet);
    vec![packet]
}

#[test]
fn every_way_of_numbering_and_marking_packets_plays_whole_pictures() {
    let quirks: [(&str, Quirk); 13] = [
        ("starting at 40000", |count, packet, _| renumbered(packet, 40_000 + count)),
        ("wrapping", |count, packet, _| renumbered(packet, 65_400 + count)),
        ("jumping on", |count, packet, _| renumbered(packet, count + count / 150 * 20_000)),
        ("starting again", |count, packet, _| renumbered(packet, count % 150)),
        ("all one number", |_, packet, _| renumbered(packet, 0)),
        ("counting in twos", |count, packet, _| renumbered(packet, 2 * count)),
        ("another source", |_, packet, _| edited(packet, |packet| packet[8] ^= 1)),
        ("a new source", |count, packet, _| edited(packet, |packet| packet[8] ^= u8::from(count > 150))),
        ("another payload type", |_, packet, _| edited(packet, |packet| packet[1] += 3)),
        ("no markers", |_, packet, _| edited(packet, |packet| packet[1] &= 0x7f)),
        ("marked parameter sets", |_, packet, _| {
            edited(packet, |it| it[1] |= u8::from(matches!(it[12] & 31, 7 | 8)) << 7)
        }),
        ("copies", |count, packet, _| vec![packet; 1 + usize::from(count % 50 == 49)]),
        ("swaps", |count, packet, kept| {
            kept.insert(0, packet);
            if count % 50 == 49 { Vec::new() } else { std::mem::take(kept) }
        }),
    ];
    let footage = Footage::h264("keyint=20");
    let camera = footage.camera();
    side_by_side(with_each_client(quirks), |((name, quirk), client)| {
        let (what, proxy) = (format!("{name}, {client:?}"), proxy_for(client, &camera));
        let (mut count, mut kept) = (0, Vec::new());
        proxy.on_packet(move |packet| {
            count += 1;
            quirk(count - 1, packet, &mut kept)
        });
        let viewer = Viewer::at(10.0, settings(&proxy.url));
        let frames = viewer.more_frames(50);
        assert_eq!(viewer.failures(), [], "{what}");
        footage.assert_whole(&frames, &what);
        // It takes a dozen pictures to see that gaps mean nothing.
        assert!(
            viewer.facts().damaged <= if name == "counting in twos" { 20 } else { 0 },
            "{what}: {:?}",
            viewer.facts()
        );
    });
}
