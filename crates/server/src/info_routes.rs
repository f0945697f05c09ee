//! The routes that describe the server: its web page, its OpenAPI specification and its metrics.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{Html, Response};
use axum::routing::get;

use crate::CatalogService;

/// The content security policy: the page loads no external resources, connects only to its server, and cannot be
/// framed.
const PAGE_SECURITY_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; connect-src 'self'; frame-ancestors 'none'";

pub fn build_routes() -> Router<CatalogService> {
    let openapi_spec = include_str!("openapi.json").replacen("VERSION", env!("CARGO_PKG_VERSION"), 1);
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, PAGE_SECURITY_POLICY)], Html(include_str!("page.html")))))
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], openapi_spec)))
        .route("/metrics", get(get_metrics))
}

async fn get_metrics(State(CatalogService { state, catalog, .. }): State<CatalogService>) -> Response {
    // One model may be listed for several pairs.
    let mut model_bytes = BTreeMap::<_, usize>::new();
    catalog.models().iter().for_each(|model| *model_bytes.entry(model.name).or_default() += model.bytes);
    model_bytes.into_iter().for_each(|(name, bytes)| state.metrics.set_model_bytes(name, bytes));
    state.metrics.encode_response(&state.budget)
}
