//! Keyboard accelerators, which a label marks with `&` as in `E&xit` or with `_` as in `_Open`.

const MARKERS: [char; 2] = ['&', '_'];
const MAX_LABEL_WORDS: usize = 8;
/// A catalog with this many unambiguous accelerators is assumed to use their marker throughout.
const MIN_CONVENTION_COUNT: usize = 5;
/// Words of error messages, in which an underscore or an ampersand is part of a name.
const MESSAGE_WORDS: [&str; 9] = ["are", "cannot", "invalid", "is", "missing", "must", "required", "unknown", "was"];

/// For each marker, the number of labels of a catalog in which it is certainly an accelerator.
#[derive(Default)]
pub(super) struct AcceleratorUsage([usize; MARKERS.len()]);

/// A text with exactly one marker that is not doubled.
struct Candidate<'a> {
    text: &'a str,
    offset: usize,
    /// The letters of the word before and after the marker.
    head: &'a str,
    tail: &'a str,
}

impl<'a> Candidate<'a> {
    fn find(text: &'a str, marker: char) -> Option<Self> {
        let is_single =
            |&(offset, _): &(usize, &str)| !text[..offset].ends_with(marker) && !text[offset + 1..].starts_with(marker);
        let mut offsets = text.match_indices(marker).filter(is_single);
        let (offset, _) = offsets.next()?;
        let (before, after) = (&text[..offset], &text[offset + 1..]);
        let (prefix, suffix) =
            (before.trim_end_matches(char::is_alphabetic), after.trim_start_matches(char::is_alphabetic));
        let (head, tail) = (&before[prefix.len()..], &after[..after.len() - suffix.len()]);
        // The word must not be part of an entity, a placeholder, a path or a call.
        let is_word = (prefix.is_empty() || prefix.ends_with([' ', '-']) || prefix.ends_with(" ("))
            && !suffix.starts_with([';', '(', '=', '{', '_'])
            && !suffix.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
        let is_label = text.split(' ').nth(MAX_LABEL_WORDS).is_none() && !text.contains(['<', '\n']);
        (offsets.next().is_none() && !tail.is_empty() && is_word && is_label).then_some(Self {
            text,
            offset,
            head,
            tail,
        })
    }

    /// Whether the marker precedes a capitalized word, as in `Save _As`.
    fn is_certain(&self) -> bool {
        self.head.is_empty() && self.tail.starts_with(char::is_uppercase)
    }

    /// Decides a case such as `Select _all` or `Pre&ferences`, in a catalog with `certain_count` certain cases.
    fn is_probable(&self, marker: char, certain_count: usize) -> bool {
        let Self { text, head, tail, .. } = self;
        let word_count = text.split(' ').count();
        let is_message = text.ends_with('.') && !text.ends_with("..")
            || text.split(' ').any(|word| MESSAGE_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)));
        if head.is_empty() && marker == '&' {
            return true;
        }
        if !tail.starts_with(char::is_lowercase) || matches!(*tail, "id" | "ids") || is_message {
            return false;
        }
        let is_capitalized = text.starts_with(char::is_uppercase);
        let is_conventional = certain_count >= MIN_CONVENTION_COUNT;
        match head.len() {
            0 => is_conventional || is_capitalized && (certain_count > 0 || word_count <= 2),
            _ if !is_capitalized => false,
            // The parts of a compound name are words, which are longer.
            _ if head.len().min(tail.len()) <= 2 => is_conventional || word_count <= 3,
            _ => is_conventional || word_count == 1 && (marker == '&' || certain_count > 0),
        }
    }
}

impl AcceleratorUsage {
    pub fn add_label(&mut self, text: &str) {
        for (count, marker) in self.0.iter_mut().zip(MARKERS) {
            *count += usize::from(Candidate::find(text, marker).is_some_and(|candidate| candidate.is_certain()));
        }
    }

    /// If `text` has an accelerator, returns the text without it, its marker and its key.
    pub fn strip_accelerator(&self, text: &str) -> Option<(String, char, char)> {
        MARKERS.into_iter().zip(self.0).find_map(|(marker, certain_count)| {
            let candidate = Candidate::find(text, marker)?;
            let key = candidate.tail.chars().next()?;
            (candidate.is_certain() || candidate.is_probable(marker, certain_count)).then(|| {
                let label = [&text[..candidate.offset], &text[candidate.offset + 1..]].concat();
                (label.replace(&String::from_iter([marker; 2]), &marker.to_string()), marker, key)
            })
        })
    }
}

/// Puts `marker` before the first word of `label`. A script without letter case gets the source's `key` in parentheses,
/// since an input method cannot type its characters with one key.
pub(super) fn insert_accelerator(label: &str, marker: char, key: char) -> String {
    let mut label = label.replace(marker, &String::from_iter([marker; 2]));
    let uses_input_method = |c: char| matches!(c, '\u{2E80}'..='\u{D7FF}') && c.is_alphabetic();
    if label.contains(uses_input_method) {
        let offset = label.trim_end_matches(['.', '…', ':', '：', ' ']).len();
        label.insert_str(offset, &format!("({marker}{})", key.to_uppercase()));
        return label;
    }
    // Skipping words that start with a sigil keeps the marker out of placeholders.
    let word_start = label.split(' ').map(|word| word.trim_start_matches(['"', '\'', '(', '«', '„', '“', '¿', '¡']));
    let word = word_start.into_iter().find(|word| word.starts_with(char::is_alphabetic));
    if let Some(offset) = word.map(|word| word.as_ptr().addr() - label.as_ptr().addr()) {
        label.insert(offset, marker);
    }
    label
}

/// Removes from `label` the accelerator that has `marker`, in either of the forms that [`insert_accelerator`] writes.
pub(super) fn remove_accelerator(label: &str, marker: char) -> String {
    let parenthesized = label.split_once(&format!("({marker}")).and_then(|(before, after)| {
        let rest = after.strip_prefix(|c: char| c.is_ascii_alphanumeric())?.strip_prefix(')')?;
        Some([before.trim_end(), rest].concat())
    });
    let label = parenthesized.as_deref().unwrap_or(label);
    let parts = label.split(&String::from_iter([marker; 2])).map(|part| part.replace(marker, "")).collect::<Vec<_>>();
    parts.join(&marker.to_string())
}
