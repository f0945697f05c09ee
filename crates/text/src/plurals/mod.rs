//! Selects the plural forms of a translated message, and the source form from which each is translated.

mod gettext;
mod singular;

use std::cmp::Reverse;

pub use icu_plurals::PluralRuleType;
use icu_plurals::{PluralCategory, PluralRules};

pub use self::gettext::format_plural_forms;
pub use self::singular::find_count_substitution;
use crate::{LanguageTag, OBJECT_REPLACEMENT};

/// Characters that start a placeholder in printf, ICU or template syntax.
const PLACEHOLDER_SIGILS: [char; 5] = ['%', '{', '#', '$', OBJECT_REPLACEMENT];
/// The categories that a message can use for exactly 0, 1 and 2, even if the rules of its language lack them.
const EXPLICIT_CATEGORIES: [PluralCategory; 3] = [PluralCategory::Zero, PluralCategory::One, PluralCategory::Two];

/// Iterates over integers that include a member of each integer category of each language.
pub fn iter_plural_samples() -> impl Iterator<Item = u64> + Clone {
    (0..=125).chain([800, 1_000, 1_000_000])
}

/// The CLDR keyword of `category`, such as `few`. [`PluralCategory::get_for_cldr_string`] is the inverse.
pub fn get_plural_keyword(category: PluralCategory) -> &'static str {
    match category {
        PluralCategory::Zero => "zero",
        PluralCategory::One => "one",
        PluralCategory::Two => "two",
        PluralCategory::Few => "few",
        PluralCategory::Many => "many",
        PluralCategory::Other => "other",
    }
}

/// `language`, or English if it is `None` or absent from the compiled CLDR data.
fn resolve_language(language: Option<&LanguageTag>) -> LanguageTag {
    // The plural data does not distinguish a missing language from one without plurals, but the likely subtags do.
    let has_data = |tag: &&LanguageTag| {
        LanguageTag::parse(tag.language()).is_some_and(|bare_tag| bare_tag.add_likely_subtags().script().is_some())
            || tag.get_plural_rules().categories().count() > 1
    };
    language.filter(has_data).cloned().or_else(|| LanguageTag::parse("en")).expect("`en` is a valid tag")
}

fn load_rules(language: Option<&LanguageTag>, rule_type: PluralRuleType) -> PluralRules {
    PluralRules::try_new(resolve_language(language).identifier().into(), rule_type.into())
        .expect("the compiled data has a fallback for every language")
}

/// Maps the plural forms of a target language to those of a source language. One value serves many messages.
#[derive(Clone, Debug)]
pub struct PluralMapping {
    source_categories: Vec<PluralCategory>,
    targets: Vec<(PluralCategory, PluralCoverage)>,
}

/// The numbers that select one target form, each with its category in the source language.
#[derive(Clone, Debug)]
struct PluralCoverage(Vec<(u64, PluralCategory)>);

impl PluralMapping {
    /// Uses the CLDR rules of `rule_type`. A language that is `None` or has no CLDR data gets the rules of English.
    pub fn new(source: Option<&LanguageTag>, target: &LanguageTag, rule_type: PluralRuleType) -> Self {
        let (source_rules, target_rules) = (load_rules(source, rule_type), load_rules(Some(target), rule_type));
        let get_coverage = |category| {
            let numbers = iter_plural_samples().filter(|&number| target_rules.category_for(number) == category);
            PluralCoverage(numbers.map(|number| (number, source_rules.category_for(number))).collect())
        };
        let targets = target_rules.categories().map(|category| (category, get_coverage(category))).collect();
        Self { source_categories: source_rules.categories().collect(), targets }
    }

