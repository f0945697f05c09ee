//! Groups the lines of consecutive cues into utterances, and stores those whose ranges interleave as one record.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use super::continuation::{
    Conventions, MAX_PAUSE, MAX_ROLLING_LINES, continues_line, count_repeated_lines, list_line_texts,
};
use super::dialect::Dialect;
use super::layout::{BlockSyntax, Slot, SlotRole};
use super::lines::{Line, MAX_LINE_TAGS, has_trailing_ellipsis, iter_lines};
use super::utterance::{Part, Utterance, list_pinned_tags};
use super::{Cue, CueKind};
use crate::formats::line_breaks::{ends_sentence, starts_in_lowercase, uses_crlf};
use crate::storage::PassageStore;

/// A block with this many lines ends before the next utterance.
const SOFT_MAX_BLOCK_LINES: usize = 48;
/// A block with this many lines ends even inside a sentence.
const MAX_BLOCK_LINES: usize = 128;
/// The limits of the lines that are joined within one cue.
const MAX_PART_LINES: usize = 16;
const MAX_PART_BYTES: usize = 2048;

/// Adds the passages of `cues`, which are in source order, to `storage`.
pub(super) fn add_cues<'a>(
    storage: &mut PassageStore,
    source: &'a str,
    dialect: Dialect,
    cues: impl Iterator<Item = Cue<'a>> + Clone,
) {
    let mut builder = BlockBuilder {
        storage,
        source,
        dialect,
        conventions: Conventions::infer(source, dialect, cues.clone()),
        uses_crlf: uses_crlf(source),
        utterances: Vec::new(),
        repetitions: Vec::new(),
        line_count: 0,
        previous_texts: Vec::new(),
        previous_origins: Vec::new(),
    };
    cues.for_each(|cue| builder.add_cue(&cue));
    builder.flush();
}

struct BlockBuilder<'a, 's> {
    storage: &'s mut PassageStore,
    source: &'a str,
    dialect: Dialect,
    conventions: Conventions,
    uses_crlf: bool,
    utterances: Vec<Utterance<'a>>,
    /// Each line of rolling captions that repeats an earlier one, with the source offset of that.
    repetitions: Vec<(Line, usize)>,
    line_count: usize,
    /// For rolling captions, the lines of the previous cue, and the offsets of their first occurrences.
    previous_texts: Vec<String>,
    previous_origins: Vec<usize>,
}

