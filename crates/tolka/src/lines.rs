//! Streams lines through the engine in order and in bounded memory, without waiting for input that has not arrived.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use tolka_text::{LineError, LineReader};

use crate::submitter::BoxedSubmitter;
use crate::{Error, Handle, Result};

/// Lines that arrive together are sorted by length together. This bounds their number, so that reading, computing and
/// writing overlap even on a device with a much larger backlog.
const MAX_GROUP_LINES: usize = 4096;
/// A longer line counts as several, since it makes several requests.
const SENTENCE_BYTES: usize = 128;

/// The result for each line of a stream, in order. The stream is UTF-8, or UTF-16 with a byte order mark; wrap any
/// other in a [`Utf8Reader`](crate::Utf8Reader). Lines end as a [`LineReader`] ends them.
///
/// It ends after the first error. Dropping it cancels the lines that are in flight. A thread reads the input ahead, and
/// ends when the input does or, after the iterator is dropped, at its next line.
pub struct Lines<T> {
    groups: Option<Receiver<LineGroup<T>>>,
    group: LineGroup<T>,
}

type LineGroup<T> = VecDeque<Handle<T>>;

impl<T: Send + 'static> Lines<T> {
    pub(crate) fn new(submitter: BoxedSubmitter<T>, input: impl Read + Send + 'static) -> Self {
        let (sender, groups) = mpsc::sync_channel(submitter.get_queue().backlog().div_ceil(MAX_GROUP_LINES));
        thread::spawn(move || submit_lines(submitter, LineReader::new(input, None), &sender));
        Self { groups: Some(groups), group: LineGroup::new() }
    }
}

impl<T> Lines<T> {
    /// Whether the next result is available without blocking.
    ///
    /// Flush the output when this is false: a single line is then answered immediately, and a file is still written in
    /// large blocks.
    pub fn is_ready(&mut self) -> bool {
        self.group.front_mut().is_some_and(Handle::is_ready)
    }
}

impl<T> Iterator for Lines<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.group.is_empty() {
            self.group = self.groups.as_ref()?.recv().ok()?;
        }
        let result = self.group.pop_front()?.wait();
        if result.is_err() {
            (self.groups, self.group) = (None, LineGroup::new());
        }
        Some(result)
    }
}

fn submit_lines<T>(mut submitter: BoxedSubmitter<T>, mut input: LineReader, groups: &SyncSender<LineGroup<T>>) {
    // Small groups at first, so that the engine starts while the rest is being read.
    let (mut group_size, mut line_count) = (64, 0);
    loop {
        let mut lines = Vec::new();
        let read_result = read_group(&mut input, group_size, &mut lines);
        let lines = Vec::from_iter(lines.iter().map(String::as_str));
        let mut group = LineGroup::from(submitter.start_inputs(&lines, false));
        line_count += lines.len();
        let has_more = matches!(read_result, Ok(true)) && !group.iter().any(Handle::has_failed);
        if let Err(cause) = read_result {
            group.push_back(Handle::from_error(Error::Line { line: line_count + 1, reason: cause.into() }));
        }
        group_size = (group_size * 4).min(submitter.get_queue().backlog()).min(MAX_GROUP_LINES);
        submitter.get_queue().flush();
        if groups.send(group).is_err() || !has_more {
            return;
        }
    }
}

/// Waits for a line, and adds those that have arrived with it, up to about `group_size` sentences. Returns whether more
/// may follow.
fn read_group(input: &mut LineReader, group_size: usize, lines: &mut Vec<String>) -> Result<bool, LineError> {
    let mut sentence_count = 0;
    while let Some(line) = input.read_line()? {
        sentence_count += (line.len() / SENTENCE_BYTES).max(1);
        lines.push(line);
        if sentence_count >= group_size || !input.has_buffered_line() {
            return Ok(true);
        }
    }
    Ok(false)
}
