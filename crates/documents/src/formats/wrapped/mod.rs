//! Hard-wrapped plain text. A passage is a paragraph, whose translation is wrapped at the width of the file.

mod detector;
mod hyphenation;
mod line;
mod syntax;

use tolka_text::{DocumentError, Passage, convert_carriage_returns};
use unicode_width::UnicodeWidthStr;

pub use self::detector::WrapDetector;
use self::hyphenation::LineJoiner;
use self::line::{Line, iter_lines};
use self::syntax::WrappedSyntax;
use super::line_breaks::{ends_clause, ends_sentence, find_line_breaks, omits_spaces, starts_in_lowercase, uses_crlf};
use crate::DocumentOptions;
use crate::storage::PassageStore;

/// The width of a file in which no paragraph has several lines.
const DEFAULT_WIDTH: usize = 72;
/// A line that is wider than this was not wrapped.
const MAX_WIDTH: usize = 200;
/// In a narrower file, a line that ends a clause may be full by chance, as a salutation is.
const MIN_RELIABLE_WIDTH: usize = 40;
/// The columns by which the widest lines may exceed most wrapped lines.
const MAX_OVERHANG: usize = 8;
/// A block with at least this indentation may be code.
const MIN_CODE_INDENT: usize = 2;

pub(crate) fn parse_wrapped(source: &str, _: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = &*convert_carriage_returns(source);
    let (width, is_crlf, joiner) = (measure_width(source), uses_crlf(source), LineJoiner::new(source));
    let (mut storage, mut lines) = (PassageStore::new(source), iter_lines(source).peekable());
    let (mut previous, mut is_in_code) = (None::<Line<'_>>, false);
    while let Some(first) = lines.next() {
        is_in_code &= first.indent >= MIN_CODE_INDENT && !first.text.is_empty();
        if is_in_code || !first.is_prose {
            previous = Some(first);
            continue;
        }
        let (mut text, mut last, mut second) = (String::new(), first.clone(), None);
        joiner.append_line(&mut text, first.text);
        while let Some(line) = lines.next_if(|line| continues_paragraph(&first, &last, line, width)) {
            joiner.append_line(&mut text, line.get_text_with_marker());
            second.get_or_insert_with(|| line.clone());
            last = line;
        }
        is_in_code = first.indent >= MIN_CODE_INDENT && matches!(first.marker, "" | "# ") && is_code(&text);
        let mut range = first.offset..last.offset + last.text.len();
        let syntax = if second.is_none()
            && let Some(underline) = lines.next_if(|line| line.is_underline_of(&first))
        {
            let overline = previous.filter(|line| line.text == underline.text).map(|line| line.get_text_range());
            let title = range.clone();
            range = overline.as_ref().map_or(title.start, |overline| overline.start)..underline.get_text_range().end;
            last = underline.clone();
            is_in_code = false;
            WrappedSyntax::Heading { overline, title, underline: underline.get_text_range() }
        } else {
            let prefix = second.as_ref().map_or_else(|| first.build_hanging_prefix(), |line| line.prefix.into());
            let is_unwrapped = second.is_none() && first.width > width;
            let width = if is_unwrapped { usize::MAX } else { width };
            WrappedSyntax::Paragraph { first_column: first.text_column, prefix, width, is_crlf }
        };
        if !is_in_code {
            storage.add_passage(&Passage::from_text(text), range, &syntax);
        }
        previous = Some(last);
    }
    Ok(storage)
}

/// Returns the width at which the paragraphs of `source` are wrapped. A few longer lines do not count.
fn measure_width(source: &str) -> usize {
    let (mut wrapped_counts, mut is_width_used) = ([0usize; MAX_WIDTH + 1], [false; MAX_WIDTH + 1]);
    let mut lines = iter_lines(source).peekable();
    while let Some(line) = lines.next() {
        if line.is_prose && line.width <= MAX_WIDTH && find_line_breaks(line.text).next().is_some() {
            let is_continued = |next: &Line<'_>| {
                let is_sentence_start = line.text.split(' ').count() > 3 && !ends_clause(line.text);
                next.is_prose
                    && next.marker.is_empty()
                    && (starts_in_lowercase(next.text) || is_sentence_start || !next.text.is_ascii())
            };
            is_width_used[line.width] = true;
            wrapped_counts[line.width] +=
                usize::from(lines.peek().is_some_and(is_continued) && !ends_sentence(line.text));
        }
    }
    let (total, mut count) = (wrapped_counts.iter().sum::<usize>(), 0);
    let percentile = wrapped_counts.iter().position(|width_count| {
        count += width_count;
        count * 10 >= total * 9
    });
    match percentile.filter(|_| total > 0) {
        Some(typical_width) => (typical_width..=MAX_WIDTH.min(typical_width + MAX_OVERHANG))
            .rfind(|&width| is_width_used[width])
            .unwrap_or(typical_width),
        None => is_width_used.iter().rposition(|&is_used| is_used).unwrap_or(0).max(DEFAULT_WIDTH),
    }
}