impl<'a> BlockBuilder<'a, '_> {
    fn add_cue(&mut self, cue: &Cue<'a>) {
        let mut lines = iter_lines(self.source, self.dialect, cue.text.clone()).peekable();
        if self.conventions.is_rolling {
            return self.add_rolling_cue(cue, lines);
        }
        let mut is_first = true;
        while let Some(first_line) = lines.next() {
            let mut part = Part { lines: vec![first_line], is_whole_cue: false };
            while let Some(line) = lines.next_if(|line| cue.kind != CueKind::Lyrics && self.can_extend(&part, line)) {
                part.lines.push(line);
            }
            part.is_whole_cue = is_first && lines.peek().is_none();
            // In a cue with two speakers, the first may be finishing a sentence despite the dash.
            let is_dialog = lines.peek().is_some_and(|line| line.has_speaker_mark);
            let index = is_first.then(|| self.find_continued_utterance(cue, &part, is_dialog)).flatten();
            self.add_part(cue, part, index);
            is_first = false;
        }
    }

    fn add_rolling_cue(&mut self, cue: &Cue<'a>, lines: impl Iterator<Item = Line>) {
        let texts = list_line_texts(self.source, self.dialect, cue);
        let repeated_count = count_repeated_lines(&self.previous_texts, &texts);
        let mut origins = self.previous_origins.split_off(self.previous_texts.len() - repeated_count);
        for (line_index, line) in lines.enumerate() {
            let origin = origins.get(line_index).copied();
            let is_in_block = |&origin: &usize| self.utterances.first().is_some_and(|first| first.start() <= origin);
            if let Some(origin) = origin.filter(is_in_block).filter(|_| self.line_count < MAX_BLOCK_LINES) {
                self.repetitions.push((line, origin));
                self.line_count += 1;
                continue;
            }
            origins.truncate(line_index);
            origins.extend((line_index < MAX_ROLLING_LINES).then_some(line.content.start));
            let part = Part { lines: vec![line], is_whole_cue: false };
            let index = self.find_continued_utterance(cue, &part, false);
            self.add_part(cue, part, index);
        }
        (self.previous_texts, self.previous_origins) = (texts, origins);
    }

    fn can_extend(&self, part: &Part, line: &Line) -> bool {
        let voice = line.find_voice(self.source);
        line.line_break.is_some()
            && part.lines.len() < MAX_PART_LINES
            && part.count_tags() < MAX_LINE_TAGS
            && part.lines.iter().chain([line]).map(|line| line.text.len()).sum::<usize>() <= MAX_PART_BYTES
            && (voice.is_none() || voice == part.lines[0].find_voice(self.source))
            && continues_line(part.last_line(), line)
    }

    /// Returns the index of the utterance that `part`, the start of `cue`, continues.
    fn find_continued_utterance(&self, cue: &Cue<'a>, part: &Part, is_dialog: bool) -> Option<usize> {
        let index = self.utterances.iter().rposition(|utterance| utterance.last_cue.track == cue.track)?;
        let utterance = &self.utterances[index];
        let (previous, next) = (utterance.last_part().join_lines(), part.join_lines());
        let voice = part.lines[0].find_voice(self.source);
        let is_same_speaker = !part.lines[0].has_speaker_mark
            || starts_in_lowercase(&next)
                && (previous.ends_with(" -") || is_dialog && utterance.join_parts().contains(char::is_uppercase));
        // A cue of another speaker in between is an interruption, unless it is displayed at the same time.
        let is_interrupted = self.utterances[index + 1..].iter().any(|other| {
            other
                .last_cue
                .times
                .as_ref()
                .zip(cue.times.as_ref())
                .zip(utterance.last_cue.times.as_ref())
                .is_some_and(|((other, next), previous)| previous.end <= other.start && other.end <= next.start)
        });
        let is_lyrics = |cue: &Cue<'_>, line: &Line| cue.kind == CueKind::Lyrics || line.is_lyrics;
        let is_continued = self.line_count < MAX_BLOCK_LINES
            && is_same_speaker
            && !is_interrupted
            && (voice.is_none() || voice == utterance.parts[0].lines[0].find_voice(self.source))
            && !is_lyrics(cue, &part.lines[0])
            && !is_lyrics(&utterance.last_cue, utterance.last_part().last_line())
            && utterance.parts.iter().chain([part]).map(Part::count_tags).sum::<usize>() <= 2 * MAX_LINE_TAGS
            && previous.len().max(next.len()) <= MAX_PART_BYTES
            && self.conventions.continues_cue((&utterance.last_cue, &previous), (cue, &next))
            && self.conventions.allows_width(measure_last_sentence(&utterance.join_parts()) + next.width());
        is_continued.then_some(index)
    }

    /// Appends `part` to the utterance at `index`, or starts a new one.
    fn add_part(&mut self, cue: &Cue<'a>, mut part: Part, index: Option<usize>) {
        if index.is_none() && !self.is_awaiting_lines(cue) {
            self.flush();
        }
        self.line_count += part.lines.len();
        let Some(index) = index else {
            return self.utterances.push(Utterance { parts: vec![part], last_cue: cue.clone() });
        };
        let utterance = &mut self.utterances[index];
        if let Some(line) = utterance.parts.last_mut().and_then(|part| part.lines.last_mut()) {
            line.trim_trailing_ellipsis(self.source, self.dialect);
        }
        part.lines[0].trim_leading_ellipsis(self.source, self.dialect);
        utterance.parts.push(part);
        utterance.last_cue = cue.clone();
    }

    /// Whether a line after the start of `cue` may still continue or repeat a line of this block.
    fn is_awaiting_lines(&self, cue: &Cue<'a>) -> bool {
        let is_open = |utterance: &Utterance<'_>| {
            let is_recent =
                |(last, next): (&Range<i64>, &Range<i64>)| (last.start..=last.end + MAX_PAUSE).contains(&next.start);
            let text = &utterance.last_part().last_line().text;
            utterance.last_cue.track != cue.track
                && (!ends_sentence(text) || has_trailing_ellipsis(text))
                && utterance.last_cue.times.as_ref().zip(cue.times.as_ref()).is_some_and(is_recent)
        };
        self.line_count < SOFT_MAX_BLOCK_LINES && (!self.repetitions.is_empty() || self.utterances.iter().any(is_open))
    }

    fn flush(&mut self) {
        let (mut passages, mut slots) = (Vec::new(), Vec::<Slot>::new());
        for (index, utterance) in self.utterances.drain(..).enumerate() {
            passages.push(utterance.build_passage(self.source, self.dialect, index, &mut slots));
        }
        for (line, origin) in self.repetitions.drain(..) {
            let candidates = slots.iter().enumerate().filter(|(_, slot)| slot.range.end > origin);
            if let Some((origin_index, _)) = candidates.min_by_key(|(_, slot)| slot.range.end) {
                let (role, passage_index) = (SlotRole::Repetition { origin_index }, slots[origin_index].passage_index);
                let pinned_tags = list_pinned_tags(&line, self.source, line.content.clone());
                slots.push(Slot { range: line.content, passage_index, role, width: 0, pinned_tags });
            }
        }
        self.line_count = 0;
        let start = slots.iter().map(|slot| slot.range.start).min();
        if let Some((start, end)) = start.zip(slots.iter().map(|slot| slot.range.end).max()) {
            let syntax = BlockSyntax { dialect: self.dialect, uses_crlf: self.uses_crlf, slots };
            self.storage.add_passages(&passages, start..end, &syntax);
        }
    }
}

/// The width of the words after the last end of a sentence in `text`.
fn measure_last_sentence(text: &str) -> usize {
    let words = text.split_inclusive([' ', '。', '！', '？']);
    words.rev().take_while(|word| !ends_sentence(word)).map(str::width).sum()
}
