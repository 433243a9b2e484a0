//! Builds the chain from a source's pad to sampled frames.

use std::sync::Arc;

use anyhow::Context;
use gstreamer::{self as gst, prelude::*};
use gstreamer_app as gst_app;

use super::connection::Connection;
use super::elements;
use super::pixels::{complete_colorimetry, offer_any_strides};
use super::shown::tagged_turn;
use super::{Cause, Codec, Failure, Profile};
use crate::types::Size;

pub(super) const DECODER_NAME: &str = "decoder";

fn fragment(description: &str) -> anyhow::Result<gst::Element> {
    let factories = description.split('!').filter_map(|part| part.split_whitespace().next());
    if let Some(absent) =
        factories.filter(|word| !word.contains('/')).find(|word| gst::ElementFactory::find(word).is_none())
    {
        return Err(elements::missing_element(absent));
    }
    // A fragment that ends in caps needs an element after them.
    let ends_in_caps = description.rsplit('!').next().is_some_and(|last| last.trim().starts_with("video/"));
    let description = if ends_in_caps { format!("{description} ! identity") } else { description.to_owned() };
    Ok(gst::parse::bin_from_description(&description, true)?.upcast())
}

fn pad_of(element: &gst::Element, name: &str) -> anyhow::Result<gst::Pad> {
    element.static_pad(name).with_context(|| format!("{} has no {name} pad", element.name()))
}

/// Adds `chain` to the running pipeline behind `pad`.
fn append(pipeline: &gst::Pipeline, pad: &gst::Pad, chain: &[gst::Element]) -> anyhow::Result<()> {
    pipeline.add_many(chain)?;
    if chain.len() > 1 {
        gst::Element::link_many(chain)?;
    }
    for element in chain.iter().rev() {
        element.sync_state_with_parent()?;
    }
    pad.link(&pad_of(&chain[0], "sink")?)?;
    Ok(())
}

/// Calls [`attach`] for each pad that `element` grows.
pub(super) fn on_new_pads(element: &gst::Element, connection: &Arc<Connection>) {
    let connection = Arc::downgrade(connection);
    element.connect_pad_added(move |element, pad| {
        if let (Some(connection), Some(pipeline)) = (connection.upgrade(), element.parent().and_downcast()) {
            attach(&pipeline, pad, &connection).unwrap_or_else(|error| connection.fail(error.into()));
        }
    });
}

fn attach(pipeline: &gst::Pipeline, pad: &gst::Pad, connection: &Arc<Connection>) -> anyhow::Result<()> {
    let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
    let Some(fields) = caps.structure(0) else { return Ok(()) };
    let kind = fields.name().as_str();
    let is_rtp = kind == "application/x-rtp";
    let is_video = is_rtp || kind.starts_with("video/") || kind.starts_with("image/");
    if !is_video || pipeline.by_name("frames").is_some() {
        return Ok(());
    }
    let encoding = if is_rtp { fields.get("encoding-name").unwrap_or("JPEG") } else { kind };
    const ANNEX_B: &str = "stream-format=byte-stream,alignment=au";
    let (codec, depayloader, parser) = match encoding {
        "H264" | "video/x-h264" => (Codec::H264, "rtph264depay", format!("h264parse ! video/x-h264,{ANNEX_B}")),
        "H265" | "video/x-h265" => (Codec::H265, "rtph265depay", format!("h265parse ! video/x-h265,{ANNEX_B}")),
        "JPEG" | "image/jpeg" => (Codec::Mjpeg, "rtpjpegdepay", "identity".into()),
        "video/x-raw" => {
            connection.chose("raw", "software", fields);
            return append(pipeline, pad, &sampling_tail(pad, None, connection)?);
        }
        other if is_rtp => return Err(Failure::new(Cause::UnsupportedCodec, other).into()),
        other => {
            connection.chose(other.trim_start_matches("video/").trim_start_matches("x-"), "software", fields);
            let decoder = elements::element("decodebin")?;
            decoder.set_property("force-sw-decoders", true);
            on_new_pads(&decoder, connection);
            return append(pipeline, pad, &[decoder]);
        }
    };
    if !connection.settings.source.is_live() && !has_container(pipeline) {
        // The parser makes timestamps up, in decoding order.
        connection.ignore_timestamps();
    }
    let profile = Profile::choose(&connection.settings.decoder, codec)?;
    connection.chose(&codec.to_string(), &profile.name, fields);
    let parser = fragment(&if is_rtp { format!("{depayloader} ! {parser}") } else { parser })?;
    let decoder =
        fragment(&profile.decode[&codec].replace("{threads}", &connection.settings.decode_threads.to_string()))?;
    decoder.set_property("name", DECODER_NAME);
    release_frames_at_once_if_safe(&decoder)?;
    let weak = Arc::downgrade(connection);
    pad_of(&decoder, "sink")?.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        pass_if(weak.upgrade().zip(probe.buffer()).is_some_and(|(connection, unit)| connection.coded(codec, unit)))
    });
    let tail = sampling_tail(&pad_of(&decoder, "src")?, profile.convert.as_deref(), connection)?;
    append(pipeline, pad, &[vec![parser, decoder], tail].concat())
}