/// Whether `next` belongs to the paragraph from `first` to `last`, in a file of `width` columns.
fn continues_paragraph(first: &Line<'_>, last: &Line<'_>, next: &Line<'_>, width: usize) -> bool {
    if !next.is_prose || next.quote_depth != first.quote_depth || first.marker.starts_with('#') {
        return false;
    }
    let is_full = is_line_full(last.width, next.get_text_with_marker(), width);
    let (is_second, is_open) = (first.offset == last.offset, !ends_sentence(last.text));
    if !next.marker.is_empty() {
        // A reference such as `section 7.` can be wrapped to the start of a line.
        let get_ordinal = |line: &Line<'_>| line.marker.chars().find(char::is_ascii_alphanumeric);
        let is_reference = get_ordinal(next).is_some_and(|ordinal| {
            let is_first_item =
                next.marker.trim_matches(|c: char| !c.is_alphanumeric()).len() == 1 && "1aAio".contains(ordinal);
            let is_sibling =
                |other: char| other.is_ascii_digit() == ordinal.is_ascii_digit() && next.indent == first.indent;
            !is_first_item && !next.marker.contains('[') && !get_ordinal(first).is_some_and(is_sibling)
        });
        return is_reference && next.indent == last.indent && is_full && last.text.ends_with(char::is_lowercase);
    }
    let is_aligned = next.indent == last.indent || is_second && next.indent == first.indent + first.marker.width();
    let is_hard_break = last.is_field() && next.is_field()
        || width < MIN_RELIABLE_WIDTH
            && (!is_open || ends_clause(last.text))
            && next.text.starts_with(char::is_uppercase);
    let is_hyphenated = last.text.strip_suffix('-').is_some_and(|stem| stem.ends_with(char::is_alphabetic));
    let is_run_on = is_hyphenated || is_open && starts_in_lowercase(next.text) && !last.text.ends_with(':');
    // Text that has been edited after it was wrapped has lines that are not quite full.
    let last_word = last.text.rsplit(' ').next().unwrap_or_default();
    let is_long_run_on = last.width * 3 > width * 2 && (is_run_on || last_word.chars().all(char::is_lowercase));
    match is_aligned {
        true => is_run_on && !is_word_list(last, next, width) || (is_full || is_long_run_on) && !is_hard_break,
        // Only the first line has an indentation of its own.
        false if next.indent < first.indent => is_second && (is_full || is_long_run_on),
        false => is_second && is_open && !last.text.ends_with(':') && (is_full || is_long_run_on && is_run_on),
    }
}

/// Whether two short lines are items, each on its own line, and not parts of a sentence.
fn is_word_list(last: &Line<'_>, next: &Line<'_>, width: usize) -> bool {
    let is_item = |line: &Line<'_>| line.text.split(' ').count() <= 2 && line.width * 3 < width;
    is_item(last) && is_item(next) && !ends_sentence(next.text)
}

/// Whether a line of `line_width` columns has about no space left for the first word of `next_text`.
fn is_line_full(line_width: usize, next_text: &str, width: usize) -> bool {
    let first_word = next_text.split(|c| c == ' ' || omits_spaces(c)).next().unwrap_or_default();
    (line_width + 1 + first_word.width().max(2)) * 10 > width * 9
}

/// Whether the `text` of an indented paragraph is a command or source code, and not a quotation.
fn is_code(text: &str) -> bool {
    let is_symbolic = |word: &&str| {
        word.contains(['=', '{', '}', '$', '_', '\\', '/', '<', '>', '|', '&', '@'])
            || word.trim_start_matches('-').len() < word.len() && word.contains(char::is_alphabetic)
            || word.trim_start_matches(['(', '"']).contains(['(', '['])
    };
    let word_count = text.split(' ').count();
    let is_sentence = ends_sentence(text) || word_count > 8 && ends_clause(text) || word_count > 16;
    text.split(' ').filter(is_symbolic).count() * if is_sentence { 3 } else { 5 } >= word_count
        || !is_sentence && (text.starts_with(char::is_lowercase) || text.ends_with([';', '{', '}']))
}
