//! Downloads one file's content from the hub, resuming after an interruption.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use ring::digest::{Context, SHA256};
use tolka_formats::{Error, Result, WithPath};

use super::backoff::Backoff;
use super::client::{Client, FileMetadata};
use super::name::ModelId;
use super::request_error::RequestError;

const CHUNK_BYTES: usize = 1 << 17;

pub(super) struct Transfer<'a> {
    pub name: ModelId<'a>,
    pub client: &'a Client<'a>,
    pub file: &'a str,
    pub metadata: &'a FileMetadata,
}

impl Transfer<'_> {
    /// Completes the partial file at `path`. After an error it holds the prefix that the next run resumes from.
    pub fn complete(&self, partial: &mut File, path: &Path) -> Result<()> {
        let create_error = |cause: String| self.name.create_error(format!("cannot download {}: {cause}", self.file));
        let (mut backoff, mut max_length) = (Backoff::default(), 0);
        let mut length = partial.metadata().with_path(path)?.len();
        while length != self.metadata.size {
            let (old_length, offset) = (length.max(max_length), if length < self.metadata.size { length } else { 0 });
            let result = self.append(partial, path, offset, &mut max_length)?;
            length = partial.metadata().with_path(path)?.len();
            match result {
                Ok(()) => break,
                // As in `huggingface_hub`, only consecutive attempts without progress count towards the limit.
                Err(_) if max_length > old_length => backoff = Backoff::default(),
                Err(failure) => self.client.wait_to_retry(&mut backoff, failure).map_err(|failure| match failure {
                    RequestError::Connection(_) => {
                        create_error(format!("the transfer was interrupted ({failure}); run again to resume it"))
                    }
                    _ => create_error(failure.to_string()),
                })?,
            }
        }
        let matches_checksum = |expected| compute_sha256(partial, path).map(|sum| sum == expected);
        if length != self.metadata.size || !self.metadata.etag.sha256().map_or(Ok(true), matches_checksum)? {
            partial.set_len(0).with_path(path)?;
            return Err(create_error("it does not match its size or checksum; run again to download it again".into()));
        }
        Ok(())
    }

    /// Makes one request from `offset` on. The outer error is a file error, and the inner one a network error.
    ///
    /// `max_length` is the maximum length that the file has had, which is what has been reported as progress.
    fn append(
        &self,
        partial: &mut File,
        path: &Path,
        offset: u64,
        max_length: &mut u64,
    ) -> Result<Result<(), RequestError>> {
        let (mut length, body) = match self.client.get_file(&self.metadata.commit, self.file, offset) {
            Ok(response) => response,
            Err(failure) => return Ok(Err(failure)),
        };
        partial.set_len(length).and_then(|()| partial.seek(SeekFrom::End(0))).with_path(path)?;
        // The extra byte shows whether the server sends more than it announced.
        let body = body.take((self.metadata.size - length).saturating_add(1));
        let result = for_each_chunk(body, |chunk| {
            length += chunk.len() as u64;
            self.client.progress.advance(length.saturating_sub(*max_length));
            *max_length = length.max(*max_length);
            partial.write_all(chunk).with_path(path)
        })?;
        let check_length =
            |()| if length < self.metadata.size { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
        Ok(result.and_then(check_length).map_err(|cause| ureq::Error::from(cause).into()))
    }
}

fn compute_sha256(file: &mut File, path: &Path) -> Result<String> {
    let mut context = Context::new(&SHA256);
    file.rewind().with_path(path)?;
    let update = |chunk: &[u8]| -> Result<(), Error> {
        context.update(chunk);
        Ok(())
    };
    for_each_chunk(file, update)?.with_path(path)?;
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Like `io::copy`, but the outer error is that of `consume`, and the inner one that of `source`.
fn for_each_chunk(mut source: impl Read, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<io::Result<()>> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(Ok(())),
            Ok(count) => consume(&buffer[..count])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Ok(Err(cause)),
        }
    }
}
