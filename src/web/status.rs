//! How the node is doing: health, readiness, status and metrics.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::metrics;
use crate::engine::{Service, Status};

pub(super) async fn json(State(service): State<Arc<Service>>) -> Json<Status> {
    Json(status(service).await)
}

pub(super) async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    (kind, metrics::render(status(service).await))
}

pub(super) async fn health(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    match service.pipeline.stuck() {
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "stuck\n"),
    }
}

pub(super) async fn readiness(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    if service.pipeline.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no detector serves\n")
    }
}

/// Takes every camera's lock, so it stays off the threads that the sinks run on.
async fn status(service: Arc<Service>) -> Status {
    tokio::task::spawn_blocking(move || service.status()).await.unwrap_or_default()
}
