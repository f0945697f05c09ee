//! The routes of `marian-server`, which has one model and one set of options.

use std::io::{self, Write};
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use tolka::{Translation, Translator};

use crate::ServerState;
use crate::websocket::{self, Message};

pub fn build_routes(
    state: Arc<ServerState>,
    translator: Translator,
    print_line: impl Fn(&mut dyn Write, &Translation, usize) -> io::Result<()> + Send + Sync + 'static,
) -> Router {
    let context = Arc::new((state.clone(), translator, print_line));
    let handle_message = move |message: Message| {
        let context = context.clone();
        async move {
            let (state, translator, print_line) = &*context;
            websocket::translate_lines(state, translator.stream(), &message, print_line).await
        }
    };
    let metrics_state = state.clone();
    let websocket_route =
        get(async move |request: Request| websocket::upgrade_connection(state, request, handle_message));
    Router::new()
        .route("/translate", websocket_route.clone())
        .route("/translate/", websocket_route)
        .route("/metrics", get(async move || metrics_state.metrics.encode_response(&metrics_state.budget)))
}
