//! SubRip, WebVTT and SubStation Alpha. A passage is an utterance, which may run over several lines and cues.
//!
//! The reader of a format yields [`Cue`]s. `lines` splits them into lines and tags, `continuation` decides which lines
//! form an utterance, `blocks` stores the utterances, and `layout` distributes each translation over their lines.

mod ass;
mod blocks;
mod continuation;
mod dialect;
mod division;
mod layout;
mod lines;
mod utterance;

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use tolka_text::{DocumentError, convert_carriage_returns, find_line_ranges, split_lines};

pub(crate) use self::ass::parse_ass;
use self::dialect::Dialect;
use crate::DocumentOptions;
use crate::storage::PassageStore;

static TIMING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[ \t]*-?[0-9]+:[0-9:.,]*[ \t]*-+ ?>[ \t]*-?[0-9]").expect("the pattern is valid"));

/// A text that is displayed for a time.
#[derive(Clone, Default)]
struct Cue<'a> {
    /// The byte range of its lines.
    text: Range<usize>,
    /// In milliseconds, or `None` if a timestamp is invalid.
    times: Option<Range<i64>>,
    /// The layer, style and speaker. A sentence continues only in a cue with the same values.
    track: [&'a str; 3],
    kind: CueKind,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum CueKind {
    #[default]
    Speech,
    /// It has its own position or effect, so it is probably text in the picture.
    Sign,
    Lyrics,
}

pub(crate) fn parse_subrip(source: &str, _: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = &*convert_carriage_returns(source);
    let has_text = || split_lines(source).any(|line| !line.trim().is_empty());
    if !split_lines(source).any(|line| TIMING.is_match(line)) && has_text() {
        return Err(DocumentError { line: 1, reason: "the file has no SubRip timing line".into() });
    }
    let mut storage = PassageStore::new(source);
    blocks::add_cues(&mut storage, source, Dialect::Srt, iter_cues(source, Dialect::Srt));
    Ok(storage)
}

pub(crate) fn parse_webvtt(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = &*convert_carriage_returns(source);
    if !split_lines(source).next().is_some_and(|line| line.starts_with("WEBVTT")) {
        return Err(DocumentError { line: 1, reason: "a WebVTT file starts with WEBVTT".into() });
    }
    let mut storage = PassageStore::new(source);
    replace_language(&mut storage, source, options, |line| line.is_empty() || TIMING.is_match(line));
    blocks::add_cues(&mut storage, source, Dialect::Vtt, iter_cues(source, Dialect::Vtt));
    Ok(storage)
}

/// Sets the `Language` field of the header, which lasts until a line satisfies `ends_header`, to the target language.
fn replace_language(
    storage: &mut PassageStore,
    source: &str,
    options: &DocumentOptions,
    ends_header: fn(&str) -> bool,
) {
    let Some(language) = &options.target_language else { return };
    for line in find_line_ranges(source).take_while(|line| !ends_header(&source[line.clone()])) {
        if let Some((name, value)) = source[line.clone()].split_once(':')
            && name.trim().eq_ignore_ascii_case("language")
        {
            let start = line.end - value.trim_start().len();
            storage.add_replacement(start..start + value.trim().len(), language.to_string());
        }
    }
}

/// Iterates over the cues of a SubRip or WebVTT file that have text.
fn iter_cues(source: &str, dialect: Dialect) -> impl Iterator<Item = Cue<'_>> + Clone {
    let mut lines = find_line_ranges(source).map(|range| (TIMING.is_match(&source[range.clone()]), range)).peekable();
    std::iter::from_fn(move || {
        let (_, timing) = lines.find(|&(is_timing, _)| is_timing)?;
        let (mut text, mut follows_blank_line) = (None::<Range<usize>>, false);
        while let Some((_, range)) = lines.next_if(|&(is_timing, _)| !is_timing) {
            let line = &source[range.clone()];
            // The blank line before the next cue may be missing. SubRip players also continue a cue after a blank line,
            // and WebVTT players after a line of spaces.
            let precedes_timing = lines.peek().is_some_and(|&(is_timing, _)| is_timing);
            if precedes_timing && (follows_blank_line || line.trim().parse::<u64>().is_ok())
                || dialect == Dialect::Vtt && (line.is_empty() || follows_blank_line && line.starts_with("NOTE"))
            {
                break;
            }
            follows_blank_line = line.trim().is_empty();
            if !follows_blank_line {
                text = Some(text.map_or(range.start, |text| text.start)..range.end);
            }
        }
        Some(text.map(|text| Cue { text, times: parse_timing_line(&source[timing]), ..Cue::default() }))
    })
    .flatten()
}

fn parse_timing_line(line: &str) -> Option<Range<i64>> {
    let (start, rest) = line.split_once('>')?;
    Some(parse_timestamp(start.trim_end_matches([' ', '-']))?..parse_timestamp(rest.split_whitespace().next()?)?)
}

/// Converts `[hours:]minutes:seconds[.fraction]` to milliseconds.
fn parse_timestamp(timestamp: &str) -> Option<i64> {
    let timestamp = timestamp.trim();
    // Some programs write a third colon before the fraction.
    let separator = timestamp.find([',', '.']).or(timestamp.match_indices(':').nth(2).map(|(offset, _)| offset));
    let (clock, fraction) =
        separator.map_or((timestamp, ""), |offset| (&timestamp[..offset], &timestamp[offset + 1..]));
    let mut fields = clock.split(':').map(|field| field.parse::<u32>().ok());
    let seconds = fields.try_fold(0u32, |total, field| total.checked_mul(60)?.checked_add(field?))?;
    Some(i64::from(seconds) * 1000 + format!("{fraction:0<3.3}").parse::<i64>().ok()?)
}
