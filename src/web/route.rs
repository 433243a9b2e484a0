//! One route: its handler, who may use it, and what the API's description says about it.

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::state::Web;

/// Who may use a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    /// Anyone but another site's page.
    Visitors,
    /// Visitors with the token, if there is one.
    Operators,
}

pub(super) type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

pub struct ApiRoute {
    pub method: Method,
    pub path: &'static str,
    pub audience: Audience,
    pub(super) handler: MethodRouter<Web>,
    pub(super) summary: &'static str,
    pub(super) query: Option<MakeSchema>,
    /// The name and meaning of each request header that it reads.
    pub(super) headers: Vec<(&'static str, &'static str)>,
    pub(super) body: Option<MakeSchema>,
    pub(super) responses: Vec<ApiResponse>,
}

pub(super) struct ApiResponse {
    pub status: u16,
    pub meaning: &'static str,
    pub media_type: Option<&'static str>,
    pub schema: Option<MakeSchema>,
}

impl Audience {
    pub(super) fn route<T: 'static>(
        self,
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Web>,
    ) -> ApiRoute {
        let filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        ApiRoute {
            method,
            path,
            audience: self,
            handler: on(filter, handler),
            summary: "",
            query: None,
            headers: Vec::new(),
            body: None,
            responses: Vec::new(),
        }
    }

    pub(super) fn get<T: 'static>(self, path: &'static str, handler: impl Handler<T, Web>) -> ApiRoute {
        self.route(Method::GET, path, handler)
    }
}

impl ApiRoute {
    pub(super) fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(super) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(super) fn header(mut self, name: &'static str, meaning: &'static str) -> Self {
        self.headers.push((name, meaning));
        self
    }

    pub(super) fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(T::json_schema), ..self }
    }

    pub(super) fn status(mut self, status: u16, meaning: &'static str) -> Self {
        self.responses.push(ApiResponse { status, meaning, media_type: None, schema: None });
        self
    }

    pub(super) fn content(mut self, status: u16, media_type: &'static str, meaning: &'static str) -> Self {
        self.responses.push(ApiResponse { status, meaning, media_type: Some(media_type), schema: None });
        self
    }

    pub(super) fn json<T: JsonSchema>(mut self, meaning: &'static str) -> Self {
        let media_type = Some("application/json");
        self.responses.push(ApiResponse { status: 200, meaning, media_type, schema: Some(T::json_schema) });
        self
    }
}
