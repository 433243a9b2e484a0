//! The tiers and models that a config asks for. Loading one changes nothing about the one that serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::loaded_stage::LoadedStage;
use super::open_tier::OpenTier;
use super::pin::pinned;
use super::tier::Tier;
use super::tier_list::TierSpec;
use super::{LoadedModel, Route};
use crate::config::{CameraConfig, Config};
use crate::infer::{self, Request};
use crate::model::{self, Device, ModelFile};
use crate::prepare::Mode;
use crate::types::{Name, same_label};

/// A candidate model has a tier of its own, with one worker, so that no serving frame waits for it.
#[derive(Clone)]
struct Candidate {
    open: Arc<OpenTier>,
    model: Arc<LoadedModel>,
}

#[derive(Default)]
pub(super) struct Deployment {
    pub tiers: Vec<Arc<OpenTier>>,
    /// By the cameras' `model`: an entry for each tier, empty where the model may not run.
    pub routes: BTreeMap<Option<String>, Vec<Option<Route>>>,
    /// By the cameras' `shadow`.
    candidates: BTreeMap<String, Candidate>,
    /// Those that a camera names.
    pub stages: BTreeMap<Name, Arc<LoadedStage>>,
}

/// The cameras that name one model.
struct ModelUsers<'a> {
    file: ModelFile,
    cameras: Vec<&'a CameraConfig>,
}

impl ModelUsers<'_> {
    /// The labels that any of them wants. `None` is all.
    fn labels(&self) -> Option<Vec<String>> {
        let lists: Option<Vec<_>> = self.cameras.iter().map(|camera| camera.labels.as_ref()).collect();
        let labels: BTreeSet<_> = lists?.into_iter().flatten().map(|label| label.to_lowercase()).collect();
        Some(labels.into_iter().collect())
    }

    fn request(&self, model: ModelFile, tier: &TierSpec) -> Request {
        Request {
            labels: self.labels(),
            size: self.cameras.iter().map(|camera| camera.size).max().unwrap_or_default(),
            packed: self.cameras.iter().any(|camera| camera.gate == Mode::Regions),
            needs_boxes: true,
            ..tier.request(model)
        }
    }

    /// Whether `lighter` knows every label that they want of their own model.
    fn can_use(&self, lighter: &ModelFile) -> anyhow::Result<bool> {
        let labels_of = |file| {
            let labels = infer::inspect(file)?.labels.into_iter().map(|label| label.to_string());
            anyhow::Ok(labels.filter(|label| label != model::UNUSED_LABEL).collect::<Vec<_>>())
        };
        let (wanted, known) = (self.labels().map_or_else(|| labels_of(&self.file), Ok)?, labels_of(lighter)?);
        Ok(wanted.iter().all(|label| known.iter().any(|known| same_label(known, label))))
    }
}

fn group_by<K: Ord>(config: &Config, key: impl Fn(&CameraConfig) -> K) -> BTreeMap<K, Vec<&CameraConfig>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for camera in config.cameras.values() {
        groups.entry(key(camera)).or_default().push(camera);
    }
    groups
}

impl Deployment {
    /// Loads what `config`'s cameras need on `tiers`, sharing whatever `old` already has of it.
    pub fn load(config: &Config, tiers: &[TierSpec], old: &Self) -> anyhow::Result<Self> {
        let mut new = Self::default();
        for spec in tiers {
            let kept = old.tiers.iter().find(|open| open.spec == *spec).cloned();
            new.tiers.push(kept.map_or_else(|| OpenTier::start(spec.clone()), Ok)?);
        }
        for (name, cameras) in group_by(config, |camera| camera.model.clone()) {
            let users = ModelUsers { file: model::resolve(name.as_deref(), &config.models)?, cameras };
            let route = |open: &Arc<OpenTier>| {
                new.load_route(open, &users, config, old).with_context(|| format!("tier {}", open.spec.name))
            };
            let routes = new.tiers.iter().map(route).collect::<anyhow::Result<Vec<_>>>()?;
            ensure!(
                routes.iter().any(Option::is_some),
                "no tier can run the model {}; check its `devices`, and the tiers' `device` and `model`",
                users.file.name
            );
            new.routes.insert(name, routes);
        }
        for (name, cameras) in group_by(config, |camera| camera.shadow.clone()) {
            let Some((name, first)) = name.zip(tiers.first()) else { continue };
            let users = ModelUsers { file: model::resolve(Some(&name), &config.models)?, cameras };
            let candidate = load_candidate(&name, &users, first, old);
            new.candidates.insert(name.clone(), candidate.with_context(|| format!("the shadow model {name}"))?);
        }
        for (name, settings) in &config.stages {
            if config.cameras.values().any(|camera| camera.stages.contains(name)) {
                let stage = LoadedStage::load(name, settings, config, tiers, old.stages.get(name).map(Arc::as_ref));
                new.stages.insert(name.clone(), Arc::new(stage));
            }
        }
        Ok(new)
    }

