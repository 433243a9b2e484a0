//! The browsers that are logged in, and their cookies.

use std::collections::VecDeque;
use std::io::Read;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// Beyond this the oldest login ends.
const MOST_LOGINS: usize = 256;

pub(super) struct Logins {
    /// It holds the port, because a browser shares cookies between the nodes on one host.
    cookie: String,
    open: Mutex<VecDeque<(Proof, Instant)>>,
}

type Proof = [u8; 32];

/// Depends on the token, so that a new token ends every login.
fn proof(key: &str, token: &str) -> Proof {
    Sha256::new().chain_update(Sha256::digest(token)).chain_update(key).finalize().into()
}

impl Logins {
    pub fn new(port: u16) -> Self {
        Self { cookie: format!("watchpost_{port}"), open: Mutex::default() }
    }

    fn offered(&self, headers: &HeaderMap, token: &str) -> Option<Proof> {
        let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.collect::<Vec<_>>().join(";");
        let key = cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(&self.cookie)?.strip_prefix('='))?;
        Some(proof(key, token))
    }

    pub fn knows(&self, headers: &HeaderMap, token: &str) -> bool {
        self.offered(headers, token).is_some_and(|offered| {
            self.open.lock().iter().any(|(known, since)| known.ct_eq(&offered).into() && since.elapsed() < LIFETIME)
        })
    }

    /// Starts a login, and returns the response that sets its cookie.
    pub fn log_in(&self, request: &HeaderMap, token: &str) -> std::io::Result<Response> {
        let mut random = [0; 32];
        std::fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        let key = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut open = self.open.lock();
        open.truncate(MOST_LOGINS - 1);
        open.push_front((proof(&key, token), Instant::now()));
        Ok(self.set_cookie(&key, LIFETIME, request))
    }

    /// Ends the request's login, and returns the response that clears its cookie.
    pub fn log_out(&self, request: &HeaderMap, token: Option<&str>) -> Response {
        let offered = token.and_then(|token| self.offered(request, token));
        self.open.lock().retain(|(known, _)| Some(*known) != offered);
        self.set_cookie("", Duration::ZERO, request)
    }

    fn set_cookie(&self, key: &str, lifetime: Duration, request: &HeaderMap) -> Response {
        let behind_tls = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let (age, secure) = (lifetime.as_secs(), if behind_tls { "; Secure" } else { "" });
        let cookie = format!("{}={key}; Path=/; Max-Age={age}; HttpOnly; SameSite=Strict{secure}", self.cookie);
        (StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)]).into_response()
    }
}
