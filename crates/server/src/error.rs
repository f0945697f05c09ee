//! The request error type, and its conversion to the JSON format that each API's clients expect.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tolka::ErrorKind;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Messages are truncated to this length, since they may quote a field of any size.
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The name of the invalid field.
    field: Option<&'static str>,
    /// OpenAI's error code.
    code: Option<&'static str>,
    /// A cause that is logged but not sent to the client, since it may contain server paths.
    pub internal_cause: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let message = message.to_string();
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
        Self { status, message, field: None, code: None, internal_cause: None }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn invalid_field(name: &'static str, reason: impl std::fmt::Display) -> Self {
        Self { field: Some(name), ..Self::bad_request(format!("`{name}` {reason}")) }
    }

    pub fn internal(cause: impl ToString) -> Self {
        let error = Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed; its log has the cause");
        Self { internal_cause: Some(cause.to_string()), ..error }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Whether the same request may succeed later.
    pub fn is_overload(&self) -> bool {
        [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&self.status)
    }

    /// Builds the error response, in OpenAI's format if `path` starts with `/v1/` and in LibreTranslate's otherwise.
    pub fn into_api_response(self, path: &str) -> Response {
        let error_type = if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        let body = match path.starts_with("/v1/") {
            true => json!({"message": self.message, "type": error_type, "param": self.field, "code": self.code}),
            false => json!(self.message),
        };
        let mut response = (self.status, Json(json!({ "error": body }))).into_response();
        if self.is_overload() {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        } else if self.status == StatusCode::UNAUTHORIZED {
            // This makes a browser prompt for the API key as a password.
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"tolka\""));
        }
        response
    }
}

/// Stores the error in a response extension. The middleware, which knows the request path, extracts and formats it.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// Recovers the error of an [`OutputBuffer`](crate::budget::OutputBuffer).
impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::internal)
    }
}

impl From<tolka::Error> for ApiError {
    fn from(error: tolka::Error) -> Self {
        match error {
            tolka::Error::Load { .. } | tolka::Error::Runtime(_) => Self::internal(error),
            tolka::Error::ExceedsMemoryBudget { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            tolka::Error::OutputRejected(cause) => cause.downcast().map_or_else(Self::internal, |api_error| *api_error),
            tolka::Error::MemoryBudgetInUse => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            tolka::Error::ModelNotFound { .. } => Self::new(StatusCode::NOT_FOUND, error).with_code("model_not_found"),
            _ => match error.kind() {
                ErrorKind::InvalidInput
                | ErrorKind::InputTooLong
                | ErrorKind::UnsupportedLanguage
                | ErrorKind::InvalidOption => Self::bad_request(error),
                _ => Self::internal(error),
            },
        }
    }
}
