//! The output guards: a table of independent checks, each with its retry adjustment and its penalty.

mod length;
mod numbers;
mod repetition;
mod retry_options;
mod units;
mod untranslated;

pub(super) use numbers::{find_numbers, is_number_forced};
pub(super) use repetition::{find_repetition, find_repetition_end, remove_loops};
pub use retry_options::{RetryOptions, UnknownTokenPolicy};
use serde::Serialize;
pub(super) use units::find_units;

use super::PlaceholderStyle;
use super::script::has_letters;

/// The kind of error in the translation of a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningKind {
    /// The model repeats itself.
    Loop,
    /// The output has no words, so the source was copied.
    Empty,
    /// The translation reached the length limit, is far shorter than its source, or lacks its end.
    CutOff,
    /// A number is missing or changed, or has lost its sign or its decimal point.
    Number,
    /// The model dropped a protected span. The span was reinserted, but its position may be wrong.
    Span,
    /// The model copied the sentence, or its vocabulary lacks the sentence's script.
    Untranslated,
    /// The translation is far longer than its source, so it is probably hallucinated.
    Overlong,
    /// A unit of measurement or a currency was replaced by another.
    Unit,
    /// The translation lacks a character that the model cannot generate.
    UnknownToken,
}

/// The kind and the message of a translation warning.
pub type Diagnostic = (WarningKind, String);

/// The reason why decoding ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FinishReason {
    /// The model generated EOS.
    #[default]
    Eos,
    /// The output reached a default length limit, of this many tokens.
    LengthLimit(usize),
    /// The output reached the caller's `max_output`, so it is incomplete by request.
    MaxOutput,
}

/// The model's output for a masked sentence.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModelOutput<'a> {
    /// The decoded text, with placeholders.
    pub text: &'a str,
    /// The reason why decoding ended.
    pub finish_reason: FinishReason,
    /// Whether the caller set `min_output`, so that the output may be long by request.
    pub has_min_output: bool,
    /// Whether the output has an unknown token that the caller did not allow.
    pub has_unknown_token: bool,
}

impl<'a> From<&'a str> for ModelOutput<'a> {
    fn from(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }
}

/// The result of all guards for one output.
#[derive(Clone, Debug, Default)]
pub struct GuardReport {
    /// The failures to report if this output is kept.
    pub diagnostics: Vec<Diagnostic>,
    /// The sum of the penalties of all failures, in nats, so that it can be weighed against a log-probability.
    pub penalty: u32,
    /// The options of the next attempt. They equal the current ones if no retry can help.
    pub retry_options: RetryOptions,
}

/// The input of the checks. `source` and `output` have no placeholders.
pub(super) struct Comparison<'a> {
    pub source: &'a str,
    /// The output without its loops.
    pub output: &'a str,
    pub model_output: ModelOutput<'a>,
    pub has_loop: bool,
    /// The description of each span whose placeholder is missing, duplicated or out of order.
    pub lost_spans: Vec<String>,
    pub span_count: usize,
    /// Whether the spans must appear in the translation even at the cost of quality.
    pub has_forced_content: bool,
    /// Whether the vocabulary lacks the script of the source.
    pub has_unsupported_script: bool,
    /// The options of the attempt that produced the output.
    pub options: RetryOptions,
}

