//! The notice that plain text looks hard-wrapped.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tolka::Encoding;
use tolka_documents::WrapDetector;
use tolka_text::{FILE_HEAD_BYTES, convert_carriage_returns, split_lines};

/// Produces the notice for the first hard-wrapped input of a run. Clones share that state.
#[derive(Clone, Default)]
pub(super) struct WrapNotice {
    is_given: Arc<AtomicBool>,
}

impl WrapNotice {
    /// Returns the notice if `head`, the start of the input `name`, looks hard-wrapped.
    fn check_head(&self, name: &str, head: &[u8], encoding: Option<Encoding>) -> Option<String> {
        let (mut detector, (text, ..)) = (WrapDetector::default(), Encoding::or_utf8(encoding).decode(head));
        split_lines(&convert_carriage_returns(&text)).for_each(|line| detector.push_line(line));
        (detector.is_wrapped() && !self.is_given.swap(true, Ordering::Relaxed)).then(|| {
            format!(
                "{name}: the text looks hard-wrapped, but each line is translated separately; \
                 --format wrapped translates whole paragraphs"
            )
        })
    }

    /// Like [`check_head`](Self::check_head), for the file at `path`.
    pub fn check_file(&self, name: &str, path: &Path, encoding: Option<Encoding>) -> Option<String> {
        let mut head = Vec::new();
        File::open(path).ok()?.take(FILE_HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
        self.check_head(name, &head, encoding)
    }

    /// Wraps `input`, and prints the notice once its first bytes or its end have been read.
    pub fn watch_reader(&self, name: &str, input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        Box::new(WatchedReader { input, name: name.into(), head: Some(Vec::new()), notice: self.clone() })
    }
}

struct WatchedReader {
    input: Box<dyn Read + Send>,
    name: String,
    /// The bytes so far, until they have been checked.
    head: Option<Vec<u8>>,
    notice: WrapNotice,
}

impl Read for WatchedReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(output)?;
        self.head.iter_mut().for_each(|head| head.extend(&output[..length]));
        let head = self.head.take_if(|head| length == 0 || head.len() >= FILE_HEAD_BYTES);
        if let Some(notice) = head.and_then(|head| self.notice.check_head(&self.name, &head, None)) {
            crate::print_message(format_args!("{notice}"));
        }
        Ok(length)
    }
}
