//! Puts translated passages back into their document.

use tolka_text::{MarkerKind, Passage};

use crate::document::{Document, PART_SEPARATOR};
use crate::splice::{Edits, Splice};

/// Builds one translation of a [`Document`], passage by passage. A clone continues independently.
#[derive(Clone)]
pub struct Renderer {
    document: Document,
    part_index: usize,
    record_offset: usize,
    /// The translations of the current record that have arrived.
    translations: Vec<Passage>,
    /// The number of passages in the current record, if it is known. Decoding the record for each would be quadratic.
    expected_count: usize,
    /// The replacements in the current part.
    edits: Edits,
    /// The completed parts.
    output: String,
}

impl Renderer {
    pub(crate) fn new(document: Document) -> Self {
        let (translations, edits, output) = Default::default();
        Self { document, part_index: 0, record_offset: 0, translations, expected_count: 0, edits, output }
    }

    /// Takes the translation of the next passage.
    pub fn push(&mut self, translation: Passage) {
        self.translations.push(translation);
        if self.translations.len() >= self.expected_count {
            self.write_complete_records();
        }
    }

    /// The memory that the output occupies so far.
    pub fn heap_bytes(&self) -> usize {
        self.output.len() + self.edits.heap_bytes()
    }

    /// The text of the whole document, which [`Document::encode`] converts to a file. Passages that received no
    /// translation stay as they are.
    pub fn finish(mut self) -> String {
        self.write_complete_records();
        while self.part_index < self.document.parts().len() {
            self.finish_part();
        }
        self.output
    }

    fn write_complete_records(&mut self) {
        let document = self.document.clone();
        while let Some(part) = document.parts().get(self.part_index) {
            let Some((record, next_offset)) = part.read_record(self.record_offset) else {
                // The last part is assembled by `finish`, after the caller has released the last passage.
                if self.part_index + 1 == document.parts().len() {
                    return;
                }
                self.finish_part();
                continue;
            };
            self.expected_count = record.passage_count();
            let Some(translations) = self.translations.get_mut(..record.passage_count()) else { return };
            let (passages, range): (Vec<_>, _) = (record.iter_passages().collect(), record.range());
            for (passage, translation) in passages.iter().zip(translations.iter_mut()) {
                restrict_tags_to_initial(passage, translation);
            }
            let splice = Splice {
                source: &part.source,
                range,
                passages: &passages,
                translations,
                edits: &self.edits,
                labels: &part.labels,
            };
            if let Some(mut text) = part.write_record(&record, &splice) {
                // Escaping can make the text five times as long.
                text.shrink_to_fit();
                self.edits.push(record.range(), text);
            }
            self.translations.drain(..record.passage_count());
            self.record_offset = next_offset;
        }
    }

    fn finish_part(&mut self) {
        self.output.extend((self.part_index > 0).then_some(PART_SEPARATOR));
        std::mem::take(&mut self.edits).apply_all(&self.document.parts()[self.part_index].source, &mut self.output);
        (self.part_index, self.record_offset) = (self.part_index + 1, 0);
    }
}

/// The byte range of the first letter or digit of `text`, if it is a capital that a lowercase letter follows.
fn find_initial(text: &str) -> Option<std::ops::Range<usize>> {
    let (start, initial) = text.char_indices().find(|(_, c)| c.is_alphanumeric())?;
    let end = start + initial.len_utf8();
    (initial.is_uppercase() && text[end..].starts_with(char::is_lowercase)).then_some(start..end)
}

/// If tags enclose only the initial of `passage`, as those of a drop cap do, makes them enclose only that of
/// `translation`. Alignment extends them to a whole word.
fn restrict_tags_to_initial(passage: &Passage, translation: &mut Passage) {
    let Some((source_initial, initial)) = find_initial(&passage.text).zip(find_initial(&translation.text)) else {
        return;
    };
    let source_markers = &passage.markers[..passage.markers.partition_point(|m| m.offset <= source_initial.end)];
    let has_marker_after_initial = source_markers.last().is_some_and(|last| last.offset == source_initial.end);
    let is_at_start = source_markers.iter().zip(&translation.markers).all(|(source, marker)| {
        source.markup == marker.markup && (marker.kind == MarkerKind::Close || marker.offset <= initial.start)
    });
    if has_marker_after_initial && is_at_start {
        for marker in translation.markers.iter_mut().take(source_markers.len()) {
            marker.offset = marker.offset.min(initial.end);
        }
    }
}
