//! MediaMTX on loopback, with FFmpeg publishing a clip to it in a loop.

use std::net::{TcpStream, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use super::camera::USER;
use super::{eventually, free_port};

pub const PASSWORD: &str = "hunter2";

pub struct MediaServer {
    pub rtmp: u16,
    pub hls: u16,
    pub srt: u16,
    children: Vec<Child>,
    folder: TempDir,
}

/// It is killed even if the tests abort.
fn ending_with_us(program: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

impl MediaServer {
    /// Anyone may read `cam` and `live/cam`. `locked` needs [`USER`] and [`PASSWORD`].
    pub fn start(clip: &Path, hls_variant: &str) -> Self {
        let [rtsp, rtmp, hls] = [(); 3].map(|()| free_port());
        let srt = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "rtspAddress: 127.0.0.1:{rtsp}\nrtspTransports: [tcp]\nrtmpAddress: 127.0.0.1:{rtmp}\n\
             hlsAddress: 127.0.0.1:{hls}\nhlsVariant: {hls_variant}\nhlsAlwaysRemux: true\nsrtAddress: 127.0.0.1:{srt}\nwebrtc: false\n\
             authInternalUsers:\n\
             - {{user: any, permissions: [{{action: publish}}, {{action: read, path: '~cam$'}}]}}\n\
             - {{user: {USER}, pass: {PASSWORD}, permissions: [{{action: read}}]}}\n\
             paths: {{all_others: }}\n"
        );
        std::fs::write(folder.path().join("mediamtx.yml"), config).unwrap();
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        let server = ending_with_us("mediamtx").current_dir(&folder).stdout(log).spawn();
        let children = vec![server.expect("mediamtx is missing; run scripts/test, which installs it")];
        let mut server = Self { rtmp, hls, srt, children, folder };
        eventually("MediaMTX", || TcpStream::connect(("127.0.0.1", rtsp)).is_ok());
        let mut ffmpeg = ending_with_us("ffmpeg");
        ffmpeg
            .args(["-v", "error", "-re", "-stream_loop", "-1", "-i"])
            .arg(clip)
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        for path in ["cam", "live/cam", "locked"] {
            ffmpeg.args([
                "-t",
                "300",
                "-c",
                "copy",
                "-f",
                "rtsp",
                "-rtsp_transport",
                "tcp",
                &format!("rtsp://127.0.0.1:{rtsp}/{path}"),
            ]);
        }
        server.children.push(ffmpeg.spawn().unwrap());
        eventually("the streams", || server.log().matches("is converting into HLS").count() >= 3);
        server
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for MediaServer {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = (child.kill(), child.wait());
        }
        if std::thread::panicking() {
            eprintln!("--- MediaMTX's log ---\n{}", self.log());
        }
    }
}
