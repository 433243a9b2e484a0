//! `watchpost check`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::output;
use crate::config::{CameraShapes, Config, Overrides, Shard};
use crate::infer;
use crate::ingest::Source;
use crate::model::is_path;
use crate::table::counted;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The config file
    #[arg(short, long, value_name = "FILE", env = "WATCHPOST_CONFIG")]
    config: Option<PathBuf>,
    /// Show the effective settings as JSON, with secrets hidden
    #[arg(long)]
    print: bool,
    /// Show only this share of the cameras; I counts from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

fn named_files(config: &Config) -> BTreeSet<&Path> {
    let cameras = || config.cameras.values().filter(|camera| camera.enabled);
    let sources = config.models.values().map(|settings| settings.source.as_str());
    let sources = sources.chain(config.stages.values().map(|stage| stage.model.as_str()));
    let models = cameras().filter_map(|camera| camera.model.as_deref()).chain(sources).filter(|name| is_path(name));
    let recordings = cameras().filter_map(|camera| match &camera.url {
        Some(Source::Path(path)) => Some(path.as_path()),
        _ => None,
    });
    models.map(Path::new).chain(recordings).chain(cameras().filter_map(|camera| camera.ca_file.as_deref())).collect()
}

/// What is wrong with the keys of each stage whose file is on this machine, or left for watchpost to guess.
fn stage_advice(config: &Config) -> Vec<String> {
    let mut advice = Vec::new();
    for (name, stage) in
        config.stages.iter().filter(|(_, stage)| is_path(&stage.model) && Path::new(&stage.model).exists())
    {
        match stage.model_file(&config.models).and_then(|file| infer::inspect(&file)) {
            Ok(found) => {
                advice.extend(found.assumptions.iter().map(|assumption| format!("stage {name}: {assumption}")))
            }
            Err(error) => advice.push(format!("stage {name} will not run: {error:#}")),
        }
    }
    advice
}

fn advice(config: &Config) -> Vec<String> {
    let of_camera = |(name, camera)| {
        CameraShapes::of(camera).warnings().into_iter().map(move |warning| format!("camera {name}: {warning}"))
    };
    config.cameras.iter().flat_map(of_camera).chain(config.alert_warnings()).chain(stage_advice(config)).collect()
}

pub fn run(args: CheckArgs) -> anyhow::Result<()> {
    let path = super::run::config_path(args.config)?;
    let loaded = Config::load(&path, &Overrides { shard: args.shard, ..Overrides::default() });
    let warnings = loaded.as_ref().map(advice).unwrap_or_default();
    if args.json && !args.print {
        let problems = loaded.as_ref().err().map_or(&[][..], |error| &error.problems);
        output::print(serde_json::json!({ "valid": loaded.is_ok(), "problems": problems, "warnings": warnings }))?;
    }
    let config = loaded?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    // Not errors: a file may be checked on another machine than the one that runs it.
    for path in named_files(&config).into_iter().filter(|path| !path.exists()) {
        tracing::warn!("{} does not exist on this machine", path.display());
    }
    if args.print {
        output::print(serde_json::to_string_pretty(&config.spelled_out())?)?;
    } else if !args.json {
        let all = counted(config.cameras.len() + config.elsewhere.len(), "camera");
        let share = args.shard.map(|shard| format!(", of which shard {shard} has {}", config.cameras.len()));
        eprintln!("{} is valid: {all}{}", path.display(), share.unwrap_or_default());
    }
    Ok(())
}
