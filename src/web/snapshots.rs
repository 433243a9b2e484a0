//! The pictures of tracks and cameras.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::service::{Jpeg, Service};

pub(super) async fn of_track(State(service): State<Arc<Service>>, Path(file): Path<String>) -> Response {
    let track = file.strip_suffix(".jpg").and_then(|track| track.parse().ok());
    let jpeg = track.and_then(|track| service.snapshots().of_track(track));
    respond(jpeg, "no snapshot of this track: it is unknown, not yet encoded, or over the [snapshots] quota\n")
}

pub(super) async fn of_camera(State(service): State<Arc<Service>>, Path(camera): Path<String>) -> Response {
    respond(service.snapshots().latest(&camera), "no snapshot: this camera is unknown, or has tracked nothing yet\n")
}

fn respond(jpeg: Option<Jpeg>, otherwise: &'static str) -> Response {
    // A better picture may replace it at any time.
    let headers = [(header::CONTENT_TYPE, "image/jpeg"), (header::CACHE_CONTROL, "no-store")];
    match jpeg {
        Some(jpeg) => (headers, Bytes::from_owner(jpeg)).into_response(),
        None => (StatusCode::NOT_FOUND, otherwise).into_response(),
    }
}
