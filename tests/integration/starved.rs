//! A node that gets no threads, no reader for its output, or clients that never finish a request.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::support::camera::{H264, RtspCamera, Viewer, settings, video};
use crate::support::process::Node;
use crate::support::proxy::Proxy;
use crate::support::{asset, eventually};

const CHILD_CAMERA: &str = "WATCHPOST_TEST_CHILD_CAMERA";

fn file_camera() -> String {
    let clip = asset("vtest.mp4");
    format!("[cameras.file]\nurl = '{}'\nfps = 2\nsize = 160\nloop = true\ndeadline = '1m'\n", clip.display())
}

/// The limit holds for a whole process, so the viewer runs in a child.
#[test]
fn a_camera_that_hangs_up_while_no_thread_can_start_comes_back() {
    if let Ok(url) = std::env::var(CHILD_CAMERA) {
        return watch_through_a_shortage_of_threads(&url);
    }
    let camera = RtspCamera::start(&video(10, H264));
    let proxy = Proxy::to(camera.port);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "starved::a_camera_that_hangs_up_while_no_thread_can_start_comes_back", "--nocapture"]);
    let mut child = command.env(CHILD_CAMERA, &proxy.url).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let is_limited = lines.any(|line| line.ends_with("limited"));
    proxy.hang_up();
    let status = child.wait().unwrap();
    assert!(is_limited && status.success(), "{status}");
}

fn watch_through_a_shortage_of_threads(url: &str) {
    let viewer = Viewer::start(settings(url));
    viewer.more_frames(3);
    // The limit does not bind root. Unlike the bare system call, libc's changes every thread.
    if geteuid().is_root() {
        // SAFETY: takes no pointers.
        assert_eq!(unsafe { libc::setuid(65534) }, 0);
    }
    let usual = getrlimit(Resource::Nproc);
    setrlimit(Resource::Nproc, Rlimit { current: Some(1), ..usual }).unwrap();
    println!("limited");
    eventually("the cause is named", || {
        viewer.failures().iter().any(|failure| failure.message.contains("cannot start a thread"))
    });
    setrlimit(Resource::Nproc, usual).unwrap();
    viewer.more_frames(3);
}

/// A pipe in which the next write blocks.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

#[test]
fn a_node_whose_output_nobody_reads_works_answers_and_stops() {
    let mut node = Node::start(&file_camera());
    let ((_stdout, unread_stdout), (_stderr, unread_stderr)) = (full_pipe(), full_pipe());
    node.restart_with_output(unread_stdout.into(), unread_stderr.into());
    eventually("frames are examined", || node.count("file", "examined") >= 3);
    assert!(node.status()["sinks"][0]["backlog"].as_u64().unwrap() > 0);
    node.stop();
}

#[test]
fn dropped_log_lines_are_counted_and_the_last_ones_reach_a_reader_that_returns() {
    let mut node = Node::start(&file_camera());
    let (stderr, unread_stderr) = full_pipe();
    node.restart_with_output(Stdio::null(), unread_stderr.into());
    // Each failed reload logs a line.
    node.rewrite("not TOML");
    eventually("a line is dropped", || {
        for _ in 0..100 {
            node.signal(libc::SIGHUP);
            std::thread::sleep(Duration::from_millis(1));
        }
        let metrics = node.get("/metrics").unwrap().1;
        metrics.lines().filter_map(|line| line.strip_prefix("watchpost_log_lines_dropped_total ")).any(|it| it != "0")
    });
    let reader = std::thread::spawn(move || std::io::read_to_string(stderr).unwrap());
    node.stop();
    assert!(reader.join().unwrap().contains("log lines were dropped"));
}

#[test]
fn half_sent_requests_are_closed_and_shut_out_neither_probes_nor_streams() {
    let node = Node::start(&file_camera());
    let send = |text: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", node.port)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        socket.write_all(text.as_bytes()).unwrap();
        socket
    };
    let mut stream = BufReader::new(send("GET /api/stream HTTP/1.0\r\n\r\n")).lines().map(Result::unwrap);
    assert!(stream.any(|line| line == "event: status"));
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
    let before = descriptors();

    let half_body = "POST /api/login HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{";
    let halves = ["", "GET /healthz HTTP/1.1\r\nHost: loc", half_body];
    let stalled: Vec<_> = halves.into_iter().cycle().take(450).map(send).collect();
    assert_eq!(node.get("/healthz").unwrap().0, 200);
    assert!(descriptors() < before + 300);

    let mut answer = String::new();
    for mut socket in stalled {
        answer.clear();
        let outcome = socket.read_to_string(&mut answer).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    }
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");

    let now = node.status()["uptime_seconds"].as_u64().unwrap();
    let uptime = |line: String| {
        serde_json::from_str::<serde_json::Value>(line.strip_prefix("data: ")?).ok()?["uptime_seconds"].as_u64()
    };
    assert!(stream.filter_map(uptime).any(|uptime| uptime > now), "the stream was cut");
}
