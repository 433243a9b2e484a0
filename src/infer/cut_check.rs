//! Checking a cut graph against the graph as it was exported.

use anyhow::{Context, Result, ensure};

use super::builder::{BuildOptions, Setup, VariantBuilder};
use super::check::{LEAST_AGREEMENT, Probe, SAME_BOX_IOU};
use super::crop_care;
use super::runtime::Runtime;
use crate::model::Device;
use crate::types::Size;

/// A static export also quantises its grid and strides, which shifts its boxes by a few pixels. A cut has exact ones.
const SAME_QUANTISED_BOX_IOU: f32 = 0.6;

impl VariantBuilder<'_> {
    /// Gives up the cut unless it finds the boxes that the exported graph finds.
    pub fn verify_cut(&mut self) -> Result<()> {
        if self.cut.is_err() {
            return Ok(());
        }
        // Another runtime may manage what this one could not.
        let key = format!("{:?}", (self.description.layout, Runtime::OpenVino.library().ok()));
        let verdict = match self.cache.get::<Result<f32, String>>("cut", &key) {
            Some(verdict) => verdict,
            None => {
                tracing::info!("preparing {} for this machine, which is done once", self.request.model.name);
                let verdict = self.try_cut(self.plain()?).map_err(|error| error.to_string());
                self.cache.put("cut", &key, &verdict);
                verdict
            }
        };
        match verdict {
            Ok(care) => self.crop_care = care,
            Err(fault) => self.cut = Err(anyhow::anyhow!(fault)),
        }
        Ok(())
    }

    /// Returns the care that its crops need. A quantised export is compared in floats, since its own scores may be ruined.
    fn try_cut(&self, setup: Setup) -> Result<f32> {
        let classes = self.all_classes();
        let options = BuildOptions::for_check(&classes, Device::Cpu);
        let probe = Probe::new(self.description.size.unwrap_or(self.trial_canvas(Device::Cpu)));
        let exported = probe.boxes(&mut self.build_from(None, setup, options)?.session()?, 1)?;
        let mut session = self.build(setup, options)?.session()?;
        let least_iou = if self.was_quantised() { SAME_QUANTISED_BOX_IOU } else { SAME_BOX_IOU };
        let agreement = exported.agreement_at(&probe.boxes(&mut session, 1)?, least_iou);
        ensure!(agreement >= LEAST_AGREEMENT, "cutting it changes its boxes");
        Probe::new(Size::new(128, 256)).outputs(&mut session, 1).context("it takes only one size")?;
        crop_care::measure(&mut session)
    }
}
