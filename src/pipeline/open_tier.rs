//! A tier that is closed once nothing uses it.

use std::sync::Arc;

use super::tier::Tier;
use super::tier_list::TierSpec;

pub(super) struct OpenTier {
    pub spec: TierSpec,
    pub tier: Arc<Tier>,
}

impl OpenTier {
    pub fn start(spec: TierSpec) -> anyhow::Result<Arc<Self>> {
        let tier = Tier::start(spec.name.clone(), spec.config.clone(), spec.workers(), spec.yields)?;
        Ok(Arc::new(Self { spec, tier }))
    }
}

impl Drop for OpenTier {
    fn drop(&mut self) {
        self.tier.close();
    }
}
