//! Finds the tags of template languages, which an engine expands before a browser sees the page.

mod classify;
mod scanner;

use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TemplateKind {
    /// It outputs a value, and moves with its sentence as a word does.
    Expression,
    /// Control flow or any other code, which no word may cross.
    Statement,
    /// A comment, or a conditional suffix of a word.
    Standalone,
}

pub(super) struct TemplateTag {
    pub range: Range<usize>,
    pub kind: TemplateKind,
}

/// A page or a fragment, with its template tags. All offsets are those of `source`.
pub(super) struct Template<'a> {
    /// The source up to the end of the fragment.
    pub source: &'a str,
    pub start_offset: usize,
    masked_text: Cow<'a, str>,
    /// Disjoint, and in source order.
    tags: Vec<TemplateTag>,
}

impl<'a> Template<'a> {
    pub fn without_tags(source: &'a str) -> Self {
        Self { source, start_offset: 0, masked_text: source.into(), tags: Vec::new() }
    }

    pub fn parse(source: &'a str, range: Range<usize>) -> Self {
        let source = &source[..range.end];
        let tags = scanner::find_tags(source, range.start);
        if tags.is_empty() {
            return Self { source, start_offset: range.start, masked_text: source[range].into(), tags };
        }
        let mut masked_text = String::with_capacity(range.len());
        let (mut offset, mut is_name) = (range.start, false);
        for tag in &tags {
            let before = &source[offset..tag.range.start];
            // A tag that computes an element name or an unquoted attribute value must remain a token.
            is_name = before.is_empty() && is_name
                || before.ends_with('<')
                || before.ends_with("</")
                || before.trim_ascii_end().ends_with('=');
            let mask_byte = |byte| match byte {
                _ if is_name => 'x',
                b'\n' => '\n',
                _ => ' ',
            };
            masked_text += before;
            masked_text.extend(source[tag.range.clone()].bytes().map(mask_byte));
            offset = tag.range.end;
        }
        Self { source, start_offset: range.start, masked_text: (masked_text + &source[offset..]).into(), tags }
    }

    /// The fragment with each byte of its template tags replaced by one that is not markup.
    pub fn masked_text(&self) -> &str {
        &self.masked_text
    }

    pub fn get_masked(&self, range: Range<usize>) -> Option<&str> {
        self.masked_text.get(range.start.checked_sub(self.start_offset)?..range.end - self.start_offset)
    }

    /// The tags that overlap `range`.
    pub fn find_tags(&self, range: &Range<usize>) -> &[TemplateTag] {
        let rest = &self.tags[self.tags.partition_point(|tag| tag.range.end <= range.start)..];
        &rest[..rest.partition_point(|tag| tag.range.start < range.end)]
    }
}
