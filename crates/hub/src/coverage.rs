//! Finds, without the network, which of a model's files a snapshot lacks.

use tolka_formats::Result;

use super::cache::{Absence, Snapshot};
use super::requirements::{self, FileSource, Requirement};

pub(super) struct Coverage<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// The files that are neither cached nor known to be absent, and the required ones that are not cached.
    pub missing: Vec<String>,
    pub has_required_files: bool,
    /// Whether every file is either cached or verified to be absent, so that no request is needed.
    pub is_verified: bool,
}

impl<'a> Coverage<'a> {
    pub fn check(snapshot: &'a Snapshot<'a>) -> Result<Self> {
        let mut coverage = Self { snapshot, missing: Vec::new(), has_required_files: true, is_verified: true };
        requirements::fetch_model(&mut coverage)?;
        Ok(coverage)
    }

    pub fn format_missing(&self) -> String {
        let directory = self.snapshot.directory();
        let missing = format!("{} lacks {}", directory.display(), self.missing.join(", "));
        match self.has_required_files {
            true => format!("{missing}, which the model may have; if it has none of them, pass that directory"),
            false => missing,
        }
    }
}

impl FileSource for Coverage<'_> {
    fn snapshot(&self) -> &Snapshot<'_> {
        self.snapshot
    }

    fn select_uncached<'f>(&mut self, files: &[&'f str]) -> Result<Option<&'f str>> {
        self.fetch_uncached(files, Requirement::Required).map(|()| None)
    }

    fn fetch_uncached(&mut self, files: &[&str], requirement: Requirement) -> Result<()> {
        let absences: Vec<_> = files.iter().map(|file| self.snapshot.get_absence(file)).collect();
        let is_required = requirement == Requirement::Required;
        if is_required || requirement == Requirement::Optional && absences.contains(&Absence::Unknown) {
            self.missing.push(requirements::format_alternatives(files));
        }
        self.has_required_files &= !is_required;
        self.is_verified &= !is_required && absences.iter().all(|&absence| absence == Absence::Verified);
        Ok(())
    }

    fn list_files(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
