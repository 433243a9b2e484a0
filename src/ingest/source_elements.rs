//! The start of a pipeline: the elements that read a source.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use gstreamer::{self as gst, prelude::*};

use super::connection::Connection;
use super::elements;
use super::settings::{SourceSettings, Transport};
use super::{Cause, Failure, Source, cuda_context, decode, rtsp};
use crate::types::SecretUrl;

/// The rest of the pipeline grows when the video's format is known.
pub(super) fn pipeline(source: &Source, connection: &Arc<Connection>) -> anyhow::Result<gst::Pipeline> {
    let settings = &connection.settings;
    let chain = match source {
        Source::Rtsp(url) => vec![rtsp::source(url, settings, connection)?],
        Source::Http(url) => vec![http(url, settings)?, parser()?],
        Source::V4l2(path) => vec![device(path)?, parser()?],
        Source::Path(path) => vec![file(path)?, parser()?],
    };
    let pipeline = gst::Pipeline::new();
    cuda_context::share(&pipeline);
    if matches!(source, Source::Rtsp(_)) && settings.transport == Transport::Tcp {
        // With a clock, a packet that the camera skipped is awaited for as long as the camera's time is ahead of ours.
        pipeline.use_clock(gst::Clock::NONE);
    }
    pipeline.add_many(&chain)?;
    let last = &chain[chain.len() - 1];
    if chain.len() > 1 {
        chain[0].link(last)?;
    }
    decode::on_new_pads(last, connection);
    Ok(pipeline)
}

fn parser() -> anyhow::Result<gst::Element> {
    let parser = elements::element("parsebin")?;
    parser.connect("element-added", false, |values| {
        // Otherwise it waits for ever for a second kind of part.
        let added = values[1].get::<gst::Element>().ok()?;
        if added.factory()?.name() == "multipartdemux" {
            added.set_property("single-stream", true);
        }
        None
    });
    Ok(parser)
}

fn file(path: &Path) -> anyhow::Result<gst::Element> {
    std::fs::File::open(path)?;
    // Only GIO takes a name that is not UTF-8.
    let (factory, property, value) = match path.to_str() {
        Some(text) => ("filesrc", "location", text.to_value()),
        None => ("giosrc", "file", gio::File::for_path(path).to_value()),
    };
    let source = elements::element(factory)?;
    source.set_property_from_value(property, &value);
    Ok(source)
}

fn device(path: &Path) -> anyhow::Result<gst::Element> {
    match std::fs::File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(Failure::new(Cause::NotFound, path.display()).into());
        }
        opened => opened.with_context(|| format!("cannot open {}; join the `video` group", path.display()))?,
    };
    let source = elements::element("v4l2src")?;
    source.set_property("device", path.to_str().context("the path is not valid UTF-8")?);
    Ok(source)
}

fn http(url: &SecretUrl, settings: &SourceSettings) -> anyhow::Result<gst::Element> {
    let source = elements::element("souphttpsrc")?;
    source.set_property("location", url.without_credentials().as_str());
    source.set_property("is-live", true);
    // MJPEG has no timestamps, and without them every frame would be decoded.
    source.set_property("do-timestamp", true);
    source.set_property("retries", 0i32);
    source.set_property("ssl-strict", settings.tls_verify);
    if let Some(database) = settings.authorities()? {
        source.set_property("tls-database", database);
    }
    if let Some((user, password)) = settings.credentials() {
        source.set_property("user-id", user);
        source.set_property("user-pw", password.expose());
    }
    Ok(source)
}
