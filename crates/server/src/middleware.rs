//! The middleware that every request passes through: access control, limits and metrics.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use crate::error::{ApiError, Result};
use crate::fields::RequestFields;
use crate::libretranslate::{DOWNLOAD_ROUTE, UPLOAD_ROUTE};
use crate::{ServerState, access, memory_estimates};

/// Only POST requests run inference. Any other body holds at most an API key, as libretranslatepy's GET does.
const MAX_NON_POST_BODY_BYTES: usize = 4096;

/// Adds `/health` and the fallback handlers to `routes`, and wraps them in the middleware.
pub fn add_middleware(routes: Router, state: Arc<ServerState>) -> Router {
    routes
        .route("/health", get(Json(json!({"status": "ok"}))))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async |method: Method| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not accept {method}"))
        })
        .layer(middleware::from_fn_with_state(state, handle_request))
}

async fn handle_request(State(state): State<Arc<ServerState>>, request: Request, next: Next) -> Response {
    let request_guard = state.metrics.start_request(request.extensions().get().map_or("other", MatchedPath::as_str));
    let (uri, headers) = (request.uri().clone(), request.headers().clone());
    let origin_check = state.settings.check_origin(&headers);
    let result = match &origin_check {
        _ if uri.path() == "/health" && request.method() != Method::OPTIONS => Ok(next.run(request).await),
        Err(error) => Err(error.clone()),
        // A CORS preflight request carries no API key.
        Ok(Some(_)) if request.method() == Method::OPTIONS => Ok(StatusCode::NO_CONTENT.into_response()),
        Ok(_) => dispatch_request(&state, request, next).await,
    };
    let result = result.and_then(|mut response| response.extensions_mut().remove().map_or(Ok(response), Err));
    let mut response = result.unwrap_or_else(|error: ApiError| {
        state.log_error(&error);
        error.into_api_response(uri.path())
    });
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Ok(Some(origin)) = origin_check {
        access::add_cors_headers(origin, &headers, response.headers_mut());
    }
    request_guard.finish(response.status());
    response
}

async fn dispatch_request(state: &Arc<ServerState>, request: Request, next: Next) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let is_post = head.method == Method::POST;
    let reservation = state.budget.create_reservation(0);
    let route = head.extensions.get().map(MatchedPath::as_str);
    let max_bytes = match route {
        _ if !is_post => MAX_NON_POST_BODY_BYTES,
        Some(UPLOAD_ROUTE) => state.settings.max_upload,
        _ => state.settings.max_body,
    };
    let body = state.receive_body(body, max_bytes, &reservation).await?;
    let body_bytes = body.len();
    reservation.reserve_input(memory_estimates::PARSING_FACTOR * body_bytes)?;
    // A file's unguessable id authorizes its download, so that its URL need not contain the API key.
    let needs_key = route != Some(DOWNLOAD_ROUTE);
    head.extensions.insert(reservation.clone());

    let task_state = state.clone();
    let task = async move {
        let (mut fields, parse_result) = match RequestFields::from_query(&head) {
            Ok(fields) => (fields, Ok(())),
            Err(error) => (RequestFields::default(), Err(error)),
        };
        let parse_result = parse_result.and(fields.add_body(&head, body).await);
        if needs_key {
            task_state.settings.check_key(&head.headers, &fields)?;
        }
        parse_result?;
        head.extensions.insert(Arc::new(fields));
        Ok(next.run(Request::from_parts(head, Body::empty())).await)
    };
    if !is_post {
        return task.await;
    }
    // One large upload must not fill the queue.
    let queued_bytes = body_bytes.min(state.settings.max_body);
    let (response_head, response_body) = state.run_queued(queued_bytes, &reservation, task).await?.into_parts();
    let response_body = reservation.transfer_to(to_bytes(response_body, usize::MAX).await.map_err(ApiError::internal)?);
    reservation.release();
    Ok(Response::from_parts(response_head, response_body.into()))
}