    fn load_route(
        &self,
        OpenTier { spec, tier }: &OpenTier,
        users: &ModelUsers,
        config: &Config,
        old: &Self,
    ) -> anyhow::Result<Option<Route>> {
        let lighter =
            spec.config.model.as_deref().map(|name| model::resolve(Some(name), &config.models)).transpose()?;
        if let Some(lighter) = &lighter
            && !users.can_use(lighter)?
        {
            let (tier, own, lighter) = (&spec.name, &users.file.name, &lighter.name);
            tracing::warn!(
                "tier {tier} will not serve cameras with the model {own}: {lighter} lacks some of their labels"
            );
            return Ok(None);
        }
        let file = lighter.unwrap_or_else(|| users.file.clone());
        let (device, has_peers) = (if spec.on_cpu { Device::Cpu } else { spec.config.device }, self.tiers.len() > 1);
        if has_peers && device != Device::Auto && !file.devices.is_empty() && !file.devices.contains(&device) {
            return Ok(None);
        }
        let request = users.request(file, spec);
        if let Some(kept) =
            old.all_routes().find(|route| Arc::ptr_eq(&route.tier, tier) && route.model.serves(&request))
        {
            return Ok(Some(kept.clone()));
        }
        let model = pinned(&spec.config, || {
            let mut model = LoadedModel::load(request)?;
            // With one tier there is nothing to compare, and its first batches tell its cost.
            if has_peers || model.info().input.max_batch > 1 {
                model.calibrate()?;
            }
            Ok(model)
        })?;
        // `auto` fell back to the CPU for this model. Two tiers on the same cores would count them twice.
        let fell_back = !spec.on_cpu && model.info().device == Device::Cpu;
        if fell_back && self.tiers.iter().any(|other| other.spec.on_cpu && other.spec.config.model.is_none()) {
            return Ok(None);
        }
        Ok(Some(Route { tier: tier.clone(), model: Arc::new(model) }))
    }

    /// Has each tier watch the models of this deployment, in place of those of the last.
    pub fn activate(&self) {
        for OpenTier { tier, .. } in self.tiers.iter().map(Arc::as_ref) {
            let own = self.all_routes().filter(|route| Arc::ptr_eq(&route.tier, tier));
            tier.set_models(own.map(|route| route.model.clone()).collect());
        }
    }

    fn all_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.values().flatten().flatten()
    }

    /// The tiers that cameras are routed between.
    pub fn serving_tiers(&self) -> impl Iterator<Item = &Arc<Tier>> {
        self.tiers.iter().map(|open| &open.tier)
    }

    /// Those of candidates and stages, which no frame waits for.
    pub fn side_tiers(&self) -> impl Iterator<Item = &Arc<Tier>> {
        let of_stages = self.stages.values().flat_map(|stage| stage.tiers());
        self.candidates.values().map(|candidate| &candidate.open.tier).chain(of_stages)
    }

    pub fn all_tiers(&self) -> impl Iterator<Item = &Arc<Tier>> {
        self.serving_tiers().chain(self.side_tiers())
    }

    pub fn first_route(&self, camera: &CameraConfig) -> Option<&Route> {
        self.routes.get(&camera.model)?.iter().flatten().next()
    }

    pub fn stages_of(&self, camera: &CameraConfig) -> Vec<Arc<LoadedStage>> {
        camera.stages.iter().filter_map(|name| self.stages.get(name)).cloned().collect()
    }

    pub fn shadow_route(&self, camera: &CameraConfig) -> Option<Route> {
        let Candidate { open, model } = self.candidates.get(camera.shadow.as_ref()?)?;
        Some(Route { tier: open.tier.clone(), model: model.clone() })
    }
}

fn load_candidate(name: &str, users: &ModelUsers, first: &TierSpec, old: &Deployment) -> anyhow::Result<Candidate> {
    let request =
        Request { sessions: 1, packed: false, max_batch: Some(1), ..users.request(users.file.clone(), first) };
    if let Some(kept) = old.candidates.get(name).filter(|candidate| candidate.model.serves(&request)) {
        return Ok(kept.clone());
    }
    let mut spec = TierSpec { name: format!("shadow {name}"), ..first.clone() };
    spec.config.workers = Some(1);
    let model = Arc::new(pinned(&spec.config, || LoadedModel::load(request))?);
    let open = OpenTier::start(spec)?;
    open.tier.set_models(vec![model.clone()]);
    Ok(Candidate { open, model })
}
