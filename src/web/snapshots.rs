//! The pictures of tracks and cameras.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::state::{Refusal, Web};
use crate::service::{Jpeg, Service};

#[derive(Deserialize, JsonSchema)]
pub(super) struct SnapshotQuery {
    /// The id of one of the track's events. With it, the history is searched too.
    event: Option<String>,
}

pub(super) async fn of_track(
    State(web): State<Web>,
    Path(file): Path<String>,
    Query(query): Query<SnapshotQuery>,
) -> Result<Response, Refusal> {
    let track = file.strip_suffix(".jpg").and_then(|track| track.parse().ok());
    let mut jpeg = track.and_then(|track| web.service.snapshots().of_track(track));
    if let (None, Some(track), Some(event)) = (&jpeg, track, query.event) {
        let find = move |service: &Service| service.stored_snapshot(track, &event).map_err(Refusal::internal);
        jpeg = web.run_blocking(find).await?.map(Jpeg::from);
    }
    Ok(respond(jpeg, "no snapshot of this track: it is unknown, not yet encoded, or over the [snapshots] quota\n"))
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
