//! The editor's routes: all that it sets for a camera, saved as changes that merge with the file's own.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::shapes::{check_against_file, writable};
use super::state::{Refusal, Web};
use crate::config::{CameraDrawing, DrawingEdit, EditError};
use crate::engine::Service;

#[derive(Serialize, JsonSchema)]
pub(super) struct DescribedDrawing {
    drawing: CameraDrawing,
    toml: String,
    /// About what is valid, but may not do what its owner hopes.
    warnings: Vec<String>,
    /// Why it cannot be saved now.
    read_only: Option<String>,
}

fn describe(service: &Service, camera: &str, drawing: CameraDrawing) -> DescribedDrawing {
    let read_only = match writable(service) {
        Ok(file) => file.drawing(camera).err().map(|error| error.to_string()),
        Err(why) => Some(why.into()),
    };
    DescribedDrawing { toml: drawing.to_toml(camera), warnings: drawing.warnings(), drawing, read_only }
}

/// In a second step, so that an error can name the key.
fn parse(edit: &Value) -> Result<DrawingEdit, EditError> {
    serde_path_to_error::deserialize(edit)
        .map_err(|error| EditError::Invalid(error.to_string().trim_start_matches("drawing.").into()))
}

pub(super) async fn read(
    State(web): State<Web>,
    Path(camera): Path<String>,
) -> Result<Json<DescribedDrawing>, Refusal> {
    web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let in_file = service.config_file().and_then(|file| file.drawing(&camera).ok());
        let drawing = in_file.or_else(|| CameraDrawing::of(&service.config(), &camera)).unwrap_or_default();
        Ok(Json(describe(service, &camera, drawing)))
    })
    .await
}

pub(super) async fn check(
    State(web): State<Web>,
    Path(camera): Path<String>,
    Json(edit): Json<Value>,
) -> Result<Json<DescribedDrawing>, Refusal> {
    web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let edit = DrawingEdit { overwrite: true, ..parse(&edit)? };
        let warnings = check_against_file(service, |file| file.check_drawing(&camera, &edit))?;
        let mut described = describe(service, &camera, edit.drawing);
        described.warnings.extend(warnings);
        Ok(Json(described))
    })
    .await
}

pub(super) async fn save(
    State(web): State<Web>,
    Path(camera): Path<String>,
    Json(edit): Json<Value>,
) -> Result<Json<DescribedDrawing>, Refusal> {
    web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let file = writable(service).map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?;
        let saved = file.save_drawing(&camera, &parse(&edit)?)?;
        tracing::info!("camera {camera}: the console saved its changes to the config file");
        Ok(Json(describe(service, &camera, saved)))
    })
    .await
}
