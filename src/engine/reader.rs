//! The thread that keeps one camera's source playing.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::camera::Camera;
use crate::ingest::{self, Player, Stop};
use crate::types::EndReason;

pub(super) const DISABLED: (&str, EndReason) = ("disabled", EndReason::CameraOffline);

pub(super) struct Running {
    pub camera: Arc<Camera>,
    pub reader: Option<(Arc<Stop>, JoinHandle<()>)>,
}

impl Running {
    pub fn start(&mut self, switched_on: bool, delay: Duration) {
        let config = self.camera.config();
        let Some(settings) = config.ingest().filter(|_| config.enabled && switched_on) else {
            return self.camera.stopped(DISABLED.0, DISABLED.1);
        };
        match start_reading(&self.camera, settings, delay) {
            Ok(reader) => self.reader = Some(reader),
            Err(error) => self.camera.failed(&error.into(), None),
        }
    }
}

fn start_reading(
    camera: &Arc<Camera>,
    settings: ingest::SourceSettings,
    delay: Duration,
) -> anyhow::Result<(Arc<Stop>, JoinHandle<()>)> {
    let (camera, stop) = (camera.clone(), Arc::new(Stop::default()));
    let raised = stop.clone();
    let thread = super::spawn("camera", move || {
        raised.wait(delay);
        let mut stream = Player::new(settings, camera.clone());
        loop {
            match super::contained(|| {
                Ok(stream.keep_playing(&raised, |failure, wait| camera.failed(failure, Some(wait))))
            }) {
                Ok(_) if raised.is_raised() => return,
                Ok(Ok(())) => return camera.stopped("end of file", EndReason::EndOfFile),
                Ok(Err(failure)) => return camera.failed(&failure, None),
                Err(panic) => camera.failed(&panic.into(), Some(Duration::from_secs(5))),
            }
            raised.wait(Duration::from_secs(5));
        }
    })?;
    Ok((stop, thread))
}
