//! Reads, checks and replaces a camera's zones, lines and masks as a whole.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::{Refusal, Web};
use crate::config::{CameraShapes, ConfigFile, EditError};
use crate::engine::Service;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ShapesEdit {
    // Read in a second step, so that an error can name the key.
    #[schemars(with = "CameraShapes")]
    shapes: Value,
    /// Saving needs the `revision` that came with the shapes.
    #[serde(default)]
    revision: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CurrentShapes {
    shapes: CameraShapes,
    toml: String,
    revision: Option<String>,
    /// Why they cannot be saved.
    read_only: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CheckedShapes {
    toml: String,
    /// About shapes that are valid, but may not do what their owner hopes.
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SavedShapes {
    toml: String,
    revision: String,
}

impl ShapesEdit {
    fn shapes(&self) -> Result<CameraShapes, Refusal> {
        serde_path_to_error::deserialize(&self.shapes).map_err(|error| EditError::Invalid(error.to_string()).into())
    }
}

impl From<EditError> for Refusal {
    fn from(error: EditError) -> Self {
        let status = match error {
            EditError::Changed | EditError::Conflict(_) => StatusCode::CONFLICT,
            EditError::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            EditError::File(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

/// The file to save to, or why there is none.
pub(super) fn writable(service: &Service) -> Result<ConfigFile, &'static str> {
    let file =
        service.config_file().ok_or("this node runs without a config file; start it with `run -c FILE` to save")?;
    let off = "saving is off; set `allow_edits = true` in [http], or paste the TOML into the config file";
    if service.config().http.allow_edits { Ok(file) } else { Err(off) }
}

/// Fails only if the edit itself is at fault. A file that is missing, or broken for other reasons, says nothing about it.
pub(super) fn check_against_file<T: Default>(
    service: &Service,
    check: impl FnOnce(ConfigFile) -> Result<T, EditError>,
) -> Result<T, EditError> {
    match service.config_file().map(check) {
        Some(checked @ (Ok(_) | Err(EditError::Invalid(_)))) => checked,
        _ => Ok(T::default()),
    }
}

pub(super) async fn read(State(web): State<Web>, Path(camera): Path<String>) -> Result<Json<CurrentShapes>, Refusal> {
    let running = web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let file = writable(service).map_err(String::from);
        let (shapes, revision, read_only) =
            match file.and_then(|file| file.shapes(&camera).map_err(|error| error.to_string())) {
                Ok((shapes, revision)) => (shapes, Some(revision), None),
                Err(why) => (running, None, Some(why)),
            };
        let toml = shapes.to_toml(&camera);
        Ok(Json(CurrentShapes { shapes, toml, revision, read_only }))
    })
    .await
}

pub(super) async fn check(
    State(web): State<Web>,
    Path(camera): Path<String>,
    Json(edit): Json<ShapesEdit>,
) -> Result<Json<CheckedShapes>, Refusal> {
    web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let shapes = edit.shapes()?;
        check_against_file(service, |file| file.check(&camera, &shapes))?;
        Ok(Json(CheckedShapes { toml: shapes.to_toml(&camera), warnings: shapes.warnings() }))
    })
    .await
}

pub(super) async fn save(
    State(web): State<Web>,
    Path(camera): Path<String>,
    Json(edit): Json<ShapesEdit>,
) -> Result<Json<SavedShapes>, Refusal> {
    web.shapes(&camera)?;
    web.run_blocking(move |service| {
        let file = writable(service).map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?;
        let shapes = edit.shapes()?;
        let revision = file.save(&camera, &shapes, &edit.revision)?;
        tracing::info!("camera {camera}: the console saved its zones, lines and masks");
        Ok(Json(SavedShapes { toml: shapes.to_toml(&camera), revision }))
    })
    .await
}
