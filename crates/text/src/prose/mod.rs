//! Pre- and postprocessing of running text for a model that translates single sentences.
//!
//! A [`Segmenter`] splits a passage into sentences. Each becomes a [`MaskedSentence`] for the model, whose output is
//! then checked and unmasked.

mod alignment;
mod counts;
mod glossary;
mod guards;
mod identifiers;
mod list_markers;
mod markup_projection;
mod masked;
mod normalization;
mod pair_placement;
mod script;
mod segments;
mod sentence;
mod sentence_boundaries;
mod spans;
mod unsupported;
mod visible_terms;

pub use alignment::Attention;
pub use glossary::Glossary;
pub use guards::{Diagnostic, FinishReason, GuardReport, ModelOutput, RetryOptions, UnknownTokenPolicy, WarningKind};
pub(crate) use markup_projection::project_without_attention;
pub use masked::MaskedSentence;
pub use script::{has_letters, is_unspaced};
pub(crate) use segments::find_protected_ranges;
pub use segments::{Segment, Segmenter, Segments};
pub use sentence::{PlaceholderStyle, Sentence, TermStyle};
pub(crate) use spans::PRINTF_DIRECTIVE;
pub use spans::find_printf_directives;
pub use visible_terms::TermPrefix;
