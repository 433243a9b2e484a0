//! The engine over files: as fast as it can, dropping nothing.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::camera::{Admission, Camera};
use super::deployment::Deployment;
use super::output::Output;
use crate::config::{CameraConfig, Config};
use crate::detect::Info;
use crate::ingest::{Player, Source, Stop};
use crate::types::{EndReason, Name};

pub struct Analyzer {
    camera: CameraConfig,
    deployment: Deployment,
}

impl Analyzer {
    /// Loads `camera`'s model on the first tier of `config`.
    pub fn new(config: &Config, camera: &CameraConfig) -> anyhow::Result<Self> {
        let camera = &CameraConfig { shadow: None, ..camera.clone() };
        let mut config = Config { cameras: [("file".into(), camera.clone())].into(), ..config.clone() };
        config.tiers.resize_with(1, Default::default);
        // One frame is out at a time, so all threads work on it.
        config.tiers[0].workers = Some(1);
        config.tiers[0].model = None;
        config.tiers[0].max_batch = Some(1);
        Ok(Self { camera: camera.clone(), deployment: Deployment::default().changed_to(&config)? })
    }

    pub fn detector(&self) -> Option<&Info> {
        self.deployment.first_route(&self.camera).map(|route| route.detector.info())
    }

    /// Analyses one video or picture as the camera `name`. What was read before an error has been reported.
    pub fn analyze(&self, path: &Path, name: Name, output: Arc<dyn Output>, stop: &Stop) -> anyhow::Result<()> {
        let config = CameraConfig { url: Some(Source::Path(path.into())), ..self.camera.clone() };
        let settings = config.ingest_once().context("no source")?;
        let route = self.deployment.first_route(&config).context("no detector")?;
        let camera = Camera::new(name, &config, Admission::Blocking, output, Arc::default());
        camera.set_route(Some(route.clone()), 1.0);
        let played = Player::new(settings, camera.clone()).play(stop);
        camera.stopped("end of file", if stop.is_raised() { EndReason::Shutdown } else { EndReason::EndOfFile });
        camera.settle(Instant::now() + Duration::from_secs(3600));
        route.tier.forget(camera.id);
        played?;
        let status = camera.status();
        let tracking_ms = status.tracking.sum() * 1e3 / status.tracking.count().max(1) as f64;
        tracing::debug!(
            "{}: {} frames examined, {} skipped; tracking took {tracking_ms:.3} ms a frame",
            camera.name,
            status.examined,
            status.skipped
        );
        let counts = route.tier.counts();
        tracing::debug!(
            "so far: {} pixels of regions on {} of canvases, in {:.3} s",
            counts.patch_pixels,
            counts.canvas_pixels,
            counts.busy_seconds
        );
        match status.dropped {
            0 => Ok(()),
            count => bail!(
                "{}: {count} frames could not be examined: {}",
                path.display(),
                route.tier.last_error().unwrap_or_default()
            ),
        }
    }
}

impl Drop for Analyzer {
    fn drop(&mut self) {
        self.deployment.close_all_but(&Deployment::default());
    }
}
