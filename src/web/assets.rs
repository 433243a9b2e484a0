//! The console's files, embedded in the binary.

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use super::state::Web;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "icon.svg" "base.css" "pages.css" "stage.css"
    "api.js" "camera.js" "condition.js" "counts.js" "dom.js" "draft.js" "editor.js" "event_card.js" "events.js"
    "fields.js" "figures.js" "filters.js" "geometry.js" "health.js" "live.js" "login.js" "main.js" "pictures.js"
    "plot.js" "saving.js" "sketch.js" "stage.js" "wall.js"
);

pub(super) async fn console_page() -> Html<&'static str> {
    Html(include_str!("assets/index.html"))
}

pub(super) fn login_page() -> Response {
    Html(include_str!("assets/login.html")).into_response()
}

pub(super) async fn openapi(State(web): State<Web>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], web.openapi)
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => ([(header::CONTENT_TYPE, kind)], *text).into_response(),
        None => (StatusCode::NOT_FOUND, "no such file\n").into_response(),
    }
}