struct Guard {
    /// `None` for a suspicion, which causes a retry but no warning.
    kind: Option<WarningKind>,
    /// Returns a message for each failure.
    check: fn(&Comparison<'_>) -> Vec<String>,
    /// Adjusts the options of the next attempt after a failure.
    adjust: fn(&mut RetryOptions, &Comparison<'_>),
    /// The penalty of each failure.
    penalty: u32,
}

#[rustfmt::skip]
const GUARDS: [Guard; 14] = {
    use WarningKind::*;
    use retry_options as retry;
    const fn guard(
        kind: Option<WarningKind>,
        check: fn(&Comparison<'_>) -> Vec<String>,
        adjust: fn(&mut RetryOptions, &Comparison<'_>),
        penalty: u32,
    ) -> Guard {
        Guard { kind, check, adjust, penalty }
    }
    [
        guard(Some(Empty),        length::check_empty,           retry::enforce_min_length,     1000),
        guard(Some(Loop),         repetition::check_loop,        retry::ban_repetition,         6),
        guard(Some(CutOff),       length::check_too_short,       retry::enforce_min_length,     6),
        guard(Some(CutOff),       length::check_length_limit,    retry::extend_length_limit,    6),
        guard(Some(CutOff),       repetition::check_lost_end,    retry::rerank,                 6),
        guard(Some(Overlong),     length::check_overlong,        retry::treat_as_heading,       8),
        guard(Some(Untranslated), untranslated::check_sentence,  retry::rerank_then_reshape,    8),
        guard(None,               untranslated::check_label,     retry::rerank,                 2),
        guard(None,               check_leading_punctuation,     retry::rerank,                 2),
        guard(Some(UnknownToken), check_unknown_token,           retry::ban_unknown_token,      5),
        guard(Some(Number),       numbers::check_numbers,        retry::protect_numbers,        4),
        guard(Some(Unit),         units::check_units,            retry::rerank_then_protect,    4),
        // A placeholder that the model failed to copy usually leaves a wrong word behind. An omitted one does not.
        guard(Some(Span),         check_placeholders::<false>,   retry::change_placeholders,    4),
        guard(Some(Span),         check_placeholders::<true>,    retry::change_placeholders,    3),
    ]
};

/// Runs every guard on `comparison`.
pub(super) fn run_guards(comparison: &Comparison<'_>) -> GuardReport {
    let mut report = GuardReport { retry_options: comparison.options, ..GuardReport::default() };
    if comparison.has_unsupported_script {
        let message = "the model's vocabulary lacks the script of the sentence, so it was copied";
        report.diagnostics.push((WarningKind::Untranslated, message.into()));
        return report;
    }
    let is_cut_by_request = comparison.model_output.finish_reason == FinishReason::MaxOutput;
    let is_applicable = |guard: &&Guard| match guard.kind {
        Some(WarningKind::CutOff | WarningKind::Number) if is_cut_by_request => false,
        // An output without letters is replaced by the source, so its other defects do not matter.
        kind => has_letters(comparison.output) || kind == Some(WarningKind::Empty),
    };
    for guard in GUARDS.iter().filter(is_applicable) {
        let messages = (guard.check)(comparison);
        if !messages.is_empty() && !is_cut_by_request {
            (guard.adjust)(&mut report.retry_options, comparison);
        }
        report.penalty += guard.penalty * messages.len() as u32;
        report.diagnostics.extend(messages.into_iter().filter_map(|message| Some((guard.kind?, message))));
    }
    report
}

/// The result of a check that has at most one failure.
fn report_if(has_failed: bool, message: &str) -> Vec<String> {
    Vec::from_iter(has_failed.then(|| message.into()))
}

fn check_placeholders<const IS_OMITTED: bool>(comparison: &Comparison<'_>) -> Vec<String> {
    let is_omitted = comparison.options.placeholder_style == PlaceholderStyle::Omitted;
    let lost_spans = comparison.lost_spans.iter().filter(|_| is_omitted == IS_OMITTED);
    lost_spans.map(|span| format!("the position of {span} is estimated")).collect()
}

fn check_unknown_token(comparison: &Comparison<'_>) -> Vec<String> {
    report_if(comparison.model_output.has_unknown_token, "a character that the model cannot generate is missing")
}

/// A model whose first choice is banned often emits a dash or a period instead.
fn check_leading_punctuation(comparison: &Comparison<'_>) -> Vec<String> {
    let starts_with_punctuation = comparison.model_output.text.trim_start().starts_with(['-', '–', '.', ',', ':']);
    report_if(starts_with_punctuation && comparison.source.starts_with(char::is_alphabetic), "stray punctuation")
}
