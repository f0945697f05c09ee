//! Marian's WebSocket protocol: a message contains lines, and its reply contains one LF-terminated line for each.
//!
//! The protocol cannot report errors, so an error closes the connection, with its message as the close reason.

mod frames;
mod lines;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use hyper::upgrade::Upgraded;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::frame::coding::CloseCode;

use self::frames::{CloseReason, FrameReader, FrameWriter};
pub use self::lines::translate_lines;
use crate::ServerState;
use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::receive::ReceiveBuffer;

/// The number of messages that are read ahead. Reading ahead is how a client disconnect is detected.
const MAX_QUEUED_MESSAGES: usize = 4;
/// How long the server waits for the client to close. Closing on unread data could destroy what was sent last.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A complete message, with the reservation that covers it, its translation and its reply.
pub struct Message {
    text: String,
    pub reservation: Arc<Reservation>,
}

/// Upgrades `request` to a WebSocket, on which `handle_message` makes the reply to each message.
pub fn upgrade_connection<R>(
    state: Arc<ServerState>,
    mut request: Request,
    handle_message: impl Fn(Message) -> R + Send + Sync + 'static,
) -> Result<Response>
where
    R: Future<Output = Result<Bytes>> + Send + 'static,
{
    let response = create_response_with_body(&request, Body::empty)
        .map_err(|cause| ApiError::bad_request(format!("a GET here opens a WebSocket: {cause}")))?;
    let (upgrade, shutdown) = (hyper::upgrade::on(&mut request), state.shutdown.subscribe());
    tokio::spawn(async move {
        if let Ok(connection) = upgrade.await {
            serve_connection(&state, connection, shutdown, handle_message).await;
        }
    });
    Ok(response)
}

async fn serve_connection<R>(
    state: &Arc<ServerState>,
    connection: Upgraded,
    mut shutdown: watch::Receiver<bool>,
    handle_message: impl Fn(Message) -> R,
) where
    R: Future<Output = Result<Bytes>> + Send + 'static,
{
    let (mut reader, writer) = frames::split_connection(connection);
    let (sender, mut messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let reply_loop = async {
        loop {
            let message = tokio::select! {
                biased;
                Some(message) = messages.recv() => message?,
                _ = shutdown.wait_for(|&is_stopping| is_stopping) => {
                    return Err(CloseReason::ByServer(CloseCode::Away, "the server is stopping".into()));
                }
            };
            reply_to_message(state, message, &writer, &handle_message).await?;
        }
    };
    let close_reason = tokio::select! {
        Err::<(), _>(close_reason) = reply_loop => close_reason,
        Some(close_reason) = queue_messages(state, &mut reader, &writer, sender) => close_reason,
    };
    drop(messages);
    let (code, reason) = match close_reason {
        CloseReason::Disconnected => return,
        CloseReason::ByClient(code) => (code, String::new()),
        CloseReason::ByServer(code, reason) => (code, reason),
    };
    let handshake = async {
        writer.write_close(code, &reason).await?;
        reader.discard_input().await
    };
    let _ = timeout(CLOSE_TIMEOUT, handshake).await;
}

/// Reads messages into `queue`. Returns a close reason only if the client has closed or disconnected, which cancels its
/// queued work.
async fn queue_messages(
    state: &ServerState,
    reader: &mut FrameReader,
    writer: &FrameWriter,
    queue: mpsc::Sender<Result<Message, CloseReason>>,
) -> Option<CloseReason> {
    loop {
        let permit = queue.reserve().await.ok()?;
        match receive_message(state, reader, writer).await {
            Err(close_reason @ (CloseReason::Disconnected | CloseReason::ByClient(_))) => return Some(close_reason),
            // The messages before an invalid one still get replies.
            Err(close_reason) => {
                permit.send(Err(close_reason));
                let _ = reader.discard_input().await;
                return Some(CloseReason::Disconnected);
            }
            Ok(_) if *state.shutdown.borrow() => return None,
            Ok(message) => permit.send(Ok(message)),
        }
    }
}

async fn receive_message(
    state: &ServerState,
    reader: &mut FrameReader,
    writer: &FrameWriter,
) -> Result<Message, CloseReason> {
    let first_header = reader.read_data_header(writer).await?;
    let reservation = state.budget.create_reservation(0);
    let mut buffer = ReceiveBuffer::new(state, state.settings.max_body, &reservation);
    let read_future = timeout(state.settings.timeout, reader.read_message(first_header, writer, &mut buffer));
    read_future.await.map_err(|_| state.create_receive_timeout_error())??;
    let text = String::from_utf8(buffer.into_bytes());
    let text = text.map_err(|_| CloseReason::ByServer(CloseCode::Invalid, "the message is not valid UTF-8".into()))?;
    Ok(Message { text, reservation })
}

async fn reply_to_message<R>(
    state: &Arc<ServerState>,
    message: Message,
    writer: &FrameWriter,
    handle_message: impl Fn(Message) -> R,
) -> Result<(), CloseReason>
where
    R: Future<Output = Result<Bytes>> + Send + 'static,
{
    let (request_guard, reservation) = (state.metrics.start_request("websocket"), message.reservation.clone());
    let reply = state.run_queued(message.text.len(), &reservation, handle_message(message)).await;
    request_guard.finish(reply.as_ref().map_or_else(|error| error.status, |_| StatusCode::OK));
    let reply = reservation.transfer_to(reply.inspect_err(|error| state.log_error(error))?);
    reservation.release();
    Ok(timeout(state.settings.timeout, writer.write_text(reply)).await.map_err(|_| CloseReason::Disconnected)??)
}
