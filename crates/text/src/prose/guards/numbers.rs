//! Finds numbers, and checks that their digits, signs and decimal points survive translation.

use std::ops::Range;

use super::Comparison;
use crate::prose::alignment::split_runs;

/// Numbers up to this one are often written as words.
const MAX_SPELLED_NUMBER: u64 = 12;
/// An unsigned integer with fewer digits may have been written as a word.
const MIN_FORCED_DIGITS: usize = 4;
const MINUS_SIGNS: [char; 3] = ['-', '−', '–'];
const CURRENCY_SIGNS: [char; 4] = ['$', '€', '£', '¥'];
/// Lowercase words that express a minus sign.
const MINUS_WORDS: [&str; 17] = [
    "minus",
    "negativ",
    "below",
    "unter null",
    "moins",
    "menos",
    "bajo cero",
    "meno",
    "sotto zero",
    "mínus",
    "miinus",
    "eksi",
    "минус",
    "мінус",
    "零下",
    "マイナス",
    "영하",
];

/// Returns the ranges of the numbers in `text`, with their signs, and the separators before and between their digits.
pub(in crate::prose) fn find_numbers(text: &str) -> Vec<Range<usize>> {
    let mut numbers = find_digit_runs(text);
    numbers.dedup_by(|next, number| {
        let is_joined = matches!(&text[number.end..next.start], "." | "," | ":" | "'" | "\u{A0}" | "\u{202F}")
            || &text[number.end..next.start] == " " && next.len() == 3;
        number.end = if is_joined { next.end } else { number.end };
        is_joined
    });
    let ends_at_word_start = |before: &&str| {
        before.chars().next_back().is_none_or(|c| c.is_whitespace() || "([=:≈~\"“„«".contains(c) || c > '\u{3000}')
    };
    for number in &mut numbers {
        let before = &text[..number.start];
        let before = before.strip_suffix('.').filter(ends_at_word_start).unwrap_or(before);
        let before_sign = before.trim_end_matches(CURRENCY_SIGNS).strip_suffix(MINUS_SIGNS).filter(ends_at_word_start);
        // The dash in `5 -6` marks a range.
        let before_sign = before_sign.filter(|before| !before.trim_end().ends_with(char::is_numeric));
        number.start = before_sign.unwrap_or(before).len();
    }
    numbers
}

/// Whether `number` must appear in the translation even at the cost of quality.
pub(in crate::prose) fn is_number_forced(number: &str) -> bool {
    let value = NumberValue::parse(number);
    value.is_negative || value.fraction_length > 0 || value.digits.len() >= MIN_FORCED_DIGITS
}

fn find_digit_runs(text: &str) -> Vec<Range<usize>> {
    let mut runs = split_runs(text, |before, _, after| before.is_ascii_digit() == after.is_ascii_digit());
    runs.retain(|run| text.as_bytes()[run.start].is_ascii_digit());
    runs
}

/// A number in a form that does not depend on its separators.
struct NumberValue {
    is_negative: bool,
    /// Without leading zeros, or trailing zeros in the fraction.
    digits: String,
    /// It is 0 for a last group of three digits, since that separator may also group thousands.
    fraction_length: usize,
}

impl NumberValue {
    fn parse(number: &str) -> Self {
        let extract_digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
        let (integer, fraction) = number
            .rsplit_once(['.', ',', ':'])
            .filter(|(integer, fraction)| fraction.len() != 3 || extract_digits(integer).trim_matches('0').is_empty())
            .unwrap_or((number, ""));
        let (integer, fraction) = (extract_digits(integer), extract_digits(fraction));
        let fraction = fraction.trim_end_matches('0');
        Self {
            is_negative: number.starts_with(MINUS_SIGNS),
            digits: [integer.trim_start_matches('0'), fraction].concat(),
            fraction_length: fraction.len(),
        }
    }

    fn has_same_magnitude(&self, other: &Self) -> bool {
        (&self.digits, self.fraction_length) == (&other.digits, other.fraction_length)
    }
}

