//! Accumulates the n-best translations of a text. The k-th is made of the k-th best of each sentence.

use std::sync::Arc;

use tolka_text::{Passage, PassagePlan};

use super::retries::SentenceTranslation;
use super::source::OutputWriter;
use crate::{Options, Result, Translation, Warning};

pub(super) enum OutputStep {
    /// Text that needs no translation.
    Copy(Passage),
    /// A sentence, whose response is its n-best list.
    Sentence,
    /// A part of the passage is complete.
    PartEnd,
    /// All parts of the passage are complete.
    PassageEnd(Arc<PassagePlan>),
}

impl OutputStep {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Copy(passage) => passage.heap_bytes(),
            Self::PassageEnd(plan) => size_of::<PassagePlan>() + plan.heap_bytes(),
            Self::Sentence | Self::PartEnd => 0,
        }
    }
}

#[derive(Default)]
pub(super) struct OutputCounters {
    sentence_count: u64,
    /// The largest size that has been reported to the output meter.
    reported_bytes: usize,
}

/// The destination of the steps of one text.
pub(super) trait DocumentOutput: Send {
    /// `translations` is the n-best list of a sentence, and is empty for any other step.
    fn write_step(&mut self, step: OutputStep, translations: &[SentenceTranslation], options: &Options) -> Result<()>;

    fn measure_bytes(&self) -> usize;

    fn counters_mut(&mut self) -> &mut OutputCounters;

    /// Counts a sentence that starts, and returns its index in the text.
    fn count_sentence(&mut self) -> u64 {
        let counters = self.counters_mut();
        counters.sentence_count += 1;
        counters.sentence_count - 1
    }

    /// Reports any growth of the current size plus `planned_bytes` to the output meter.
    fn report_size(&mut self, planned_bytes: usize, options: &Options) -> Result<()> {
        if options.output_meter.is_none() {
            return Ok(());
        }
        let (bytes, counters) = (planned_bytes + self.measure_bytes(), self.counters_mut());
        let growth = bytes.saturating_sub(counters.reported_bytes);
        counters.reported_bytes += growth;
        options.report_output_growth(growth)
    }
}

pub(super) struct NBestWriter {
    /// Never empty.
    best_first: Vec<PartialTranslation>,
    counters: OutputCounters,
}

#[derive(Clone)]
struct PartialTranslation {
    writer: OutputWriter,
    /// The complete parts of the passage that is being translated, and its current part.
    parts: Vec<Passage>,
    part: Passage,
    /// The scores and warnings, without text.
    details: Translation,
    /// The size of `writer`, `parts` and `details`.
    bytes: usize,
}

impl NBestWriter {
    pub fn new(writer: OutputWriter) -> Self {
        let (parts, part, details) = Default::default();
        let output = PartialTranslation { writer, parts, part, details, bytes: 0 };
        Self { best_first: vec![output], counters: OutputCounters::default() }
    }

    fn append_sentence(&mut self, translations: &[SentenceTranslation], options: &Options) -> Result<()> {
        while self.best_first.len() < translations.len() {
            self.report_size(self.best_first[0].measure_bytes(), options)?;
            self.best_first.push(self.best_first[0].clone());
        }
        for (output, translation) in self.best_first.iter_mut().zip(translations.iter().cycle()) {
            output.part.append(&translation.passage);
            output.part.needs_review |= options.needs_review || !translation.details.warnings.is_empty();
            output.details.append(&translation.details);
            output.bytes += translation.details.heap_bytes();
        }
        self.report_size(0, options)
    }

    /// The best translation, with the others as its alternatives. `lines_before` is added to the lines of warnings.
    pub fn finish(self, lines_before: usize) -> Translation {
        let mut translations = self.best_first.into_iter().map(|output| Translation {
            text: output.writer.finish(),
            ..offset_warnings(output.details, lines_before)
        });
        let best = translations.next().expect("there is at least one output");
        Translation { alternatives: translations.collect(), ..best }
    }
}

impl DocumentOutput for NBestWriter {
    fn write_step(&mut self, step: OutputStep, translations: &[SentenceTranslation], options: &Options) -> Result<()> {
        match step {
            OutputStep::Copy(copy) => {
                self.report_size(self.best_first.len() * copy.heap_bytes(), options)?;
                self.best_first.iter_mut().for_each(|output| output.part.append(&copy));
            }
            OutputStep::Sentence => self.append_sentence(translations, options)?,
            OutputStep::PartEnd => {
                for output in &mut self.best_first {
                    output.bytes += output.part.heap_bytes();
                    output.parts.push(std::mem::take(&mut output.part));
                }
            }
            OutputStep::PassageEnd(plan) => {
                for index in 0..self.best_first.len() {
                    let output = &mut self.best_first[index];
                    output.bytes -= output.parts.iter().map(Passage::heap_bytes).sum::<usize>();
                    let passage = plan.assemble(std::mem::take(&mut output.parts), |(kind, message), source| {
                        let warning = Warning::new(plan.line(), kind, message, source);
                        output.bytes += size_of::<Warning>() + warning.message.len() + warning.sentence.len();
                        output.details.warnings.push(warning);
                    });
                    output.bytes += output.writer.write_passage(passage);
                    self.report_size(0, options)?;
                }
            }
        }
        Ok(())
    }

    fn measure_bytes(&self) -> usize {
        self.best_first.iter().map(PartialTranslation::measure_bytes).sum()
    }

    fn counters_mut(&mut self) -> &mut OutputCounters {
        &mut self.counters
    }
}

impl PartialTranslation {
    fn measure_bytes(&self) -> usize {
        self.bytes + self.part.heap_bytes()
    }
}

/// Records the steps of the first stage of a pivot, so that the second translates only what the first did.
#[derive(Default)]
pub(super) struct IntermediateWriter {
    /// Each step, with the best translation if it is a sentence.
    steps: Vec<(OutputStep, Passage)>,
    step_bytes: usize,
    details: Translation,
    detail_bytes: usize,
    counters: OutputCounters,
}

impl IntermediateWriter {
    /// Removes the steps so far.
    pub fn take_steps(&mut self) -> Vec<(OutputStep, Passage)> {
        self.step_bytes = 0;
        std::mem::take(&mut self.steps)
    }

    /// The scores and warnings of the best translation.
    pub fn into_details(self, lines_before: usize) -> Translation {
        offset_warnings(self.details, lines_before)
    }
}

impl DocumentOutput for IntermediateWriter {
    fn write_step(&mut self, step: OutputStep, translations: &[SentenceTranslation], options: &Options) -> Result<()> {
        let mut sentence = Passage::default();
        if let Some(SentenceTranslation { passage, details }) = translations.first() {
            sentence =
                Passage { needs_review: passage.needs_review || !details.warnings.is_empty(), ..passage.clone() };
            self.details.append(details);
            self.detail_bytes += details.heap_bytes();
        }
        self.step_bytes += step.heap_bytes() + sentence.heap_bytes();
        self.steps.push((step, sentence));
        self.report_size(0, options)
    }

    fn measure_bytes(&self) -> usize {
        self.step_bytes + self.detail_bytes
    }

    fn counters_mut(&mut self) -> &mut OutputCounters {
        &mut self.counters
    }
}

fn offset_warnings(mut details: Translation, lines_before: usize) -> Translation {
    details.warnings.iter_mut().for_each(|warning| warning.line += lines_before);
    details
}
