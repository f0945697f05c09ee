//! SubStation Alpha and Advanced SubStation Alpha: the events of a script, and their override blocks.

use std::ops::Range;

use tolka_text::{DocumentError, convert_carriage_returns, find_line_ranges};

use super::dialect::{Dialect, TagKind};
use super::{Cue, CueKind, blocks, parse_timestamp, replace_language};
use crate::DocumentOptions;
use crate::storage::PassageStore;

/// The fields of an event in a script without a `Format` line.
const DEFAULT_FORMAT: &str = "Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text";
/// The fields that a [`Cue`] is made from.
const FIELD_NAMES: [&str; 7] = ["layer", "start", "end", "style", "name", "actor", "effect"];
/// Words in the names that are customary for the styles of songs.
const LYRICS_STYLES: [&str; 8] = ["op", "ed", "song", "songs", "lyric", "lyrics", "karaoke", "romaji"];
/// The overrides that change the appearance of the text after them. A name precedes its prefixes.
const STYLE_OVERRIDES: [&str; 26] = [
    "alpha", "blur", "bord", "be", "shad", "fscx", "fscy", "fsp", "fs", "fn", "frx", "fry", "frz", "fr", "2c", "3c",
    "4c", "1a", "2a", "3a", "4a", "c", "i", "b", "u", "s",
];

pub(crate) fn parse_ass(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let source = &*convert_carriage_returns(source);
    let is_section = |line: &str| ["[script info]", "[events]"].iter().any(|name| line.eq_ignore_ascii_case(name));
    let mut lines = tolka_text::split_lines(source).map(str::trim);
    if lines.clone().any(|line| !line.is_empty()) && !lines.any(is_section) {
        return Err(DocumentError { line: 1, reason: "the file has no [Script Info] or [Events] section".into() });
    }
    iter_events(source).try_for_each(|event| event.map(drop))?;
    let mut storage = PassageStore::new(source);
    replace_language(&mut storage, source, options, |line| {
        let line = line.trim();
        line.starts_with('[') && !line.eq_ignore_ascii_case("[script info]")
    });
    blocks::add_cues(&mut storage, source, Dialect::Ass, iter_events(source).flatten());
    Ok(storage)
}

/// The positions of the fields that a `Format` line declares.
#[derive(Clone)]
struct EventFormat {
    /// The index of each of [`FIELD_NAMES`].
    indices: [Option<usize>; FIELD_NAMES.len()],
    text_index: usize,
}

impl EventFormat {
    /// Returns `None` unless the last of `names` is `Text`, since only the last field can contain commas.
    fn parse(names: &str) -> Option<Self> {
        let names = names.trim_end_matches([',', ' ']);
        let find_index = |name: &str| names.split(',').position(|field| field.trim().eq_ignore_ascii_case(name));
        let text_index = find_index("text")?;
        (text_index == names.matches(',').count()).then(|| Self { indices: FIELD_NAMES.map(find_index), text_index })
    }

    /// Reads the `fields` of a `Dialogue` line. Returns `Ok(None)` for an event that is not translated.
    fn read_event<'a>(&self, source: &'a str, fields: Range<usize>) -> Result<Option<Cue<'a>>, String> {
        let line = &source[fields.clone()];
        let Some(text) = line.splitn(self.text_index + 1, ',').nth(self.text_index) else {
            let (expected, actual) = (self.text_index + 1, line.split(',').count());
            return Err(format!("the Format line declares {expected} fields, but the event has {actual}"));
        };
        let [layer, start, end, style, name, actor, effect] =
            self.indices.map(|index| index.and_then(|index| line.split(',').nth(index)).unwrap_or_default().trim());
        let is_lyrics_word = |word: &str| LYRICS_STYLES.iter().any(|known| word.eq_ignore_ascii_case(known));
        let kind = if effect.eq_ignore_ascii_case("karaoke")
            || style.split(|c: char| !c.is_alphabetic()).any(is_lyrics_word)
        {
            CueKind::Lyrics
        } else if !effect.is_empty() || text.contains("\\pos(") || text.contains("\\move(") {
            CueKind::Sign
        } else {
            CueKind::Speech
        };
        let cue = Cue {
            text: fields.end - text.len()..fields.end,
            times: parse_timestamp(start).zip(parse_timestamp(end)).map(|(start, end)| start..end),
            track: [layer, style, if name.is_empty() { actor } else { name }],
            kind,
        };
        // Aegisub's karaoke templates generate an event with this effect for each syllable.
        Ok((effect != "fx").then_some(cue))
    }
}

fn iter_events(source: &str) -> impl Iterator<Item = Result<Cue<'_>, DocumentError>> + Clone {
    let mut format = EventFormat::parse(DEFAULT_FORMAT).expect("the default format has a Text field");
    let mut is_in_events = false;
    find_line_ranges(source).filter_map(move |range| {
        let line = source[range.clone()].trim_start();
        if line.starts_with('[') && line.trim_end().ends_with(']') {
            is_in_events = line.trim_end().eq_ignore_ascii_case("[events]");
        }
        let (descriptor, fields) = line.split_once(':').filter(|_| is_in_events)?;
        let result = if descriptor.eq_ignore_ascii_case("dialogue") {
            format.read_event(source, range.end - fields.len()..range.end)
        } else if descriptor.eq_ignore_ascii_case("format") {
            let declared =
                EventFormat::parse(fields).ok_or_else(|| "the last field of the Format line must be Text".to_owned());
            declared.map(|declared| format = declared).map(|()| None)
        } else {
            Ok(None)
        };
        result.map_err(|reason| DocumentError::at_offset(source, range.start, reason)).transpose()
    })
}

fn iter_overrides(block: &str) -> impl Iterator<Item = &str> {
    block.trim_start_matches('\\').trim_end_matches('}').split('\\').skip(1).map(str::trim)
}

/// Whether the override `block` turns the drawing mode on or off, if it sets it.
pub(super) fn get_drawing_mode(block: &str) -> Option<bool> {
    iter_overrides(block).filter_map(|tag| tag.strip_prefix('p')?.parse::<u32>().ok()).last().map(|scale| scale > 0)
}

pub(super) fn classify_override_block(block: &str) -> TagKind {
    let (mut overrides, mut is_reversal, mut is_fixed) = (0, true, false);
    for tag in iter_overrides(block) {
        // `1c` is another name for `c`.
        let tag = if tag.starts_with("1c") { &tag[1..] } else { tag };
        let index = STYLE_OVERRIDES.iter().position(|name| tag.starts_with(name));
        match index.filter(|_| !tag.starts_with("clip") && !tag.starts_with("iclip")) {
            _ if tag.starts_with(['k', 'K']) => return TagKind::Karaoke,
            Some(index) => {
                let name = STYLE_OVERRIDES[index];
                overrides |= 1 << index;
                is_reversal &= tag == name || matches!(name, "i" | "b" | "u" | "s");
            }
            None if tag == "r" => overrides = u32::MAX,
            None => is_fixed = true,
        }
    }
    match overrides {
        _ if is_fixed => TagKind::Fixed,
        0 => TagKind::Comment,
        _ => TagKind::Style { overrides, is_reversal },
    }
}