    /// Returns each category that the target language needs, in CLDR's order, with the index in `source_forms` of the
    /// form to translate it from. The result is empty if `source_forms` is.
    ///
    /// A source form is a category and its text. The text is only inspected for placeholders.
    pub fn map_forms(&self, source_forms: &[(PluralCategory, &str)]) -> Vec<(PluralCategory, usize)> {
        let find_form = |category| source_forms.iter().position(|&(form_category, _)| form_category == category);
        let Some(default_index) = find_form(PluralCategory::Other).or(source_forms.len().checked_sub(1)) else {
            return Vec::new();
        };
        let get_form_index = |&(number, category): &(u64, PluralCategory)| {
            let explicit = EXPLICIT_CATEGORIES.get(number as usize).filter(|c| !self.source_categories.contains(c));
            explicit.and_then(|&explicit| find_form(explicit)).or(find_form(category)).unwrap_or(default_index)
        };
        let texts: Vec<_> = source_forms.iter().map(|&(_, text)| text).collect();
        let map_category = |(category, coverage): &(PluralCategory, PluralCoverage)| {
            let samples: Vec<_> = coverage.0.iter().map(|sample| (sample.0, get_form_index(sample))).collect();
            (*category, select_source_form(&samples, &texts).unwrap_or(default_index))
        };
        self.targets.iter().map(map_category).collect()
    }
}

/// Returns the index in `source_texts` from which one target form is best translated, or `None` without `samples`.
///
/// `samples` has the numbers that select the target form, each with the index of the source form that it selects.
pub fn select_source_form(samples: &[(u64, usize)], source_texts: &[&str]) -> Option<usize> {
    let count_samples = |index| samples.iter().filter(|sample| sample.1 == index).count();
    let find_index = |number| samples.iter().find(|sample| sample.0 == number).map(|sample| sample.1);
    let count_placeholders = |index: usize| source_texts[index].matches(PLACEHOLDER_SIGILS).count();
    let candidates = (0..source_texts.len()).filter(|&index| count_samples(index) > 0);
    let max_placeholders = candidates.clone().map(count_placeholders).max()?;
    // A form without the number, such as "One file", is wrong for a target form that also covers 0 or 21.
    let shows_number = |index: &usize| count_placeholders(*index) == max_placeholders;
    let singular_index = find_index(1).filter(|_| find_index(2).is_none()).filter(shows_number);
    singular_index.or(candidates.filter(shows_number).min_by_key(|&index| Reverse(count_samples(index))))
}

#[cfg(test)]
mod tests {
    use PluralCategory::{Few, Many, One, Other, Zero};

    use super::*;

    fn format_mapping(source: &str, target: &str, forms: &[(PluralCategory, &str)]) -> String {
        let (source, target) = (LanguageTag::parse(source), LanguageTag::parse(target).unwrap());
        let mapped = PluralMapping::new(source.as_ref(), &target, PluralRuleType::Cardinal).map_forms(forms);
        let format_form =
            |&(category, index): &(_, usize)| format!("{}={}", get_plural_keyword(category), forms[index].1);
        mapped.iter().map(format_form).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn form_without_number_serves_only_one() {
        let forms = [(One, "a day"), (Other, "# days")];
        assert_eq!(format_mapping("en", "de", &forms), "one=a day; other=# days");
        assert_eq!(format_mapping("", "ru", &forms), "one=# days; few=# days; many=# days; other=# days");
        assert_eq!(format_mapping("en", "fr", &forms), "one=# days; many=# days; other=# days");
        assert!(format_mapping("en", "ar", &forms).starts_with("zero=# days; one=a day; two=# days;"));
    }

    #[test]
    fn singular_with_number_serves_every_singular() {
        let forms = [(One, "%d day"), (Other, "%d days")];
        assert_eq!(format_mapping("en", "ru", &forms), "one=%d day; few=%d days; many=%d days; other=%d days");
        assert_eq!(format_mapping("en", "ja", &forms), "other=%d days");
        assert_eq!(format_mapping("en", "tlh", &forms), "one=%d day; other=%d days");
    }

    #[test]
    fn explicit_zero_serves_only_zero() {
        let forms = [(Zero, "none"), (One, "# day"), (Other, "# days")];
        assert!(format_mapping("en", "ar", &forms).starts_with("zero=none; one=# day;"));
        assert_eq!(format_mapping("en", "lv", &forms), "zero=# days; one=# day; other=# days");
    }

    #[test]
    fn source_rules_select_the_form() {
        let forms = [(One, "# день"), (Few, "# дня"), (Many, "# дней"), (Other, "# дня.")];
        assert_eq!(format_mapping("ru", "en", &forms), "one=# день; other=# дней");
        assert_eq!(format_mapping("ja", "en", &[(Other, "#日")]), "one=#日; other=#日");
        assert_eq!(format_mapping("en", "de", &[]), "");
    }
}
