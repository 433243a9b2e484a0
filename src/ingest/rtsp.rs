//! Sets up `rtspsrc`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use gio::prelude::*;
use gstreamer::{self as gst, glib, glib::translate::ToGlibPtr, prelude::*};
use gstreamer_rtsp_server::gst_rtsp::ffi as rtsp_ffi;

use super::connection::Connection;
use super::elements;
use super::settings::{SourceSettings, Transport};
use super::{Cause, Failure};
use crate::types::{Secret, SecretUrl};

pub(super) fn source(
    url: &SecretUrl,
    settings: &SourceSettings,
    connection: &Arc<Connection>,
) -> anyhow::Result<gst::Element> {
    let source = elements::element("rtspsrc")?;
    source.set_property("location", url.without_credentials().as_str());
    source.set_property_from_str("protocols", if settings.transport == Transport::Udp { "udp+tcp" } else { "tcp" });
    source.set_property("latency", 100u32);
    // Over TCP, plain RTP timestamps: the sampler judges them against arrival times itself.
    // Over UDP they must follow our clock, which times the wait for a packet that is out of order.
    source.set_property_from_str("buffer-mode", if settings.transport == Transport::Udp { "slave" } else { "none" });
    source.set_property("tcp-timeout", 5_000_000u64);
    source.set_property("timeout", 3_000_000u64);
    // The default of 100 ms lets a busy machine cut off its own TEARDOWN, and cameras have few sessions to spare.
    source.set_property("teardown-timeout", 1_000_000_000u64);
    source.set_property("user-agent", concat!("watchpost/", env!("CARGO_PKG_VERSION")));
    if let Some((user, password)) = settings.credentials() {
        log_in_once(&source, &user, password);
    }
    if url.expose().scheme() == "rtsps" {
        check_certificates(&source, settings, connection)?;
    }
    let chosen = AtomicBool::new(false);
    source.connect("select-stream", false, move |values| {
        let caps = values[2].get::<gst::Caps>().ok();
        let is_video =
            caps.is_some_and(|caps| caps.structure(0).is_some_and(|fields| fields.get("media") == Ok("video")));
        Some((is_video && !chosen.swap(true, Relaxed)).to_value())
    });
    note_arrivals(&source, connection);
    Ok(source)
}

/// `rtspsrc` repeats a refused login eight times, which locks many cameras. It gives up when it has no password,
/// so the password is withdrawn once a request goes out for the second time.
fn log_in_once(source: &gst::Element, user: &str, password: Secret) {
    source.set_property("user-id", user);
    source.set_property("user-pw", password.expose());
    let previous = AtomicU32::new(0);
    source.connect("before-send", false, move |values| {
        let mut method = 0;
        // SAFETY: the signal's argument is a GstRTSPMessage that outlives this call; the bindings cannot read one.
        unsafe {
            let message = glib::gobject_ffi::g_value_get_boxed(values[1].to_glib_none().0);
            rtsp_ffi::gst_rtsp_message_parse_request(
                message.cast(),
                &mut method,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
            );
        }
        let repeated = previous.swap(method, Relaxed) == method;
        if let Ok(source) = values[0].get::<gst::Element>() {
            // Keep-alives repeat too, and need the password when the nonce expires.
            let withdraw = repeated && source.src_pads().is_empty();
            source.set_property("user-pw", (!withdraw).then(|| password.expose()));
        }
        Some(true.to_value())
    });
}

fn check_certificates(
    source: &gst::Element,
    settings: &SourceSettings,
    connection: &Arc<Connection>,
) -> anyhow::Result<()> {
    anyhow::ensure!(gio::TlsBackend::default().supports_tls(), "rtsps:// needs TLS support; install glib-networking");
    if let Some(database) = settings.authorities()? {
        source.set_property("tls-database", database);
    }
    let (verify, ca_file, connection) = (settings.tls_verify, settings.ca_file.clone(), Arc::downgrade(connection));
    // Emitted only for a certificate that failed validation.
    source.connect("accept-certificate", false, move |values| {
        let presented = values[2].get::<gio::TlsCertificate>().ok();
        // Cameras sign their own certificates for names nobody uses; the very same certificate is proof enough.
        let trusted = ca_file.iter().flat_map(|path| gio::TlsCertificate::list_new_from_file(path).unwrap_or_default());
        let accepted =
            !verify || presented.is_some_and(|presented| trusted.into_iter().any(|known| known.is_same(&presented)));
        if let Some(connection) = connection.upgrade().filter(|_| !accepted) {
            let flags = values[3].get::<gio::TlsCertificateFlags>().unwrap_or(gio::TlsCertificateFlags::GENERIC_ERROR);
            let reason = match flags {
                _ if flags.contains(gio::TlsCertificateFlags::UNKNOWN_CA) => "is self-signed or from an unknown CA",
                _ if flags.contains(gio::TlsCertificateFlags::BAD_IDENTITY) => "is for another name",
                _ => "is expired or not valid",
            };
            connection.fail(Failure::new(Cause::Tls, format!("the certificate {reason}")));
        }
        Some(accepted.to_value())
    });
    Ok(())
}

/// Packets wait in the jitter buffer while the decoder is busy, so their arrival is noted on the way in.
fn note_arrivals(source: &gst::Element, connection: &Arc<Connection>) {
    let connection = Arc::downgrade(connection);
    source.connect("new-manager", false, move |values| {
        let connection = connection.clone();
        values[1].get::<gst::Element>().ok()?.connect("new-jitterbuffer", false, move |values| {
            let jitter_buffer = values[1].get::<gst::Element>().ok()?;
            for (pad, entering) in [("sink", true), ("src", false)] {
                let connection = connection.clone();
                jitter_buffer.static_pad(pad)?.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
                    let mut header = [0; 8];
                    if let (Some(connection), Some(packet)) = (connection.upgrade(), probe.buffer())
                        && packet.copy_to_slice(0, &mut header).is_ok()
                    {
                        connection.packet(u16::from_be_bytes([header[2], header[3]]), entering);
                    }
                    gst::PadProbeReturn::Ok
                });
            }
            None
        });
        None
    });
}
