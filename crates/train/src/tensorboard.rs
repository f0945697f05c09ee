//! Writes scalar summaries to TensorBoard event files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;

use crate::Result;
use crate::error::WithPath;

/// The constant that the TFRecord format adds to a rotated CRC.
const CHECKSUM_MASK: u32 = 0xA282_EAD8;
/// The session status that makes readers discard the events of earlier sessions from its step onward.
const SESSION_START: i32 = 1;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(crate) struct EventFile {
    path: PathBuf,
    file: File,
}

impl EventFile {
    /// Creates a new event file in `directory`, whose scalars continue after `step`.
    pub fn create(directory: &Path, step: u64) -> Result<Self> {
        fs::create_dir_all(directory).with_path(directory)?;
        let path = directory.join(format!("events.out.tfevents.{:.6}.tolka", get_wall_time()));
        let mut event_file = Self { file: File::create_new(&path).with_path(&path)?, path };
        event_file.write_event(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        let session_log = Some(SessionLog { status: SESSION_START });
        event_file.write_event(Event { step: step + 1, session_log, ..Event::default() })?;
        Ok(event_file)
    }

    pub fn write_scalars(&mut self, step: u64, scalars: &[(&str, f64)]) -> Result<()> {
        let values =
            scalars.iter().map(|&(tag, value)| Scalar { tag: tag.into(), value: Some(value as f32) }).collect();
        self.write_event(Event { step, summary: Some(Summary { values }), ..Event::default() })
    }

    fn write_event(&mut self, event: Event) -> Result<()> {
        let body = Event { wall_time: get_wall_time(), ..event }.encode_to_vec();
        let length = (body.len() as u64).to_le_bytes();
        self.file
            .write_all(&[&length[..], &compute_masked_crc(&length), &body, &compute_masked_crc(&body)].concat())
            .with_path(&self.path)
    }
}

fn compute_masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(CHECKSUM_MASK).to_le_bytes()
}

fn get_wall_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