pub(super) fn check_numbers(comparison: &Comparison<'_>) -> Vec<String> {
    let Comparison { source, output, .. } = *comparison;
    // Numbers in other digit scripts, or with CJK units of 10,000, cannot be compared.
    let is_foreign_numeral = |c: char| !c.is_ascii() && (c.is_numeric() && c > '\u{600}' || "万萬億亿만억".contains(c));
    if !source.contains(|c: char| c.is_ascii_digit())
        || output.contains(is_foreign_numeral)
        || source.contains(is_foreign_numeral)
    {
        return Vec::new();
    }
    let mut unmatched: Vec<_> = find_numbers(output).into_iter().map(|run| NumberValue::parse(&output[run])).collect();
    let (mut messages, mut missing) = (Vec::new(), Vec::new());
    for range in find_numbers(source) {
        let (number, value) = (&source[range.clone()], NumberValue::parse(&source[range.clone()]));
        let matches = (0..unmatched.len()).filter(|&index| unmatched[index].has_same_magnitude(&value));
        match matches.min_by_key(|&index| unmatched[index].is_negative != value.is_negative) {
            Some(index) => {
                let is_output_negative = unmatched.remove(index).is_negative;
                let has_dash = source[..range.start].trim_end().ends_with(MINUS_SIGNS);
                let is_sign_changed = match value.is_negative {
                    true => !is_output_negative && !has_minus_word(output),
                    false => is_output_negative && !has_dash && !has_minus_word(source),
                };
                messages.extend(is_sign_changed.then(|| format!("the sign of the number {number} is changed")));
            }
            None => missing.push((number, value)),
        }
    }
    missing.retain(|(number, value)| {
        let is_small = value.digits.parse().is_ok_and(|integer: u64| integer <= MAX_SPELLED_NUMBER);
        let is_spelled_out =
            unmatched.is_empty() && value.fraction_length == 0 && (is_small || value.digits.is_empty());
        let has_sign = !value.is_negative || has_minus_word(output);
        !(has_sign && (is_spelled_out || is_reformatted(number, output)))
    });
    messages.extend(missing.iter().map(|(number, _)| format!("the number {number} is missing or changed")));
    messages
}

fn has_minus_word(text: &str) -> bool {
    let text = text.to_lowercase();
    MINUS_WORDS.iter().any(|word| text.contains(word))
}

/// Whether `number` is a date that `output` reorders, or a time that it converts to the 24-hour clock.
fn is_reformatted(number: &str, output: &str) -> bool {
    let [parts, runs] =
        [number, output].map(|text| find_digit_runs(text).into_iter().map(|run| &text[run]).collect::<Vec<_>>());
    let parse_value = |run: &str| run.parse::<u64>().ok();
    let is_in_output = |expected: u64| runs.iter().any(|run| parse_value(run) == Some(expected));
    let is_hour = |part| parse_value(part).is_some_and(|hour| (1..=12).contains(&hour) && is_in_output(hour + 12));
    let is_preserved = |part: &&str| {
        runs.contains(part) || *part == "00" || part.len() <= 2 && parse_value(part).is_some_and(is_in_output)
    };
    let is_decimal = number.starts_with('.') || parts.len() == 2 && parts[1].len() == 1 && !number.contains(':');
    let is_amount = is_decimal || parts[1..].iter().any(|part| part.len() == 3);
    // `25` is not preserved by `2,5` or `25,5`.
    let gains_fraction = parts.len() == 1 && {
        let has_fraction = |other: &str| other.split_once(['.', ',']).is_some_and(|(_, rest)| rest.len() == 1);
        find_numbers(output).into_iter().any(|run| has_fraction(&output[run.clone()]) && output[run].contains(parts[0]))
    };
    !is_amount
        && !gains_fraction
        && (is_preserved(&parts[0]) || is_hour(parts[0]))
        && parts[1..].iter().all(is_preserved)
}
