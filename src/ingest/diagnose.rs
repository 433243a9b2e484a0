//! Finds out why a camera cannot be reached. GStreamer reports DNS, refused and timed-out connects alike,
//! so this tries again with a plain socket.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use native_tls::{Certificate, HandshakeError, TlsConnector};

use super::{Cause, Failure, SourceSettings};

const TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn why_unreachable(settings: &SourceSettings) -> Option<Failure> {
    let url = settings.source.url()?.expose();
    let host = url.host_str()?.trim_matches(['[', ']']);
    let port = url.port_or_known_default().unwrap_or(if url.scheme() == "rtsps" { 322 } else { 554 });
    let Ok(addresses) = (host, port).to_socket_addrs() else { return Some(Failure::new(Cause::Dns, host)) };
    let mut failure = None;
    for address in addresses.take(2) {
        let cause = match TcpStream::connect_timeout(&address, TIMEOUT) {
            Ok(socket) if url.scheme() == "https" && settings.tls_verify => {
                return why_untrusted(socket, host, settings);
            }
            Ok(_) => return None,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => Cause::Refused,
            Err(_) => Cause::Timeout,
        };
        failure = Some(Failure::new(cause, format!("{host} port {port}")));
    }
    failure
}

fn why_untrusted(socket: TcpStream, host: &str, settings: &SourceSettings) -> Option<Failure> {
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    let mut connector = TlsConnector::builder();
    if let Some(path) = &settings.ca_file {
        connector.disable_built_in_roots(true);
        for certificate in Certificate::stack_from_pem(&std::fs::read(path).ok()?).ok()? {
            connector.add_root_certificate(certificate);
        }
    }
    let HandshakeError::Failure(error) = connector.build().ok()?.connect(host, socket).err()? else { return None };
    // OpenSSL puts its verdict on the certificate last, in brackets.
    let text = error.to_string();
    let verdict = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).map(|(_, verdict)| verdict);
    Some(Failure::new(Cause::Tls, verdict.unwrap_or("the handshake failed")))
}
