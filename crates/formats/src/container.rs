//! tolka's own container format: a header and any number of blobs, which are usable directly from a memory map.
//!
//! | bytes | content, with numbers in little-endian order |
//! |---|---|
//! | 8 | `\x89tolka\r\n` |
//! | 4 | the format's version |
//! | 4 | CRC-32 of the next three rows |
//! | 8 | the number of sections: the header, then the blobs |
//! | 8 each | their lengths |
//! | | the header |
//! | | each blob, at the next multiple of 64 |
//!
//! Opening detects truncation and a corrupt header. It does not read the blobs, so it cannot detect corruption in them.

use std::io::{self, Write};
use std::path::Path;

use tolka_graph::Bytes;

use crate::error::{Error, Result};
use crate::file::{map_file, write_atomically, write_private_file};

const MAGIC: &[u8] = b"\x89tolka\r\n";
const VERSION: u32 = 1;
/// The combined size of the magic number, the version and the checksum.
const PREAMBLE_BYTES: usize = 16;
/// The size of a cache line, and of the widest SIMD vector.
const ALIGNMENT: usize = 64;

/// Writes a container atomically. The parent directory of `path` must exist.
pub fn write(path: &Path, header: &[u8], blobs: &[&[u8]]) -> Result<()> {
    write_atomically(path, |out| write_sections(out, header, blobs))
}

/// Like [`write()`], but only the file's owner may read it.
pub fn write_private(path: &Path, header: &[u8], blobs: &[&[u8]]) -> Result<()> {
    write_private_file(path, |out| write_sections(out, header, blobs))
}

fn write_sections(out: &mut impl Write, header: &[u8], blobs: &[&[u8]]) -> io::Result<()> {
    let fields = [1 + blobs.len(), header.len()].into_iter().chain(blobs.iter().map(|blob| blob.len()));
    let mut index: Vec<u8> = fields.flat_map(|field| (field as u64).to_le_bytes()).collect();
    index.extend_from_slice(header);
    for part in [MAGIC, &VERSION.to_le_bytes(), &crc32fast::hash(&index).to_le_bytes(), &index] {
        out.write_all(part)?;
    }
    let mut end = PREAMBLE_BYTES + index.len();
    for blob in blobs {
        let start = end.next_multiple_of(ALIGNMENT);
        out.write_all(&[0; ALIGNMENT][..start - end])?;
        out.write_all(blob)?;
        end = start + blob.len();
    }
    Ok(())
}

/// Whether `bytes` starts with the container's magic number, or is a non-empty prefix of it.
pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || !bytes.is_empty() && MAGIC.starts_with(bytes)
}

/// The CRC-32 of `bytes`, as zlib computes it.
pub fn compute_checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// Memory-maps a container, and returns its header and its blobs.
pub fn open(path: &Path) -> Result<(Bytes, Vec<Bytes>)> {
    let bytes = map_file(path)?;
    let Some((version, _)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        return Err(Error::invalid(path, "not a tolka file"));
    };
    match u32::from_le_bytes(*version) {
        VERSION => parse_sections(&bytes).ok_or_else(|| Error::invalid(path, "truncated or corrupt")),
        other => Err(Error::invalid(path, format!("its format is version {other}, and this tolka reads {VERSION}"))),
    }
}

fn parse_sections(bytes: &Bytes) -> Option<(Bytes, Vec<Bytes>)> {
    let (preamble, rest) = bytes.split_at_checked(PREAMBLE_BYTES)?;
    let parse_size = |field: &[u8; 8]| usize::try_from(u64::from_le_bytes(*field)).ok();
    let (count, fields) = rest.as_chunks().0.split_first()?;
    let lengths = fields.get(..parse_size(count)?)?;
    let (header_length, blob_lengths) = lengths.split_first()?;

    let header_start = PREAMBLE_BYTES + size_of_val(count) + size_of_val(lengths);
    let mut end = header_start.checked_add(parse_size(header_length)?)?;
    if !preamble.ends_with(&crc32fast::hash(bytes.get(PREAMBLE_BYTES..end)?).to_le_bytes()) {
        return None;
    }
    let header = bytes.slice(header_start..end);
    let mut blobs = Vec::new();
    for length in blob_lengths {
        let start = end.next_multiple_of(ALIGNMENT);
        end = start.checked_add(parse_size(length)?).filter(|&end| end <= bytes.len())?;
        blobs.push(bytes.slice(start..end));
    }
    (end == bytes.len()).then_some((header, blobs))
}
