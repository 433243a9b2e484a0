//! A program written for the released library, which relies on every method of `Output` being called.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use watchpost::config::{Config, Overrides};
use watchpost::engine::{Analyzer, CameraState, FrameReport, Output, Pipeline, Stop};
use watchpost::types::{Counts, Crossings, EndReason, Event, EventKind, Size};

use crate::events::still_scene;
use crate::support::eventually;
use crate::support::process::model;

const TOTALS: Crossings = Crossings { forward: 7, backward: 9 };
const HIGHEST_TRACK: u64 = 500;

#[derive(Default)]
struct Recorder {
    events: Mutex<Vec<Event>>,
    calls: Mutex<BTreeSet<String>>,
}

impl Recorder {
    fn note(&self, call: String) {
        self.calls.lock().insert(call);
    }

    #[track_caller]
    fn wait_for(&self, call: &str) {
        eventually(call, || self.calls.lock().contains(call));
    }

    fn tracks(&self, kind: &EventKind) -> BTreeSet<u64> {
        let events = self.events.lock();
        events.iter().filter(|event| event.kind == *kind).map(|event| event.subject.as_ref().unwrap().track).collect()
    }
}

impl Output for Recorder {
    fn frame(&self, report: &FrameReport<'_>) {
        let Size { width, height } = report.frame.picture().size;
        self.note(format!("{}: {} objects in {width}x{height}", report.message.camera, report.message.objects.len()));
    }

    fn event(&self, event: &Event) {
        self.events.lock().push(event.clone());
    }

    fn counts(&self, camera: &str, counts: &Counts) {
        if counts.lines.get("kerb") == Some(&TOTALS) {
            self.note(format!("{camera}: {} tracks and the saved totals", counts.total));
        }
    }

    fn saved_counts(&self, _: &str) -> Counts {
        let mut counts = Counts::default();
        counts.lines.insert("kerb".into(), TOTALS);
        counts
    }

    fn is_switched_off(&self, camera: &str) -> bool {
        camera == "yard"
    }

    fn highest_track(&self) -> u64 {
        HIGHEST_TRACK
    }

    fn camera_added(&self, camera: &str) {
        self.note(format!("{camera}: added"));
    }

    fn camera_online(&self, camera: &str, online: bool) {
        self.note(format!("{camera}: online is {online}"));
    }

    fn camera_removed(&self, camera: &str) {
        self.note(format!("{camera}: removed"));
    }
}

fn config(clip: &Path) -> Config {
    let text = "[defaults]\nloop = true\ndeadline = '1m'\nlines.kerb.points = [[0.5, 0], [0.5, 1]]\n\
                [cameras]\ngate.url = '${CLIP}'\nyard.url = '${CLIP}'";
    let mut overrides = Overrides::default();
    overrides.model = Some(model());
    overrides.labels = Some(vec!["person".into()]);
    let variable = |_: &str| Some(clip.display().to_string());
    Config::from_bytes(text.as_bytes(), Path::new("watchpost.toml"), &overrides, &variable).unwrap()
}

#[test]
fn a_pipeline_asks_and_tells_its_output_as_released() {
    let (folder, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
    let mut config = config(&still_scene(folder.path(), 60, 2, "null"));
    let pipeline = Pipeline::new(recorder.clone()).unwrap();
    pipeline.apply(&config).unwrap();
    for call in ["added", "online is true", "3 objects in 768x576", "3 tracks and the saved totals"] {
        recorder.wait_for(&format!("gate: {call}"));
    }
    let status = pipeline.status();
    assert!(pipeline.is_ready() && pipeline.stuck().is_none());
    assert_eq!(status.cameras["gate"].state, CameraState::Online);
    assert_eq!(status.cameras["yard"].state, CameraState::Offline);

    config.cameras.remove("gate");
    pipeline.apply(&config).unwrap();
    recorder.wait_for("gate: removed");
    pipeline.shutdown();
    let started = recorder.tracks(&EventKind::ObjectStart);
    assert!(started.len() == 3 && started.iter().all(|track| *track > HIGHEST_TRACK), "{started:?}");
    assert_eq!(recorder.tracks(&EventKind::ObjectEnd { reason: EndReason::Reload }), started);
}

#[test]
fn an_analyzer_reads_a_file_to_its_end() {
    let (folder, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
    let clip = still_scene(folder.path(), 3, 2, "null");
    let config = config(&clip);
    let (name, camera) = config.camera("gate").unwrap();
    let analyzer = Analyzer::new(&config, camera).unwrap();
    assert_eq!(&*analyzer.detector().unwrap().labels[0], "person");
    analyzer.analyze(&clip, name.clone(), recorder.clone(), &Stop::default()).unwrap();
    assert_eq!(recorder.tracks(&EventKind::ObjectEnd { reason: EndReason::EndOfFile }).len(), 3);
}
