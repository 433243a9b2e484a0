//! An event's picture and clip.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::access;
use super::state::{Refusal, Web};
use crate::service::EvidenceState;
use crate::store::EvidenceKind;

const POLL: Duration = Duration::from_millis(200);

pub(super) async fn picture(State(web): State<Web>, Path(id): Path<String>) -> Result<Response, Refusal> {
    let jpeg = fetch(&web, id, EvidenceKind::Picture).await?;
    Ok(([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response())
}

/// Browsers ask for ranges, to read the index at the file's end and to seek.
pub(super) async fn clip(
    State(web): State<Web>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let mp4 = fetch(&web, id, EvidenceKind::Clip).await?;
    let common = [(header::CONTENT_TYPE, "video/mp4"), (header::ACCEPT_RANGES, "bytes")];
    let asked = access::text(&headers, header::RANGE).and_then(|text| http_range_header::parse_range_header(text).ok());
    Ok(match asked.map(|asked| asked.validate(mp4.len() as u64)) {
        Some(Ok(ranges)) if ranges.len() == 1 => {
            let (first, last) = (*ranges[0].start() as usize, *ranges[0].end() as usize);
            let range = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", mp4.len()))];
            (StatusCode::PARTIAL_CONTENT, common, range, mp4.slice(first..=last)).into_response()
        }
        Some(Err(_)) => {
            (StatusCode::RANGE_NOT_SATISFIABLE, [(header::CONTENT_RANGE, format!("bytes */{}", mp4.len()))])
                .into_response()
        }
        _ => (common, mp4).into_response(),
    })
}

/// Waits for a clip that is being recorded, so that an alert's link works as soon as it is sent.
async fn fetch(web: &Web, id: String, kind: EvidenceKind) -> Result<Bytes, Refusal> {
    while web.service.is_recording(&id, kind) {
        tokio::time::sleep(POLL).await;
    }
    web.run_blocking(move |service| match service.evidence(&id, kind).map_err(Refusal::internal)? {
        EvidenceState::Ready(content) => Ok(Bytes::from_owner(content)),
        EvidenceState::Absent(why) => {
            Err(Refusal::new(StatusCode::NOT_FOUND, format!("no such {}: {why}", kind.field())))
        }
        EvidenceState::Recording => {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "it is being recorded; ask again"))
        }
    })
    .await
}
