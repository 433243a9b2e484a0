//! `watchpost probe`: what a camera really sends, or why it cannot be read.

mod block;
mod survey;
mod target;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::cli::output::print;
use crate::config::{CameraConfig, ConfigError};
use crate::draw::Sheet;
use crate::ingest::Cause;
use crate::prepare::Resampler;
use crate::types::{Frame, Rect, Span};
use survey::Survey;

/// Beyond this many seconds, the blind time after each reconnect is worth a word.
const LONG_KEYFRAME_INTERVAL: f64 = 4.5;

#[derive(clap::Args)]
pub struct ProbeArgs {
    #[command(flatten)]
    target: target::TargetArgs,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// Save a picture at the camera's full size
    #[arg(long, value_name = "OUT.jpg")]
    save: Option<PathBuf>,
    /// How long to measure
    #[arg(long, default_value = "4s")]
    duration: Span,
    /// How long to wait for the first keyframe, and again for the second
    #[arg(long, default_value = "15s", value_name = "DURATION")]
    keyframe_wait: Span,
}

pub fn run(args: ProbeArgs) -> Result<()> {
    for (flag, span) in [("--duration", args.duration), ("--keyframe-wait", args.keyframe_wait)] {
        if !(Span::secs(1)..=Span::secs(600)).contains(&span) {
            bail!(ConfigError::usage(flag, format!("{span} is out of range; use 1s to 10m")));
        }
    }
    let is_jpeg = |path: &Path| {
        path.extension().is_some_and(|it| ["jpg", "jpeg"].iter().any(|ending| it.eq_ignore_ascii_case(ending)))
    };
    if args.save.as_deref().is_some_and(|path| !is_jpeg(path)) {
        bail!(ConfigError::usage("--save", "the picture is a JPEG; end its name with .jpg"));
    }
    let (name, camera) = args.target.camera()?;
    let settings = camera.ingest().ok_or_else(|| ConfigError::usage("", "the camera has no `url`"))?;
    let source = settings.source.clone();
    tracing::info!("probing {source}");
    let (survey, frame) = match survey::take(settings, args.duration.0, args.keyframe_wait.0) {
        Ok(found) => found,
        Err(failure) => {
            let message = format!("{failure}{}", next_step(failure.cause));
            if args.json {
                print(json!({"ok": false, "source": source, "cause": failure.cause, "message": message}))?;
            }
            bail!(message);
        }
    };
    let hints = if source.is_live() { hints(&survey, &camera) } else { Vec::new() };
    let block = block::write(name.as_deref(), &source, &camera);
    if args.json {
        let mut report = json!({"ok": true, "source": source});
        report
            .as_object_mut()
            .into_iter()
            .zip(json!(survey).as_object().cloned())
            .for_each(|(all, more)| all.extend(more));
        (report["hints"], report["config"]) = (json!(hints), json!(block));
        print(report)?;
    } else {
        let hints: String = hints.iter().map(|hint| format!("Hint: {hint}.\n")).collect();
        print(format!("source             {source}\n{survey}\n{hints}\nFor watchpost.toml:\n\n{}", block.trim_end()))?;
    }
    args.save.map_or(Ok(()), |path| {
        save(&frame, &path).with_context(|| format!("cannot save the picture as {}", path.display()))
    })
}

/// A failure names the config's keys. This adds what to do with the command itself.
fn next_step(cause: Cause) -> &'static str {
    match cause {
        Cause::Unauthorized => " (here: --username and --password-file). Many cameras lock after a few failed logins",
        Cause::NotFound => ". Each maker has its own; the camera's manual or web page gives it",
        Cause::Tls => " (here: --ca-file or --insecure)",
        Cause::NoKeyframe => ", switch off its smart codec (such as H.264+), or raise --keyframe-wait",
        Cause::Stalled => "; check the network, or raise --timeout for a camera that pauses",
        Cause::Closed => "; check its limit on clients, and that the URL is a stream and not a single picture",
        Cause::Decoder => "; try --decoder software",
        _ => "",
    }
}

fn hints(survey: &Survey, camera: &CameraConfig) -> Vec<String> {
    let mut hints = Vec::new();
    let (long_side, size) = (survey.width.max(survey.height), camera.size);
    if long_side > 2 * size {
        let ratio = (f64::from(long_side) / f64::from(size)).powi(2);
        hints.push(format!(
            "this stream has {ratio:.0} times the pixels of a whole-frame scan (`size = {size}`). A sub-stream of \
             {size} to {} pixels across is cheaper to decode; keep this one for small, distant objects",
            2 * size
        ));
    }
    if let Some(fps) = survey.fps.filter(|fps| *fps < 0.9 * camera.fps) {
        hints.push(format!("it sends {fps} frames a second, fewer than `fps = {}` asks for", camera.fps));
    }
    if survey.has_keyframes && survey.keyframe_interval_seconds.is_none_or(|it| it > LONG_KEYFRAME_INTERVAL) {
        hints.push("after a reconnect nothing is seen until a keyframe; set the camera's interval to 1 or 2 s".into());
    }
    hints
}

fn save(frame: &Frame, path: &Path) -> Result<()> {
    let (size, area) = (frame.size(), Rect::whole(frame.size()));
    let sheet = Sheet { rgb: Resampler::default().copy(&frame.view(), area, size)?, size, area };
    std::fs::write(path, sheet.to_jpeg(90)?)?;
    tracing::info!("saved {}", path.display());
    Ok(())
}