/// A Jetson's decoder holds back up to ten frames unless told otherwise, which is safe only without B-frames.
/// Of the profiles, only H.264's baseline rules those out.
fn release_frames_at_once_if_safe(decoder: &gst::Element) -> anyhow::Result<()> {
    const PROPERTY: &str = "disable-dpb";
    let parts = decoder.downcast_ref::<gst::Bin>().into_iter().flat_map(|bin| bin.iterate_recurse()).flatten();
    // A profile that sets it knows its cameras.
    for part in parts.filter(|part| part.find_property(PROPERTY).is_some() && !part.property::<bool>(PROPERTY)) {
        pad_of(&part, "sink")?.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, probe| {
            if let Some(gst::EventView::Caps(format)) = probe.event().map(|event| event.view())
                && let Some(part) = pad.parent_element()
            {
                let profile = format.caps().structure(0).and_then(|fields| fields.get::<&str>("profile").ok());
                part.set_property(PROPERTY, matches!(profile, Some("baseline" | "constrained-baseline")));
            }
            gst::PadProbeReturn::Ok
        });
    }
    Ok(())
}

fn has_container(pipeline: &gst::Pipeline) -> bool {
    let factories = pipeline.iterate_recurse().into_iter().flatten().filter(|element| !element.is::<gst::Bin>());
    factories.filter_map(|element| element.factory()).any(|factory| factory.has_type(gst::ElementFactoryType::DEMUXER))
}

fn pass_if(wanted: bool) -> gst::PadProbeReturn {
    // With these bindings, `Drop` makes GStreamer 1.22 log a critical for every buffer. `Handled` discards it too.
    if wanted { gst::PadProbeReturn::Ok } else { gst::PadProbeReturn::Handled }
}

/// Samples at `decoded`, so that only sampled frames are downloaded, turned and converted.
fn sampling_tail(
    decoded: &gst::Pad,
    convert: Option<&str>,
    connection: &Arc<Connection>,
) -> anyhow::Result<Vec<gst::Element>> {
    let weak = Arc::downgrade(connection);
    decoded.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        pass_if(weak.upgrade().zip(probe.buffer()).is_some_and(|(connection, frame)| connection.decoded(frame)))
    });
    let weak = Arc::downgrade(connection);
    decoded.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, probe| {
        if let Some(gst::EventView::Caps(format)) = probe.event().map(|event| event.view())
            && let (Some(connection), Ok(info)) = (weak.upgrade(), gstreamer_video::VideoInfo::from_caps(format.caps()))
        {
            connection.resized(Size::new(info.width(), info.height()));
        }
        // Phones store their video sideways, with a tag.
        if let Some(gst::EventView::Tag(tags)) = probe.event().map(|event| event.view())
            && let Some(turn) = tags.tag().get::<gst::tags::ImageOrientation>().and_then(|tag| tagged_turn(tag.get()))
            && let Some(connection) = weak.upgrade()
        {
            connection.set_turn(turn);
        }
        gst::PadProbeReturn::Ok
    });
    let mut tail = Vec::from_iter(convert.map(fragment).transpose()?);
    let converter = elements::element("videoconvert")?;
    // A V4L2 element that is offered a pool stops copying when its own few buffers run low.
    let facts = connection.facts();
    offer_any_strides(&pad_of(&converter, "sink")?, facts.decoder == "software" && facts.codec != "raw");
    complete_colorimetry(&pad_of(&converter, "sink")?);
    tail.push(converter);
    let weak = Arc::downgrade(connection);
    let sink = gst_app::AppSink::builder()
        .name("frames")
        .caps(&gst::Caps::builder("video/x-raw").field("format", gst::List::new(["I420", "NV12", "GRAY8"])).build())
        .sync(connection.settings.paced && !connection.settings.source.is_live())
        .enable_last_sample(false)
        .callbacks(
            gst_app::AppSinkCallbacks::builder()
                .new_sample(move |sink| {
                    let sample = sink.pull_sample().map_err(|_| gst::FlowError::Flushing)?;
                    weak.upgrade().ok_or(gst::FlowError::Flushing)?.deliver(&sample);
                    Ok(gst::FlowSuccess::Ok)
                })
                .build(),
        )
        .build();
    tail.push(sink.upcast());
    Ok(tail)
}
