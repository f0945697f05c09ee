//! Parsers and renderers for formats in which only part of the text is translated. They are independent of the model.
//!
//! A parser stores the passages that it finds, each with the source range that its translation replaces and the syntax
//! in which that is written. The renderer copies all other bytes.

// Without the parsers, the parts of the storage and the renderer that serve them are unused.
#![cfg_attr(not(feature = "formats"), allow(dead_code, unused_variables))]

mod builder;
mod decode;
mod document;
mod file_types;
mod format;
#[cfg(feature = "formats")]
mod formats;
mod render;
mod signatures;
mod splice;
mod storage;
mod translation_memory;

pub use self::decode::{MAX_DOCUMENT_BYTES, estimate_text_bytes, read_document};
pub use self::document::{Document, DocumentOptions, Passages};
pub use self::file_types::{UnsupportedFile, check_not_binary, reject_binary};
pub use self::format::{Format, MAX_PACKAGE_BYTES, UnknownFormat};
#[cfg(feature = "formats")]
pub use self::formats::charset::update_charset_declarations;
#[cfg(feature = "formats")]
pub use self::formats::wrapped::WrapDetector;
pub use self::render::Renderer;
pub use self::translation_memory::{MAX_MEMORY_BYTES, read_translation_memory};
