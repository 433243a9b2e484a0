//! The commands that need GStreamer, or the config that describes its sources.

mod analyze;
mod annotate;
mod check;
mod demo;
mod doctor;
mod plan;
mod probe;
mod results;
mod run;
mod serve;

use super::process;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch cameras and deliver what they see
    Run(run::Args),
    /// Analyse videos, pictures or folders as fast as possible, dropping nothing
    Analyze(analyze::Args),
    /// Run the whole live path on loopback, with nothing to set up
    Demo(demo::Args),
    /// Validate a config, with no network and no model load
    Check(check::Args),
    /// Measure how many cameras fit on this machine, and what they cost
    Plan(plan::Args),
    /// Show what a camera really sends, or why it cannot be read
    Probe(probe::Args),
    /// List runtimes, devices, decoders and sinks, each problem with its fix
    Doctor(doctor::Args),
    /// Serve a clip as RTSP cameras on 127.0.0.1
    #[command(hide = true)]
    Cameras(demo::CamerasArgs),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    if matches!(command, Command::Run(_) | Command::Demo(_)) {
        process::prepare_service()?;
    }
    match command {
        Command::Run(args) => run::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Cameras(args) => demo::serve_cameras(args),
    }
}
