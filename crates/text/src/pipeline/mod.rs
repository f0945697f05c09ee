//! The steps that take a passage to its translation, around the decoding of its sentences.
//!
//! [`Pipeline::plan_passage`] divides a passage into parts: one for each branch of an ICU message, and otherwise one
//! in all. Literal tags become markers. [`Pipeline::iter_steps`] splits the parts into sentences, and
//! [`PassagePlan::assemble`] puts their translations together.

mod icu;
pub(crate) mod literals;
mod repair;
pub(crate) mod tags;

use std::iter;

pub use self::icu::has_icu_argument;
use self::icu::{Message, PluralCompleter};
use self::literals::Literals;
use crate::memory::MemoryLookup;
use crate::{
    Diagnostic, LanguageTag, MissingLanguagePair, Passage, Segment, Segmenter, Sentence, TranslationMemory, WarningKind,
};

/// What the translation of passages depends on, besides the model. The default has no languages and no memory.
#[derive(Default)]
pub struct Pipeline {
    plural_completer: Option<PluralCompleter>,
    memory: Option<MemoryLookup>,
}

/// A passage, divided into the parts to translate.
pub struct PassagePlan {
    line: usize,
    needs_review: bool,
    parts: Vec<Part>,
    message: Option<Message>,
}

/// Running text, whose literal tags are replaced by markers.
struct Part {
    /// The translation, if `is_memory_match` is set.
    passage: Passage,
    is_memory_match: bool,
    literals: Literals,
}

/// One step of the translation of a [`PassagePlan`].
pub enum PassageStep {
    /// Text that is appended to the current part without the model.
    Copy(Passage),
    /// A sentence, whose translation is appended to the current part.
    Sentence(Sentence),
    /// The current part is complete.
    PartEnd,
}

impl From<Segment> for PassageStep {
    fn from(segment: Segment) -> Self {
        match segment {
            Segment::Verbatim(passage) => Self::Copy(passage),
            Segment::Sentence(sentence) => Self::Sentence(sentence),
        }
    }
}

impl Pipeline {
    /// Fails if `memory` has units, but none for this language pair. A language is `None` if it is not known.
    pub fn new(
        source: Option<&LanguageTag>,
        target: Option<&LanguageTag>,
        memory: &TranslationMemory,
    ) -> Result<Self, MissingLanguagePair> {
        Ok(Self {
            plural_completer: target.map(|target| PluralCompleter::new(source, target)),
            memory: (!memory.is_empty()).then(|| memory.create_lookup(source, target)).transpose()?,
        })
    }

    /// Divides `passage` into the parts to translate.
    pub fn plan_passage(&self, segmenter: &Segmenter, passage: Passage) -> PassagePlan {
        let (line, needs_review) = (passage.line, passage.needs_review);
        let find_match = |passage: &Passage| {
            let passage = self.memory.as_ref()?.find_translation(passage)?;
            Some(Part { passage, is_memory_match: true, literals: Literals::default() })
        };
        let create_part = |passage: Passage| {
            let mut literals = Literals::default();
            let passage = tags::extract_tags(&passage, &segmenter.patterns, &mut literals).unwrap_or(passage);
            Part { passage, is_memory_match: false, literals }
        };
        let (parts, message) = if let Some(part) = find_match(&passage) {
            (vec![part], None)
        } else if let Some(message) = Message::parse(&passage, &segmenter.patterns, self.plural_completer.as_ref()) {
            let parts =
                message.iter_variants().map(|variant| find_match(&variant).unwrap_or_else(|| create_part(variant)));
            (parts.collect(), Some(message))
        } else {
            (vec![create_part(passage)], None)
        };
        PassagePlan { line, needs_review, parts, message }
    }

    /// Iterates over the steps of all parts of `plan`.
    pub fn iter_steps<'a>(
        &'a self,
        segmenter: &'a Segmenter,
        plan: &'a PassagePlan,
    ) -> impl Iterator<Item = PassageStep> + Send + 'a {
        plan.parts.iter().flat_map(move |part| {
            let memory_match = part.is_memory_match.then(|| PassageStep::Copy(part.passage.clone()));
            let segments = (!part.is_memory_match).then(|| {
                segmenter.split_passage(&part.passage).with_memory(self.memory.as_ref()).map(PassageStep::from)
            });
            memory_match.into_iter().chain(segments.into_iter().flatten()).chain(iter::once(PassageStep::PartEnd))
        })
    }

    /// Runs all steps for `passage` in sequence. Returns `None` as soon as `translate_sentence` does.
    pub fn translate_passage(
        &self,
        segmenter: &Segmenter,
        passage: Passage,
        mut translate_sentence: impl FnMut(Sentence) -> Option<Passage>,
    ) -> Option<Passage> {
        let plan = self.plan_passage(segmenter, passage);
        let (mut parts, mut part) = (Vec::new(), Passage::default());
        for step in self.iter_steps(segmenter, &plan) {
            match step {
                PassageStep::Copy(copy) => part.append(&copy),
                PassageStep::Sentence(sentence) => part.append(&translate_sentence(sentence)?),
                PassageStep::PartEnd => parts.push(std::mem::take(&mut part)),
            }
        }
        Some(plan.assemble(parts, |_, _| {}))
    }
}

impl PassagePlan {
    /// The approximate heap size in bytes.
    pub fn heap_bytes(&self) -> usize {
        let measure_part = |part: &Part| size_of::<Part>() + part.passage.heap_bytes() + part.literals.heap_bytes();
        self.parts.iter().map(measure_part).sum::<usize>() + self.message.as_ref().map_or(0, Message::heap_bytes)
    }

    /// Returns the translation of the passage, given `translations` of all its parts in order. `report_defect` gets each
    /// defect that no check of a single sentence can find, with the source text of its part.
    pub fn assemble(&self, translations: Vec<Passage>, mut report_defect: impl FnMut(Diagnostic, &str)) -> Passage {
        let mut needs_review = self.needs_review;
        let mut report_part = |index: usize, kind, message: &str| {
            let Part { passage, literals, .. } = &self.parts[index];
            report_defect((kind, message.into()), &literals.restore(passage.clone()).text);
        };
        let assemble_part = |(index, (part, mut translation)): (usize, (&Part, Passage))| {
            needs_review |= std::mem::take(&mut translation.needs_review);
            if part.is_memory_match {
                return translation;
            }
            let repaired = repair::repair_translation(part, translation, self.message.is_some());
            if repaired.needs_review {
                needs_review = true;
                report_part(index, WarningKind::Span, "a tag does not enclose the translation of its words");
            }
            part.literals.restore(repaired)
        };
        let mut translations: Vec<_> = self.parts.iter().zip(translations).enumerate().map(assemble_part).collect();
        let passage = match &self.message {
            Some(message) => message.assemble(translations, |index| {
                needs_review = true;
                report_part(index, WarningKind::Number, "a plural branch lacks the number for its #");
            }),
            None => translations.pop().unwrap_or_default(),
        };
        Passage { line: self.line, needs_review, ..passage }
    }

    /// The 1-based line of the document on which the passage starts.
    pub fn line(&self) -> usize {
        self.line
    }
}
