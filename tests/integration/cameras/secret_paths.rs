//! A URL whose path is its password.

use crate::support::camera::{H264, RtspCamera, video};
use crate::support::process::{Node, finish, model};
use crate::support::proxy::Proxy;
use crate::support::web_camera::{WebCamera, send};
use crate::support::{eventually, free_port};

const KEY: &str = "Xk3pQ9vTb7LmW2zR";

/// It plays at the path [`KEY`].
fn keyed_camera() -> (RtspCamera, Proxy, String) {
    let camera = RtspCamera::start(&video(10, H264));
    let proxy = Proxy::to(camera.port);
    proxy.on_request(|request| {
        *request = request.replace(KEY, "cam");
        None
    });
    let url = proxy.url.replace("cam", KEY);
    (camera, proxy, url)
}

#[test]
fn no_page_log_event_or_command_shows_it() {
    let (_camera, _proxy, playing) = keyed_camera();
    // GStreamer fetches the key of an encrypted playlist, and quotes the URL when that fails.
    let playlist =
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-KEY:METHOD=AES-128,URI=\"key\"\n#EXTINF:2,\n1.ts\n#EXT-X-ENDLIST\n";
    let web = WebCamera::start(move |request, _, client| match request.contains("m3u8") {
        true => send(client, "200 OK", playlist.as_bytes()),
        false => send(client, "410 Gone", b""),
    });
    let dead = format!("127.0.0.1:{}", free_port());
    let failing = [
        format!("rtsps://{dead}/{KEY}?enableSrtp"),
        format!("rtmp://{dead}/live/{KEY}"),
        format!("srt://{dead}?streamid=#!::r={KEY},m=request"),
        web.url.replace("cam", &format!("hls/{KEY}/index.m3u8")),
        web.url.replace("cam", &format!("flv?stream={}", &KEY[..10])),
    ];
    let cameras: String = failing.iter().zip(0..).map(|(url, n)| format!("[cameras.c{n}]\nurl = '{url}'\n")).collect();
    let mut node = Node::start(&format!(
        "[defaults]\nfps = 1\nsize = 160\ntimeout = '2s'\n{cameras}\
         [cameras.good]\nurl = '{playing}'\nmain_url = '{playing}'\ntimeout = '6s'\n\
         [cameras.usual]\nurl = 'rtsp://{dead}/Streaming/Channels/102'\n"
    ));
    eventually("frames", || !node.events("good", "camera.online").is_empty());
    eventually("failures", || (0..failing.len()).all(|n| !node.events(&format!("c{n}"), "camera.offline").is_empty()));
    let mut shown = ["/api/status", "/metrics"].map(|page| node.get(page).unwrap().1).concat();
    assert!(shown.contains("/Streaming/Channels/102") && shown.contains("/hls/***/index.m3u8"), "{shown}");
    node.stop();
    let probe = finish(&["probe", &playing, "--duration", "1s"]);
    assert!(probe.stdout.contains("[cameras.\"127.0.0.1\"]"), "{}", probe.stdout);
    let commands = ["check --print", "doctor", "probe c3 --json"].map(|command| node.ask(command));
    for finished in commands.into_iter().chain([probe, finish(&["analyze", &playing])]) {
        shown += &(finished.stdout + &finished.stderr);
    }
    shown += &format!("{}{:?}", node.log(), node.printed());
    assert!(!shown.contains(&KEY[..10]), "{shown}");
}

#[test]
fn it_does_not_become_the_camera_s_name() {
    let url = format!("rtsps://127.0.0.1:{}/{KEY}", free_port());
    let finished = finish(&["run", &url, "--model", &model(), "--size", "160", "--duration", "2s"]);
    let shown = finished.stdout + &finished.stderr;
    assert!(shown.contains("camera 127.0.0.1") && !shown.contains(KEY), "{shown}");
}
