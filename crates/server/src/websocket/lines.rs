//! Translates the lines of a message through a bounded window.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::Bytes;
use tolka::{Format, Stream, Translation};

use super::Message;
use crate::budget::OutputBuffer;
use crate::error::Result;
use crate::{ServerState, memory_estimates};

/// Finished lines are collected, and cancellation is checked, after this many new lines.
const LINES_PER_ITERATION: usize = 64;

/// Returns the reply to `message`. `print_line` writes the translation of the line with the given index.
pub async fn translate_lines(
    state: &ServerState,
    mut stream: Stream<Translation>,
    message: &Message,
    print_line: impl Fn(&mut dyn Write, &Translation, usize) -> io::Result<()>,
) -> Result<Bytes> {
    let text_count = message.text.len().min(LINES_PER_ITERATION);
    message.reservation.reserve_input(memory_estimates::estimate_translation(
        Format::Text,
        message.text.len(),
        text_count,
        1,
    ))?;
    let mut lines = message.text.lines().peekable();
    let (mut reply, mut line_count, mut token_count) = (OutputBuffer::new(&message.reservation), 0, 0);
    while lines.peek().is_some() {
        for _ in 0..LINES_PER_ITERATION {
            let Some(line) = lines.next_if(|_| stream.has_capacity()) else { break };
            stream.push(line.trim_start_matches('\u{FEFF}'));
        }
        while (lines.peek().is_none() || !stream.has_capacity() || stream.wait_for(Duration::ZERO))
            && let Some(translation) = stream.pop_async().await.transpose()?
        {
            print_line(&mut reply, &translation, line_count)?;
            (line_count, token_count) = (line_count + 1, token_count + translation.tokens as u64);
        }
        tokio::task::yield_now().await;
    }
    state.metrics.translated_tokens.inc_by(token_count);
    let reply = reply.into_bytes();
    Ok(if reply.is_empty() { "\n".into() } else { reply })
}
