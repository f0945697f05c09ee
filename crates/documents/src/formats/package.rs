//! A zip archive of which some parts are translated. All other entries are copied without being decompressed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use tolka_text::{DocumentError, Encoding, Utf8Reader};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::charset;
use crate::file_types::OLE_MAGIC;
use crate::storage::PassageStore;
use crate::{Format, MAX_PACKAGE_BYTES};

/// The maximum total size of the parts that are decompressed.
const MAX_EXPANDED_BYTES: usize = 512 << 20;
/// Beyond [`UNCHECKED_EXPANDED_BYTES`], those parts may be at most this many times as large as the archive.
const MAX_EXPANSION_RATIO: usize = 100;
const UNCHECKED_EXPANDED_BYTES: usize = 16 << 20;
/// Higher levels take twice as long, and save a few percent.
const COMPRESSION_LEVEL: i64 = 3;

/// Takes the sources of all parts and edits their translations, for content that must agree between parts.
pub(crate) type Postprocessor = Box<dyn Fn(&[&str], &mut [Cow<'_, str>]) -> Result<(), DocumentError> + Send + Sync>;

type Archive = ZipArchive<Cursor<Arc<[u8]>>>;

pub(crate) struct Package {
    archive: Archive,
    /// The entry indices of each name in lower case, since Office compares names without regard to case.
    indices: HashMap<String, Vec<usize>>,
    max_expanded_bytes: usize,
    expanded_bytes: usize,
    /// The entries that count toward `expanded_bytes`.
    expanded_indices: HashSet<usize>,
    /// The entries that were passed to [`add_part`](Self::add_part).
    parsed_indices: HashSet<usize>,
    parts: Vec<PassageStore>,
    /// The index in `parts` of each translated entry, by entry index.
    part_indices: HashMap<usize, usize>,
    postprocessor: Option<Postprocessor>,
}

/// The maximum total size of the parts that are decompressed from an archive of `archive_bytes`.
fn get_max_expanded_bytes(archive_bytes: usize) -> usize {
    archive_bytes.saturating_mul(MAX_EXPANSION_RATIO).clamp(UNCHECKED_EXPANDED_BYTES, MAX_EXPANDED_BYTES)
}

fn create_corruption_error(cause: impl std::fmt::Display) -> DocumentError {
    DocumentError::without_line(format!("the archive is corrupt: {cause}"))
}

/// An upper bound on the total size of the parts that are decompressed from `archive`.
pub(crate) fn estimate_text_bytes(archive: &[u8]) -> usize {
    let max_bytes = get_max_expanded_bytes(archive.len());
    let Ok(mut archive) = ZipArchive::new(Cursor::new(archive)) else { return 0 };
    let entry_count = archive.len();
    let get_text_size = |index| {
        let entry = archive.by_index_raw(index).ok()?;
        // A part beyond the limit is rejected before it is decompressed.
        usize::try_from(entry.size())
            .ok()
            .filter(|&size| size <= max_bytes && !entry.name().is_ok_and(|name| is_media(&name)))
    };
    (0..entry_count).filter_map(get_text_size).fold(0, usize::saturating_add).min(max_bytes)
}

/// Whether the entry `name` is an image, a font or another file that is never parsed.
fn is_media(name: &str) -> bool {
    const EXTENSIONS: &str =
        "bin bmp emf gif jpeg jpg m4a mov mp3 mp4 odttf otf png tif tiff ttf wav webp wmf woff woff2";
    name.rsplit_once('.')
        .is_some_and(|(_, actual)| EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(actual)))
}

impl Package {
    pub fn open(format: Format, bytes: Arc<[u8]>) -> Result<Self, DocumentError> {
        let description = format.get_row().description;
        if bytes.len() > MAX_PACKAGE_BYTES {
            let reason = format!("the document is longer than the limit of {MAX_PACKAGE_BYTES} bytes");
            return Err(DocumentError::without_line(reason));
        }
        if bytes.starts_with(OLE_MAGIC) {
            return Err(DocumentError::without_line(format!(
                "it is encrypted with a password, or in the format of Office 97-2003; \
                 save it as {description} without a password"
            )));
        }
        let mut archive = ZipArchive::new(Cursor::new(bytes.clone()))
            .map_err(|error| DocumentError::without_line(format!("it is corrupt, or not {description}: {error}")))?;
        check_entries(&mut archive, bytes.len())?;
        check_duplicate_names(bytes.get(archive.central_directory_start() as usize..).unwrap_or_default())?;
        let mut indices = HashMap::<_, Vec<_>>::new();
        for index in 0..archive.len() {
            if let Some(Ok(name)) = archive.name_for_index(index) {
                indices.entry(normalize_name(&name)).or_default().push(index);
            }
        }
        Ok(Self {
            archive,
            indices,
            max_expanded_bytes: get_max_expanded_bytes(bytes.len()),
            expanded_bytes: 0,
            expanded_indices: HashSet::new(),
            parsed_indices: HashSet::new(),
            parts: Vec::new(),
            part_indices: HashMap::new(),
            postprocessor: None,
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.indices.contains_key(&normalize_name(name))
    }

    /// The names of all entries, in lower case and in the order of the archive.
    pub fn list_names(&self) -> Vec<String> {
        let mut entries: Vec<_> = self.indices.iter().collect();
        entries.sort_by_key(|&(_, indices)| indices);
        entries.into_iter().map(|(name, _)| name.clone()).collect()
    }

    fn find_entry_index(&self, name: &str) -> Result<usize, DocumentError> {
        let reason = match self.indices.get(&normalize_name(name)).map(Vec::as_slice) {
            Some(&[index]) => return Ok(index),
            Some(_) => match self.archive.index_for_name(name) {
                Some(index) => return Ok(index),
                None => "the archive has duplicate entries whose names differ only in case",
            },
            None => "the archive lacks this part",
        };
        Err(DocumentError::without_line(format!("{name}: {reason}")))
    }

    /// Passes the text of the part `name` to `parse`, and adds the name to any error.
    pub fn read_part<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, DocumentError>,
    ) -> Result<T, DocumentError> {
        if is_media(name) {
            let reason = format!("{name}: it is referred to as XML, but has the name of a media file");
            return Err(DocumentError::without_line(reason));
        }
        let text = self.read_text(self.find_entry_index(name)?);
        let result = text.and_then(|text| parse(&charset::declare_utf8_in_xml(&text)));
        result.map_err(|error| DocumentError::without_line(format!("{name}: {error}")))
    }

    /// Like [`read_part`](Self::read_part), and the output will have the translation of the passages that `parse`
    /// finds. A part that was already added is skipped.
    pub fn add_part(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<PassageStore, DocumentError>,
    ) -> Result<(), DocumentError> {
        if self.parsed_indices.insert(self.find_entry_index(name)?) {
            let storage = self.read_part(name, parse)?;
            if !storage.is_empty() {
                self.push_part(name, storage)?;
            }
        }
        Ok(())
    }

    /// Adds a part without passages for the [`Postprocessor`] to edit, and returns its index in [`parts`](Self::parts).
    pub fn add_unchanged_part(&mut self, name: &str) -> Result<usize, DocumentError> {
        let storage = self.read_part(name, |source| Ok(PassageStore::new(source)))?;
        self.push_part(name, storage)
    }

    fn push_part(&mut self, name: &str, mut storage: PassageStore) -> Result<usize, DocumentError> {
        storage.shrink_to_fit();
        self.part_indices.insert(self.find_entry_index(name)?, self.parts.len());
        self.parts.push(storage);
        Ok(self.parts.len() - 1)
    }

    /// The index of the part `name` in [`parts`](Self::parts), if it is there.
    pub fn get_part_index(&self, name: &str) -> Option<usize> {
        self.part_indices.get(&self.find_entry_index(name).ok()?).copied()
    }

    pub fn set_postprocessor(&mut self, postprocessor: Postprocessor) {
        self.postprocessor = Some(postprocessor);
    }

    pub fn parts(&self) -> &[PassageStore] {
        &self.parts
    }

    fn read_text(&mut self, index: usize) -> Result<String, DocumentError> {
        let entry = self.archive.by_index(index).map_err(create_corruption_error)?;
        let size = usize::try_from(entry.size()).unwrap_or(usize::MAX);
        if self.expanded_indices.insert(index) {
            self.expanded_bytes = self.expanded_bytes.saturating_add(size);
        }
        if self.expanded_bytes > self.max_expanded_bytes {
            return Err(DocumentError::without_line(format!(
                "the archive expands to more than the limit of {} bytes for its size",
                self.max_expanded_bytes
            )));
        }
        let mut bytes = Vec::with_capacity(size + 1);
        entry.take(size as u64 + 1).read_to_end(&mut bytes).map_err(create_corruption_error)?;
        if bytes.len() != size {
            return Err(create_corruption_error(format_args!("the part does not expand to its declared {size} bytes")));
        }
        decode_part(&bytes)
    }

    /// Returns the archive with `texts` in place of its [`parts`](Self::parts).
    pub fn write<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Result<Vec<u8>, DocumentError> {
        let sources: Vec<_> = self.parts.iter().map(|part| &*part.source).collect();
        let mut texts: Vec<Cow<'_, str>> = texts.map(Cow::from).collect();
        texts.extend(sources.iter().skip(texts.len()).copied().map(Cow::from));
        if let Some(postprocess) = &self.postprocessor {
            postprocess(&sources, &mut texts)?;
        }
        let (mut archive, mut writer) = (self.archive.clone(), ZipWriter::new(Cursor::new(Vec::new())));
        let write_archive = || {
            writer.set_raw_comment(archive.comment().into())?;
            for index in 0..archive.len() {
                let entry = archive.by_index_raw(index)?;
                let Some(&part_index) = self.part_indices.get(&index).filter(|&&part| texts[part] != sources[part])
                else {
                    writer.raw_copy_file(entry)?;
                    continue;
                };
                let options = SimpleFileOptions::default()
                    .compression_method(CompressionMethod::Deflated)
                    .compression_level(Some(COMPRESSION_LEVEL))
                    .last_modified_time(entry.last_modified().unwrap_or_default());
                writer.start_file(entry.name()?, options)?;
                writer.write_all(texts[part_index].as_bytes())?;
            }
            writer.finish()
        };
        write_archive().map(Cursor::into_inner).map_err(create_corruption_error)
    }
}

/// Checks that every entry can be copied, so that no error comes after the translation.
fn check_entries(archive: &mut Archive, archive_bytes: usize) -> Result<(), DocumentError> {
    let mut compressed_bytes = 0_u64;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(create_corruption_error)?;
        if entry.encrypted() {
            return Err(DocumentError::without_line("it is encrypted; save the file without a password"));
        }
        if !matches!(entry.compression(), CompressionMethod::Stored | CompressionMethod::Deflated) {
            return Err(DocumentError::without_line("the archive uses a compression method other than Deflate"));
        }
        compressed_bytes = compressed_bytes.saturating_add(entry.compressed_size());
    }
    // Entries that share their data would each get a copy of it.
    if compressed_bytes > archive_bytes as u64 {
        return Err(create_corruption_error("its entries overlap or extend past its end"));
    }
    Ok(())
}

/// Rejects a central `directory` in which one name has different contents. The zip reader would drop all but the last.
fn check_duplicate_names(mut directory: &[u8]) -> Result<(), DocumentError> {
    const HEADER_BYTES: usize = 46;
    let mut checksums = HashMap::new();
    while let Some(header) = directory.get(..HEADER_BYTES).filter(|header| header.starts_with(b"PK\x01\x02")) {
        let [name_length, extra_length, comment_length] =
            [28, 30, 32].map(|offset| usize::from(u16::from_le_bytes([header[offset], header[offset + 1]])));
        let (name, checksum) = (directory[HEADER_BYTES..].get(..name_length).unwrap_or_default(), &header[16..20]);
        if checksums.insert(name, checksum).is_some_and(|previous| previous != checksum) {
            let name = String::from_utf8_lossy(name);
            return Err(create_corruption_error(format_args!("it has duplicate entries named {name}")));
        }
        directory = directory.get(HEADER_BYTES + name_length + extra_length + comment_length..).unwrap_or_default();
    }
    Ok(())
}

fn normalize_name(name: &str) -> String {
    name.trim_start_matches('/').replace('\\', "/").to_lowercase()
}

/// Decodes a part as its byte order mark says, else as its XML declaration does, else as UTF-8.
fn decode_part(bytes: &[u8]) -> Result<String, DocumentError> {
    let (encoding, mut text) = (charset::find_xml_encoding(bytes), String::with_capacity(bytes.len()));
    if Utf8Reader::new(bytes, encoding).read_to_string(&mut text).is_err() {
        let reason = format!("the text is not valid {}", Encoding::or_utf8(encoding).name());
        return Err(DocumentError::at_offset(&text, text.len(), reason));
    }
    match text.find('\0') {
        Some(offset) => Err(DocumentError::at_offset(&text, offset, "the text has a NUL character")),
        None => Ok(text),
    }
}

/// Resolves the relative reference `target` against the part `base`, and returns the name of the part that it denotes.
pub(crate) fn resolve_part_name(base: &str, target: &str) -> String {
    let mut segments: Vec<_> = if target.starts_with('/') { Vec::new() } else { base.split('/').collect() };
    segments.pop();
    for segment in target.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}
