//! Numbers, alignments and word scores, as Marian prints them.

use anyhow::Result;
use tolka::Alignment;

use super::config::Config;
use crate::search::AlignmentKind;

/// The significant digits that a C++ stream prints.
const SIGNIFICANT_DIGITS: i32 = 6;

/// Formats `value` like C's `%g`.
pub fn format_general(value: f32) -> String {
    let trim_zeros = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.*e}", SIGNIFICANT_DIGITS as usize - 1);
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    match exponent.parse().expect("an exponent is an integer") {
        exponent @ -4..SIGNIFICANT_DIGITS => {
            trim_zeros(&format!("{value:.*}", (SIGNIFICANT_DIGITS - 1 - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", trim_zeros(mantissa)),
    }
}

/// The optional fields that are printed with a translation or a score.
pub struct OutputDetails {
    pub alignment: Option<AlignmentKind>,
    pub word_scores: bool,
}

impl OutputDetails {
    pub fn new(config: &Config) -> Result<Self> {
        let text = config.get_string("alignment");
        let alignment = match (&*text, text.parse()) {
            ("", _) => None,
            ("soft", _) => Some(AlignmentKind::Soft),
            ("hard", _) | (_, Ok(1.0)) => Some(AlignmentKind::Hard),
            (_, Ok(weight)) if weight > 0.0 && weight < 1.0 => Some(AlignmentKind::Threshold(weight)),
            _ => return Err(config.create_choice_error("alignment", "hard, soft, or a number above 0 and up to 1")),
        };
        Ok(Self { alignment, word_scores: config.is_enabled("word-scores") })
    }

    /// Formats the requested fields. A blank line has no alignment or scores; Marian gives its EOS token probability 1.
    pub fn format_fields(&self, alignment: Option<&Alignment>, word_scores: &[f32]) -> Vec<String> {
        let alignment = self.alignment.map(|kind| match (alignment, kind) {
            (Some(alignment), _) => kind.format_alignment(alignment, format_general),
            (None, AlignmentKind::Soft) => "1".into(),
            (None, _) => "0-0".into(),
        });
        let word_scores = self.word_scores.then(|| {
            let scores = if word_scores.is_empty() { &[0.0] } else { word_scores };
            scores.iter().fold("WordScores=".into(), |text: String, score| text + &format!(" {score:.5}"))
        });
        alignment.into_iter().chain(word_scores).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_general_matches_printf() {
        let numbers = [0.0, -0.0, 100.0, -0.016_979_53, 1e-4, 9.876_543e-5, 999_999.4, 999_999.6, f32::NEG_INFINITY];
        assert_eq!(
            numbers.map(super::format_general).join(" "),
            "0 -0 100 -0.0169795 0.0001 9.87654e-05 999999 1e+06 -inf"
        );
    }
}
