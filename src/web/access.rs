//! Who may ask, from where, and what a browser may do with the answer.

use std::net::IpAddr;

use axum::extract::{Extension, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::assets;
use super::guesses::Peer;
use super::state::{Refusal, Web};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Hashes have one length, so not even the token's length shows in the timing.
pub(super) fn is_token(offered: &str, token: &str) -> bool {
    Sha256::digest(offered).ct_eq(&Sha256::digest(token)[..]).into()
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, offered) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| offered.trim())
}

fn needs_no_bearer(web: &Web, headers: &HeaderMap) -> bool {
    web.service.config().http.token.as_ref().is_none_or(|token| web.logins.knows(headers, token.expose()))
}

/// Answers at once, so it is only for a request that [`need_token`] has let in.
pub(super) fn is_allowed(web: &Web, headers: &HeaderMap) -> bool {
    let config = web.service.config();
    let offered_and_right = bearer(headers).zip(config.http.token.as_ref());
    offered_and_right.is_some_and(|(offered, token)| is_token(offered, token.expose())) || needs_no_bearer(web, headers)
}

pub(super) async fn need_token(
    State(web): State<Web>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    if needs_no_bearer(&web, headers)
        || (bearer(headers).is_some() && web.guesses.check(peer, || is_allowed(&web, headers)).await)
    {
        return next.run(request).await;
    }
    let body = match request.uri().path() {
        "/" => assets::login_page(),
        _ => "this needs the token\n".into_response(),
    };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
}

/// Whether no stranger's DNS can point this name here.
fn cannot_be_rebound(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().to_ascii_lowercase();
        name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// Keeps out the pages of other sites that the operator's browser has open.
pub(super) async fn need_own_site(State(web): State<Web>, request: Request, next: Next) -> Result<Response, Refusal> {
    let host = text(request.headers(), header::HOST);
    // With a token any name will do: a rebound one has neither the token nor the cookie.
    if web.service.config().http.token.is_none() && !host.is_none_or(cannot_be_rebound) {
        let why = "without a token, only localhost and IP addresses are served; set `token` in [http] to use a name";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    let is_own = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
    };
    if !text(request.headers(), header::ORIGIN).is_none_or(is_own) {
        let why = "Origin differs from Host: other sites may not ask, and a proxy must pass Host on unchanged";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    Ok(next.run(request).await)
}

pub(super) async fn restrict_browser(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
