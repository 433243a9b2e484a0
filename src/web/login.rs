//! Trades the token for a cookie, so that the browser never stores the token.

use axum::Json;
use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::is_token;
use super::guesses::Peer;
use super::state::{Refusal, Web};

#[derive(Deserialize, JsonSchema)]
pub(super) struct LoginRequest {
    token: String,
}

pub(super) async fn log_in(
    State(web): State<Web>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(login): Json<LoginRequest>,
) -> Result<Response, Refusal> {
    let config = web.service.config();
    let Some(token) = &config.http.token else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    if !web.guesses.check(peer, || is_token(login.token.trim(), token.expose())).await {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is wrong"));
    }
    web.logins.log_in(&headers, token.expose()).map_err(Refusal::internal)
}

pub(super) async fn log_out(State(web): State<Web>, headers: HeaderMap) -> Response {
    web.logins.log_out(&headers, web.service.config().http.token.as_ref().map(|token| token.expose()))
}
