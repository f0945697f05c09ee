//! Resolves a revision, and fills a snapshot from the hub.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use tolka_formats::{Error, Result};
use ureq::http::StatusCode;

use super::cache::{Absence, Snapshot};
use super::client::{Client, FileMetadata};
use super::name::{Commit, DEFAULT_REVISION, ModelId};
use super::request_error::RequestError;
use super::requirements::{FileSource, Requirement};
use super::transfer::Transfer;

/// Resolves `revision` to a commit by requesting the first of `files` that exists. All files are then downloaded from
/// that commit.
pub(super) fn resolve_revision(client: &Client<'_>, revision: &str, files: &[&str]) -> Result<Commit, RequestError> {
    let mut result = client.get_metadata(revision, files[0]);
    for file in &files[1..] {
        if result.as_ref().is_err_and(RequestError::may_be_missing_file) {
            result = client.get_metadata(revision, file);
        }
    }
    result.map(|metadata| metadata.commit)
}

/// Converts a failure of [`resolve_revision`] to an error. `file` is the one that the model was expected to have.
pub(super) fn create_resolve_error(
    name: ModelId<'_>,
    client: &Client<'_>,
    file: &str,
    failure: &RequestError,
) -> Error {
    let endpoint = &client.settings.endpoint;
    let create_error = |cause: String| name.create_error(format!("not a local path, and {endpoint} {cause}"));
    let response = match failure {
        RequestError::Status(response) => response,
        RequestError::Connection(cause) => return create_error(format!("cannot be reached ({cause})")),
        _ => return create_error(format!("cannot be used: {failure}")),
    };
    let token_advice = match (client.get_rejected_token(), &client.settings.token) {
        (Some(token), _) => format!("replace the token in {}, which was rejected", token.origin),
        (None, Some(token)) => format!("use a token with access; this one is from {}", token.origin),
        (None, None) => "set HF_TOKEN".into(),
    };
    match (response.code.as_deref(), response.status) {
        (Some("EntryNotFound"), _) => name.create_error(format!("the model has no {file}")),
        (Some("RevisionNotFound"), _) => create_error(format!("has no revision {} of the model", name.revision)),
        (Some("GatedRepo"), _) => {
            name.create_error(format!("the model is gated; accept its terms on {endpoint}, and {token_advice}"))
        }
        // The hub does not distinguish a private model from one that does not exist.
        (Some("RepoNotFound"), status)
        | (None, status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => {
            let subject = if name.revision == DEFAULT_REVISION { "model" } else { "model or revision" };
            let advice = format!("check the name, or for a private model {token_advice}");
            let cause = format!("not a local path, and {endpoint} has no such {subject} ({status}); {advice}");
            Error::ModelNotFound { model: name.to_string(), cause }
        }
        _ => create_error(format!("cannot be used: {failure}")),
    }
}

pub(super) struct Download<'a> {
    name: ModelId<'a>,
    client: &'a Client<'a>,
    snapshot: &'a Snapshot<'a>,
    /// The commit's files. They are requested at most once, and only where the metadata of single files is not enough.
    listing: OnceCell<Option<BTreeSet<String>>>,
}

impl<'a> Download<'a> {
    pub fn new(name: ModelId<'a>, client: &'a Client<'a>, snapshot: &'a Snapshot<'a>) -> Self {
        Self { name, client, snapshot, listing: OnceCell::new() }
    }

    /// The first of `files` that the commit has.
    fn find_remote_file<'f>(&self, files: &[&'f str]) -> Result<Option<(&'f str, FileMetadata)>> {
        for file in files.iter().filter(|file| self.snapshot.get_absence(file) != Absence::Verified) {
            let metadata = self.get_metadata(file).map_err(|cause| self.create_download_error(file, cause))?;
            if let Some(metadata) = metadata {
                return Ok(Some((file, metadata)));
            }
        }
        Ok(None)
    }

    /// The metadata of `file`, or `None` if the commit has no such file.
    ///
    /// Wrongly treating a file as absent changes results silently, so a status code alone never verifies absence.
    fn get_metadata(&self, file: &str) -> Result<Option<FileMetadata>, RequestError> {
        let is_unlisted = || self.listing.get().and_then(Option::as_ref).is_some_and(|files| !files.contains(file));
        let mut is_repeated = false;
        while !is_unlisted() {
            let failure = match self.client.get_metadata(self.snapshot.commit.as_str(), file) {
                Ok(metadata) => return Ok(Some(metadata)),
                Err(failure) => failure,
            };
            if failure.is_entry_not_found() {
                self.snapshot.mark_absent(file, true);
                return Ok(None);
            }
            let Some(status) = failure.get_ambiguous_status() else { return Err(failure) };
            let has_listing = self.load_listing()?.is_some();
            if is_repeated {
                if status != StatusCode::NOT_FOUND || has_listing {
                    return Err(failure);
                }
                // On a mirror with neither error codes nor listings, two 404s mean absence until the next online run.
                self.snapshot.mark_rejected(file);
                return Ok(None);
            }
            is_repeated = true;
        }
        // A mirror may list only the files that it serves, so this is not shared with clients of the hub itself.
        self.snapshot.mark_absent(file, false);
        Ok(None)
    }

    fn load_listing(&self) -> Result<Option<&BTreeSet<String>>, RequestError> {
        if self.listing.get().is_none() {
            let files = self.client.list_files(&self.snapshot.commit)?;
            self.listing.get_or_init(|| files);
        }
        Ok(self.listing.get().and_then(Option::as_ref))
    }

    fn download_file(&self, file: &str, metadata: &FileMetadata) -> Result<()> {
        let Self { name, client, .. } = *self;
        // The cached snapshot is now known to be incomplete, so it cannot serve as a fallback.
        client.allows_retries.set(true);
        // Started before the lock is taken, so that waiting for another process is not silent.
        client.progress.start(file, Some(metadata.size));
        let transfer = Transfer { name, client, file, metadata };
        let result = self.snapshot.add_file(file, &metadata.etag, |partial, path| transfer.complete(partial, path));
        client.progress.finish();
        result
    }

    fn create_download_error(&self, file: &str, cause: impl Display) -> Error {
        self.name.create_error(format!("cannot download {file}: {cause}"))
    }

    fn create_missing_file_error(&self, files: &[&str]) -> Error {
        self.name.create_error(format!("the model has no {}", super::requirements::format_alternatives(files)))
    }
}

impl FileSource for Download<'_> {
    fn snapshot(&self) -> &Snapshot<'_> {
        self.snapshot
    }

    fn select_uncached<'f>(&mut self, files: &[&'f str]) -> Result<Option<&'f str>> {
        self.find_remote_file(files)?.map(|(file, _)| Some(file)).ok_or_else(|| self.create_missing_file_error(files))
    }

    fn fetch_uncached(&mut self, files: &[&str], requirement: Requirement) -> Result<()> {
        match self.find_remote_file(files)? {
            Some((file, metadata)) => self.download_file(file, &metadata),
            None if requirement == Requirement::Required => Err(self.create_missing_file_error(files)),
            None => Ok(()),
        }
    }

    fn list_files(&mut self) -> Result<Vec<String>> {
        let listing = self.load_listing().map_err(|cause| self.create_download_error("the list of files", cause))?;
        Ok(listing.into_iter().flatten().cloned().collect())
    }
}
