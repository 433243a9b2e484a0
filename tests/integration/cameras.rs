//! Cameras that bend the rules. Each test is one kind of fault.

mod descriptions;
mod handshakes;
mod http;
mod ipv6;
mod limits;
mod losses;
mod numbering;
mod parsing;
mod protocols;
mod secret_paths;
mod stalls;
mod turned;
mod whole_pictures;

use std::collections::HashMap;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::asset;
use crate::support::camera::{RtspCamera, Seen, play, settings};
use crate::support::process::ffmpeg;
use crate::support::proxy::Proxy;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    Retina,
    Rtspsrc,
}

const CLIENTS: [Client; 2] = [Client::Retina, Client::Rtspsrc];

fn with_each_client<T: Clone>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = (T, Client)> {
    cases.into_iter().flat_map(|case| CLIENTS.map(|client| (case.clone(), client)))
}

fn proxy_for(client: Client, camera: &RtspCamera) -> Proxy {
    let proxy = Proxy::to(camera.port);
    proxy.faults.lock().needs_options = client == Client::Rtspsrc;
    proxy
}

/// Real footage at 10 fps, where a missing reference shows. Each frame takes several RTP packets.
struct Footage {
    path: PathBuf,
    codec: &'static str,
    /// The [`Seen::cells`] of each, by its [`Seen::luma`].
    pictures: HashMap<String, [u8; 16]>,
    _folder: TempDir,
}

impl Footage {
    fn h264(options: &str) -> Self {
        Self::encode("h264", &format!("-c:v libx264 -preset veryfast -bf 0 -x264-params scenecut=0:{options}"))
    }

    fn h265() -> Self {
        Self::encode("h265", "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=20:scenecut=0")
    }

    fn encode(codec: &'static str, encoder: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("footage.mp4");
        ffmpeg(&asset("vtest.mp4"), &format!("-frames:v 600 -s 192x144 {encoder}"), &path);
        let pictures = play(settings(path.to_str().unwrap()), 100.0)
            .0
            .into_iter()
            .map(|frame| (frame.luma, frame.cells))
            .collect();
        Self { path, codec, pictures, _folder: folder }
    }

    fn camera(&self) -> RtspCamera {
        let (path, codec) = (self.path.display(), self.codec);
        RtspCamera::start(&format!(
            "filesrc location={path} ! qtdemux ! {codec}parse ! rtp{codec}pay name=pay0 mtu=120 config-interval=-1"
        ))
    }

    #[track_caller]
    fn assert_whole(&self, frames: &[Seen], what: &str) {
        let spoilt: Vec<_> =
            frames.iter().filter(|frame| !self.pictures.contains_key(&frame.luma)).map(|frame| frame.index).collect();
        assert!(spoilt.is_empty(), "{what}: frames {spoilt:?} are not pictures of the footage");
    }

    /// Concealed pictures differ a little from the camera's. Grey ones differ by 50 or more.
    #[track_caller]
    fn assert_close(&self, frames: &[Seen], what: &str) {
        for frame in frames {
            let difference = |cells: &[u8; 16]| cells.iter().zip(frame.cells).map(|(a, b)| a.abs_diff(b)).max();
            let least = self.pictures.values().filter_map(difference).min().unwrap();
            assert!(least <= 25, "{what}: frame {} is {least} from any picture of the footage", frame.index);
        }
    }
}
