//! HTTP: the console and its API, health and metrics.

mod access;
mod assets;
mod events;
mod login;
mod metrics;
mod server;
mod shapes;
mod snapshots;
mod state;
mod views;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};

use crate::engine::{Service, Status};
use state::{Refusal, Web};

const LARGEST_REQUEST: usize = 1 << 20;

/// Who may use a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    /// Anyone but another site's page.
    Visitors,
    /// Visitors with the token, if there is one.
    Operators,
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub audience: Audience,
    handler: MethodRouter<Web>,
}

/// Everything that is served. A test holds `openapi.json` to this list.
pub fn routes() -> Vec<Route> {
    use Audience::{Anyone, Operators, Visitors};
    fn route<T: 'static>(
        method: Method,
        path: &'static str,
        audience: Audience,
        handler: impl Handler<T, Web>,
    ) -> Route {
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        Route { method, path, audience, handler: on(filter, handler) }
    }
    vec![
        route(Method::GET, "/healthz", Anyone, health),
        route(Method::GET, "/readyz", Anyone, readiness),
        route(Method::GET, "/assets/{file}", Visitors, assets::file),
        route(Method::POST, "/api/login", Visitors, login::log_in),
        route(Method::POST, "/api/logout", Visitors, login::log_out),
        route(Method::GET, "/", Operators, assets::console_page),
        route(Method::GET, "/metrics", Operators, metrics),
        route(Method::GET, "/api/openapi.json", Operators, assets::openapi),
        route(Method::GET, "/api/status", Operators, async |State(service)| Json(status(service).await)),
        route(Method::GET, "/api/console", Operators, console),
        route(Method::GET, "/api/events", Operators, events::recent),
        route(Method::GET, "/api/stream", Operators, events::stream),
        route(Method::GET, "/api/snapshots/{file}", Operators, snapshots::of_track),
        route(Method::GET, "/api/cameras/{camera}/snapshot.jpg", Operators, snapshots::of_camera),
        route(Method::GET, "/api/cameras/{camera}/view", Operators, views::of_camera),
        route(Method::GET, "/api/cameras/{camera}/shapes", Operators, shapes::read),
        route(Method::PUT, "/api/cameras/{camera}/shapes", Operators, shapes::save),
        route(Method::POST, "/api/cameras/{camera}/shapes/check", Operators, shapes::check),
        route(Method::GET, "/api/tiers/{tier}/canvas.jpg", Operators, views::of_tier),
    ]
}

/// Serves until it is dropped.
pub async fn serve(listener: tokio::net::TcpListener, service: Arc<Service>) {
    let web = Web::new(service, listener.local_addr().map_or(0, |address| address.port()));
    let add = |router: Router<Web>, audience| {
        let routes = routes().into_iter().filter(|route| route.audience == audience);
        // Innermost, so that no body is read for a request that is refused anyway.
        let read_body = middleware::from_fn(server::read_body_in_time);
        routes.fold(router, |router, route| router.route(route.path, route.handler.layer(read_body.clone())))
    };
    // A layer covers the routes that were added before it.
    let router = add(Router::new(), Audience::Operators);
    let router = router.layer(middleware::from_fn_with_state(web.clone(), access::need_token));
    let router = add(router, Audience::Visitors);
    let router = router.layer(middleware::from_fn_with_state(web.clone(), access::need_own_site));
    let router = add(router, Audience::Anyone)
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(middleware::map_response(access::restrict_browser))
        .with_state(web);
    server::accept(listener, router).await;
}

async fn console(State(service): State<Arc<Service>>) -> Json<Value> {
    Json(json!({"login": service.config().http.token.is_some(), "pictures": service.monitor().pictures()}))
}

/// Takes every camera's lock, so it stays off the threads that the sinks run on.
async fn status(service: Arc<Service>) -> Status {
    tokio::task::spawn_blocking(move || service.status()).await.unwrap_or_default()
}

async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    (kind, metrics::render(status(service).await))
}

async fn health(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    match service.pipeline.stuck() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "stuck\n"),
    }
}

async fn readiness(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    if service.pipeline.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no detector serves\n")
    }
}
