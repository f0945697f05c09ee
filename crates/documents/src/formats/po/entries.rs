//! Reads the entries of a gettext catalog, and converts strings to and from its syntax.

use std::ops::Range;

use tolka_text::{DocumentError, find_line_ranges};

/// An upper bound on the number of plural forms in any language.
pub(super) const MAX_PLURAL_FORMS: usize = 8;
const ESCAPES: [(char, char); 9] = [
    ('n', '\n'),
    ('t', '\t'),
    ('r', '\r'),
    ('"', '"'),
    ('\\', '\\'),
    ('a', '\u{7}'),
    ('b', '\u{8}'),
    ('f', '\u{C}'),
    ('v', '\u{B}'),
];

/// A keyword and its strings.
pub(super) struct PoField<'a> {
    pub keyword: &'a str,
    pub keyword_offset: usize,
    pub text: String,
    /// The source range from the first quotation mark to the last.
    pub range: Range<usize>,
}

/// An entry that is not obsolete. A visited entry has a `msgid` and ends with at least one `msgstr`.
#[derive(Default)]
pub(super) struct PoEntry<'a> {
    /// The source offset of the first comment or keyword.
    start: Option<usize>,
    /// The source offset of the flags, else of the first line that canonically follows them.
    pub flags_offset: Option<usize>,
    /// The contents of each `#,` line.
    flag_lines: Vec<&'a str>,
    fields: Vec<PoField<'a>>,
}

impl<'a> PoEntry<'a> {
    pub fn range(&self) -> Range<usize> {
        self.start.unwrap_or_default()..self.fields.last().map_or(0, |field| field.range.end)
    }

    pub fn find_field(&self, keyword: &str) -> Option<&PoField<'a>> {
        self.fields.iter().find(|field| field.keyword == keyword)
    }

    pub fn msgid(&self) -> &PoField<'a> {
        self.find_field("msgid").expect("`visit_entries` checks the order of the keywords")
    }

    /// The `msgid`, and the `msgid_plural` if there is one.
    pub fn list_source_texts(&self) -> Vec<&str> {
        self.fields.iter().filter(|field| field.keyword.starts_with("msgid")).map(|field| &*field.text).collect()
    }

    /// The `msgstr` fields.
    pub fn translations(&self) -> &[PoField<'a>] {
        &self.fields[self.fields.partition_point(|field| !field.keyword.starts_with("msgstr"))..]
    }

    pub fn iter_flags(&self) -> impl Iterator<Item = &'a str> {
        self.flag_lines.iter().flat_map(|line| line.split(',')).map(str::trim)
    }

    pub fn is_fuzzy(&self) -> bool {
        self.iter_flags().any(|flag| flag == "fuzzy")
    }

    pub fn is_plural(&self) -> bool {
        self.find_field("msgid_plural").is_some()
    }

    pub fn is_header(&self) -> bool {
        self.find_field("msgctxt").is_none() && self.msgid().text.is_empty()
    }

    /// Whether `keyword` can follow the fields so far.
    fn accepts_keyword(&self, keyword: &str) -> bool {
        match (self.fields.last().map(|field| field.keyword), keyword) {
            (None, "msgctxt") | (None | Some("msgctxt"), "msgid") | (Some("msgid"), "msgid_plural") => true,
            (Some("msgid" | "msgid_plural"), "msgstr") => true,
            (None | Some("msgctxt" | "msgstr"), _) => false,
            _ => {
                let index = keyword.strip_prefix("msgstr").and_then(|rest| rest.trim().strip_prefix('['));
                let index = index.and_then(|rest| rest.strip_suffix(']')?.trim().parse().ok());
                index == Some(self.translations().len())
            }
        }
    }
}

/// Calls `visit` with each entry in turn, so that no list of entries is held.
pub(super) fn visit_entries<'a>(source: &'a str, mut visit: impl FnMut(PoEntry<'a>)) -> Result<(), DocumentError> {
    let create_error =
        |offset, reason: &str| DocumentError::at_offset(source, offset, format!("not a gettext catalog: {reason}"));
    let mut entry = PoEntry::default();
    for range in find_line_ranges(source) {
        let line = source[range.clone()].trim();
        let end = range.start + source[range].trim_end().len();
        let start = end - line.len();
        if !entry.translations().is_empty() && ["#", "msgctxt", "msgid"].iter().any(|prefix| line.starts_with(prefix)) {
            visit(std::mem::take(&mut entry));
        }
        if line.starts_with("#~") && entry.fields.is_empty() {
            // The comments and flags so far belong to this obsolete entry.
            entry = PoEntry::default();
            continue;
        }
        if line.is_empty() {
            continue;
        }
        entry.start.get_or_insert(start);
        if let Some(flags) = line.strip_prefix("#,").filter(|_| entry.fields.is_empty()) {
            entry.flag_lines.push(flags);
            entry.flags_offset = Some(start);
        } else if line.starts_with("#|") || !line.starts_with('#') {
            entry.flags_offset.get_or_insert(start);
        }
        if line.starts_with('#') {
            continue;
        }
        let (keyword, string) = line.split_at(line.find('"').ok_or_else(|| create_error(start, "expected a string"))?);
        let text = unescape_string(string)
            .ok_or_else(|| create_error(start, "the string is not closed, or has an unknown escape"))?;
        let keyword = keyword.trim_end();
        if let Some(field) = entry.fields.last_mut().filter(|_| keyword.is_empty()) {
            field.text += &text;
            field.range.end = end;
        } else if !entry.accepts_keyword(keyword) {
            return Err(create_error(start, "expected msgctxt, msgid, msgid_plural or msgstr, in that order"));
        } else if entry.translations().len() == MAX_PLURAL_FORMS {
            return Err(create_error(start, &format!("the entry has more than {MAX_PLURAL_FORMS} plural forms")));
        } else {
            entry.fields.push(PoField { keyword, keyword_offset: start, text, range: end - string.len()..end });
        }
    }
    match entry.fields.last() {
        Some(field) if entry.translations().is_empty() => {
            return Err(create_error(field.keyword_offset, "the entry has no msgstr"));
        }
        Some(_) => visit(entry),
        None => {}
    }
    Ok(())
}

/// Decodes one quoted `string`, or returns `None` if it is malformed.
pub(super) fn unescape_string(string: &str) -> Option<String> {
    let (mut rest, mut bytes) = (string.strip_prefix('"')?.strip_suffix('"')?, Vec::new());
    while let Some((literal, escape)) = rest.split_once('\\') {
        bytes.extend(literal.as_bytes());
        let (digits, radix, max_digits) = escape.strip_prefix('x').map_or((escape, 8, 3), |digits| (digits, 16, 2));
        let digit_count = digits.chars().take(max_digits).take_while(|c| c.is_digit(radix)).count();
        let named_escape =
            ESCAPES.iter().find(|&&(name, _)| escape.starts_with(name)).map(|&(_, c)| (c as u8, &escape[1..]));
        let (byte, after) = named_escape
            .or_else(|| Some((u8::from_str_radix(&digits[..digit_count], radix).ok()?, &digits[digit_count..])))?;
        bytes.push(byte);
        rest = after;
    }
    String::from_utf8([&bytes, rest.as_bytes()].concat()).ok()
}

/// Formats `text` as one quoted string.
pub(super) fn quote_string(text: &str) -> String {
    let mut output = String::with_capacity(text.len() + 2);
    output.push('"');
    for c in text.chars() {
        match ESCAPES.iter().find(|&&(_, character)| character == c) {
            Some(&(name, _)) => output.extend(['\\', name]),
            None => output.push(c),
        }
    }
    output + "\""
}
