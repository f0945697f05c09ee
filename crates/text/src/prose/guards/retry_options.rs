//! The options of a decoding attempt, and the adjustments that the guards make to them.

use super::{Comparison, FinishReason, find_repetition};
use crate::prose::PlaceholderStyle;

/// Whether the search may select the unknown token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnknownTokenPolicy {
    /// As the model's files and the caller's options specify.
    #[default]
    Configured,
    /// It is banned, so the model chooses other words.
    Banned,
    /// It is allowed, even if the model's files ban it.
    Allowed,
}

/// The adjustments for one decoding attempt. The first attempt uses the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryOptions {
    /// The form of the placeholders.
    pub placeholder_style: PlaceholderStyle,
    /// Whether numbers are protected spans.
    pub protects_numbers: bool,
    /// Whether units of measurement and currencies are protected spans.
    pub protects_units: bool,
    /// Whether the model's input starts with a capital and has no final period, like a heading.
    pub is_heading: bool,
    /// Whether the search bans repeated n-grams.
    pub bans_repeated_ngrams: bool,
    /// Whether the output has a minimum length that is proportional to that of the source.
    pub enforces_min_length: bool,
    /// Whether the default length limit is doubled.
    pub doubles_max_length: bool,
    /// Whether the search uses a wide beam, whose hypotheses are ranked by log-probability minus penalty.
    pub reranks: bool,
    /// Whether the search may select the unknown token.
    pub unknown_token: UnknownTokenPolicy,
}

pub(super) fn enforce_min_length(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    // An output that is short only because its loop was removed needs no minimum.
    options.enforces_min_length |= !comparison.has_loop && comparison.model_output.finish_reason == FinishReason::Eos;
}

pub(super) fn ban_repetition(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    options.bans_repeated_ngrams |= find_repetition(comparison.source).is_none();
}

pub(super) fn extend_length_limit(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    ban_repetition(options, comparison);
    options.doubles_max_length |= !comparison.has_loop;
}

pub(super) fn rerank(options: &mut RetryOptions, _: &Comparison<'_>) {
    options.reranks = true;
}

/// Reranking would not help here: it would select a shorter hallucination, which no check detects.
pub(super) fn treat_as_heading(options: &mut RetryOptions, _: &Comparison<'_>) {
    options.is_heading = true;
    options.unknown_token = match options.unknown_token {
        UnknownTokenPolicy::Configured => UnknownTokenPolicy::Allowed,
        policy => policy,
    };
}

pub(super) fn rerank_then_reshape(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    options.is_heading |= comparison.options.reranks;
    options.reranks = true;
}

pub(super) fn rerank_then_protect(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    options.protects_units |= comparison.options.reranks;
    options.reranks = true;
}

pub(super) fn ban_unknown_token(options: &mut RetryOptions, _: &Comparison<'_>) {
    options.unknown_token = UnknownTokenPolicy::Banned;
}

pub(super) fn protect_numbers(options: &mut RetryOptions, _: &Comparison<'_>) {
    options.protects_numbers = true;
}

pub(super) fn change_placeholders(options: &mut RetryOptions, comparison: &Comparison<'_>) {
    options.placeholder_style = match comparison.options.placeholder_style {
        PlaceholderStyle::Numbered if comparison.has_forced_content => PlaceholderStyle::Lettered,
        PlaceholderStyle::Lettered if 2 * comparison.lost_spans.len() > comparison.span_count => {
            PlaceholderStyle::Omitted
        }
        style => style,
    };
}
