//! Assembles WebSocket frames into messages (RFC 6455, section 5).
//!
//! tungstenite parses and formats the frame headers. Its `WebSocket` is not used, because that keeps buffers as large
//! as the largest message and reply for the life of a connection, and receives a message before it can be budgeted.

use std::io::{self, Cursor};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Bytes;
use bytes::Buf;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::Mutex;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use crate::error::ApiError;
use crate::receive::ReceiveBuffer;

const MAX_CONTROL_PAYLOAD_BYTES: usize = 125;
const READ_BUFFER_BYTES: usize = 4096;

type UpgradedStream = TokioIo<Upgraded>;

/// Why a connection ends.
pub enum CloseReason {
    /// The connection is broken, so no frame can be sent.
    Disconnected,
    /// The client has sent a close frame with this code.
    ByClient(CloseCode),
    ByServer(CloseCode, String),
}

impl From<io::Error> for CloseReason {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

impl From<ApiError> for CloseReason {
    fn from(error: ApiError) -> Self {
        let code = match error.status {
            _ if error.is_overload() => CloseCode::Again,
            status if status.is_server_error() => CloseCode::Error,
            _ => CloseCode::Policy,
        };
        Self::ByServer(code, error.message)
    }
}

fn reject_frame(reason: impl ToString) -> CloseReason {
    CloseReason::ByServer(CloseCode::Protocol, reason.to_string())
}

fn parse_close_payload(payload: &[u8]) -> CloseReason {
    match payload.first_chunk().map(|&code| CloseCode::from(u16::from_be_bytes(code))) {
        None if payload.is_empty() => CloseReason::ByClient(CloseCode::Normal),
        Some(code) if code.is_allowed() => CloseReason::ByClient(code),
        _ => CloseReason::ByClient(CloseCode::Protocol),
    }
}

pub fn split_connection(connection: Upgraded) -> (FrameReader, FrameWriter) {
    let (reader, writer) = tokio::io::split(TokioIo::new(connection));
    (
        FrameReader(BufReader::with_capacity(READ_BUFFER_BYTES, reader)),
        FrameWriter { stream: Mutex::new(writer), is_mid_frame: AtomicBool::new(false) },
    )
}

pub struct FrameReader(BufReader<ReadHalf<UpgradedStream>>);

impl FrameReader {
    /// Reads the header and payload length of the next data frame, and responds to any pings that precede it.
    pub async fn read_data_header(&mut self, writer: &FrameWriter) -> Result<(FrameHeader, u64), CloseReason> {
        loop {
            let (header, payload_bytes) = self.read_header().await?;
            let OpCode::Control(control) = header.opcode else { return Ok((header, payload_bytes)) };
            if !header.is_final || payload_bytes > MAX_CONTROL_PAYLOAD_BYTES as u64 {
                return Err(reject_frame("a control frame is fragmented or too long"));
            }
            let mut payload = Vec::new();
            let append = |chunk: &[u8]| {
                payload.extend_from_slice(chunk);
                Ok(())
            };
            self.read_payload(&header, payload_bytes, append).await?;
            match control {
                Control::Ping => writer.write_frame(OpCode::Control(Control::Pong), payload.into()).await?,
                Control::Close => return Err(parse_close_payload(&payload)),
                _ => {}
            }
        }
    }

    /// Reads the message whose first frame has `first_header` into `buffer`.
    pub async fn read_message(
        &mut self,
        first_header: (FrameHeader, u64),
        writer: &FrameWriter,
        buffer: &mut ReceiveBuffer<'_>,
    ) -> Result<(), CloseReason> {
        let ((mut header, mut payload_bytes), mut is_first) = (first_header, true);
        loop {
            if (header.opcode == OpCode::Data(Data::Continue)) == is_first {
                return Err(reject_frame("the fragments of a message are out of order"));
            }
            buffer.check_size(payload_bytes)?;
            self.read_payload(&header, payload_bytes, |chunk| buffer.append(chunk)).await?;
            if header.is_final {
                return Ok(());
            }
            ((header, payload_bytes), is_first) = (self.read_data_header(writer).await?, false);
        }
    }

    /// Discards the input until the client disconnects.
    pub async fn discard_input(&mut self) -> io::Result<u64> {
        tokio::io::copy_buf(&mut self.0, &mut tokio::io::sink()).await
    }

    async fn read_header(&mut self) -> Result<(FrameHeader, u64), CloseReason> {
        // Buffered frames need no system call, so a flood of them would otherwise delay the other connections.
        tokio::task::consume_budget().await;
        let mut bytes = Vec::new();
        let (header, payload_bytes) = loop {
            bytes.push(self.0.read_u8().await?);
            if let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(reject_frame)? {
                break parsed;
            }
        };
        if header.mask.is_none() || header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(reject_frame("a frame is unmasked or has reserved bits"));
        }
        Ok((header, payload_bytes))
    }

    /// Passes the unmasked payload to `consume` as it arrives.
    async fn read_payload(
        &mut self,
        header: &FrameHeader,
        mut remaining_bytes: u64,
        mut consume: impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<(), CloseReason> {
        let mut mask = header.mask.unwrap_or_default().into_iter().cycle();
        while remaining_bytes > 0 {
            let buffered = self.0.fill_buf().await?;
            let masked = &buffered[..(buffered.len() as u64).min(remaining_bytes) as usize];
            if masked.is_empty() {
                return Err(CloseReason::Disconnected);
            }
            let chunk: Vec<u8> = masked.iter().zip(&mut mask).map(|(byte, mask)| byte ^ mask).collect();
            self.0.consume(chunk.len());
            remaining_bytes -= chunk.len() as u64;
            consume(&chunk)?;
        }
        Ok(())
    }
}

/// The write half of a connection, shared by replies and pongs.
pub struct FrameWriter {
    stream: Mutex<WriteHalf<UpgradedStream>>,
    /// Stays set if a write is canceled, after which no further frame can be sent.
    is_mid_frame: AtomicBool,
}

impl FrameWriter {
    pub async fn write_text(&self, text: Bytes) -> io::Result<()> {
        self.write_frame(OpCode::Data(Data::Text), text).await
    }

    /// Sends a close frame, and then the end of the stream.
    pub async fn write_close(&self, code: CloseCode, reason: &str) -> io::Result<()> {
        let code = u16::from(code).to_be_bytes();
        let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_PAYLOAD_BYTES - code.len())];
        if !self.is_mid_frame.load(Relaxed) {
            self.write_frame(OpCode::Control(Control::Close), [&code, reason.as_bytes()].concat().into()).await?;
        }
        self.stream.lock().await.shutdown().await
    }

    async fn write_frame(&self, opcode: OpCode, payload: Bytes) -> io::Result<()> {
        let (header, mut header_bytes) = (FrameHeader { opcode, ..FrameHeader::default() }, Vec::new());
        header.format(payload.len() as u64, &mut header_bytes).map_err(io::Error::other)?;
        let mut stream = self.stream.lock().await;
        self.is_mid_frame.store(true, Relaxed);
        stream.write_all_buf(&mut Buf::chain(&header_bytes[..], payload)).await?;
        self.is_mid_frame.store(false, Relaxed);
        Ok(())
    }
}
