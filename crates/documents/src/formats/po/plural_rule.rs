//! Evaluates the `Plural-Forms` header of a gettext catalog.

use tolka_text::{LanguageTag, format_plural_forms, iter_plural_samples};

use super::entries::MAX_PLURAL_FORMS;

/// The maximum length of an expression, which bounds the cost of its evaluation.
const MAX_EXPRESSION_BYTES: usize = 2048;
/// The maximum nesting of parentheses, negations and conditionals, which bounds the recursion.
const MAX_EXPRESSION_DEPTH: usize = 32;

type BinaryFunction = fn(u64, u64) -> u64;

/// The binary operators, with their precedence. Each comes before those that are its prefixes.
const OPERATORS: [(&str, u8, BinaryFunction); 13] = [
    ("||", 0, |left, right| (left != 0 || right != 0).into()),
    ("&&", 1, |left, right| (left != 0 && right != 0).into()),
    ("==", 2, |left, right| (left == right).into()),
    ("!=", 2, |left, right| (left != right).into()),
    ("<=", 3, |left, right| (left <= right).into()),
    (">=", 3, |left, right| (left >= right).into()),
    ("<", 3, |left, right| (left < right).into()),
    (">", 3, |left, right| (left > right).into()),
    ("+", 4, u64::wrapping_add),
    ("-", 4, u64::wrapping_sub),
    ("*", 5, u64::wrapping_mul),
    ("/", 5, |left, right| left.checked_div(right).unwrap_or(0)),
    ("%", 5, |left, right| left.checked_rem(right).unwrap_or(0)),
];

/// For each plural form, the sample numbers that select it.
#[derive(Debug, PartialEq)]
pub(super) struct PluralRule(pub Vec<Vec<u64>>);

impl PluralRule {
    /// Parses the value of a `Plural-Forms` header, or returns `None` if it is invalid, as in a template.
    pub fn parse(value: &str) -> Option<Self> {
        let find_parameter = |name| {
            value.split(';').find_map(|parameter| parameter.trim().strip_prefix(name)?.trim_start().strip_prefix('='))
        };
        let form_count = find_parameter("nplurals")?.trim().parse().ok()?;
        let expression = find_parameter("plural").filter(|text| text.len() <= MAX_EXPRESSION_BYTES)?;
        let mut forms = (form_count <= MAX_PLURAL_FORMS).then(|| vec![Vec::new(); form_count])?;
        for number in iter_plural_samples() {
            forms.get_mut(usize::try_from(evaluate_expression(expression, number)?).ok()?)?.push(number);
        }
        Some(Self(forms))
    }

    /// The CLDR rule of `language`, or of English if it is `None`.
    pub fn from_language(language: Option<&LanguageTag>) -> Self {
        Self::parse(&format_plural_forms(language)).expect("the generated expression is valid")
    }

    /// The index of the form that `number`, which must be a sample, selects.
    pub fn find_form(&self, number: u64) -> usize {
        self.0.iter().position(|numbers| numbers.contains(&number)).unwrap_or_default()
    }
}

/// Evaluates a C `expression` of the variable `n`, or returns `None` if it is malformed.
fn evaluate_expression(expression: &str, n: u64) -> Option<u64> {
    let mut evaluator = Evaluator { rest: expression, n };
    evaluator.evaluate_conditional(0).filter(|_| evaluator.rest.trim().is_empty())
}

struct Evaluator<'a> {
    rest: &'a str,
    n: u64,
}

impl Evaluator<'_> {
    fn consume_token(&mut self, token: &str) -> Option<()> {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest)
    }

    fn evaluate_conditional(&mut self, depth: usize) -> Option<u64> {
        let condition = self.evaluate_binary(0, depth)?;
        if self.consume_token("?").is_none() {
            return Some(condition);
        }
        let consequent = self.evaluate_conditional(depth + 1)?;
        self.consume_token(":")?;
        let alternative = self.evaluate_conditional(depth + 1)?;
        Some(if condition != 0 { consequent } else { alternative })
    }

    fn evaluate_binary(&mut self, min_precedence: u8, depth: usize) -> Option<u64> {
        let mut value = self.evaluate_operand(depth)?;
        while let Some((token, precedence, apply)) =
            OPERATORS.iter().find(|(token, ..)| self.rest.trim_start().starts_with(token))
            && *precedence >= min_precedence
        {
            self.consume_token(token)?;
            value = apply(value, self.evaluate_binary(precedence + 1, depth)?);
        }
        Some(value)
    }

    fn evaluate_operand(&mut self, depth: usize) -> Option<u64> {
        if depth > MAX_EXPRESSION_DEPTH {
            None
        } else if self.consume_token("n").is_some() {
            Some(self.n)
        } else if self.consume_token("!").is_some() {
            Some((self.evaluate_operand(depth + 1)? == 0).into())
        } else if self.consume_token("(").is_some() {
            let value = self.evaluate_conditional(depth + 1)?;
            self.consume_token(")").map(|()| value)
        } else {
            let text = self.rest.trim_start();
            self.rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
            text[..text.len() - self.rest.len()].parse().ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tolka_text::PluralCategory;

    use super::*;

    #[test]
    fn expressions_follow_the_precedence_of_c() {
        let cases = [("1+2*3", 7), ("n-2-1", 4), ("!n||n%4==3&&0", 0), ("n<5?0:n<=7?1:2", 1), ("(n/2)>=3", 1)];
        for (expression, expected) in cases {
            assert_eq!(evaluate_expression(expression, 7), Some(expected), "{expression}");
        }
        for expression in ["", "n n", "(n", "n ? 1", "EXPRESSION", &"(".repeat(2000), &"!".repeat(2000)] {
            assert_eq!(evaluate_expression(expression, 7), None, "{expression}");
        }
    }

    #[test]
    fn generated_expression_agrees_with_cldr_for_every_language() {
        let two_letter_codes = ('a'..='z').flat_map(|first| ('a'..='z').map(move |second| format!("{first}{second}")));
        let other_codes = ["ast", "blo", "brx", "ceb", "dsb", "fil", "hsb", "kok", "pt-PT", "sat", "yue"];
        let mut headers = HashSet::new();
        for tag in two_letter_codes.chain(other_codes.map(String::from)).filter_map(|code| LanguageTag::parse(&code)) {
            let (header, rules) = (format_plural_forms(Some(&tag)), tag.get_plural_rules());
            let get_category = |number: u64| match rules.category_for(number) {
                PluralCategory::Many if number == 1_000_000 && rules.categories().count() == 3 => PluralCategory::Other,
                category => category,
            };
            if rules.categories().count() == 1 {
                assert!(header.ends_with("plural=0;") || header.ends_with("plural=(n != 1);"), "{tag}: {header}");
                continue;
            }
            let numbers = (0..=125).chain([1_001, 1_011, 1_022, 100_000, 1_000_000]);
            let mut categories: Vec<_> = numbers.clone().map(get_category).collect();
            categories.sort();
            categories.dedup();
            let (count, expression) = header.trim_end_matches(';').split_once("; plural=").unwrap();
            assert_eq!(count, format!("nplurals={}", categories.len()), "{tag}: {header}");
            for number in numbers {
                let index = evaluate_expression(expression, number).unwrap() as usize;
                assert_eq!(categories[index], get_category(number), "{tag}, n = {number}: {header}");
            }
            headers.insert(header);
        }
        assert!(headers.len() > 15, "{headers:?}");
    }
}
