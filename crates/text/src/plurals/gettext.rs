//! Converts the CLDR plural rules of a language into the C expression of a gettext header.

use icu_plurals::provider::rules::reference::ast::{
    AndCondition, Operand, Operator, RangeListItem, Relation, Rule as ReferenceRule,
};
use icu_plurals::provider::{Baked, PluralsCardinalV1};
use icu_provider::{DataIdentifierBorrowed, DataLocale, DataProvider, DataRequest};

use super::{PluralRuleType, iter_plural_samples, load_rules, resolve_language};
use crate::{LanguageTag, PluralCategory};

/// Returns the value of the `Plural-Forms` header for `language`, such as `nplurals=2; plural=(n != 1);`.
///
/// There is one form for each CLDR category that has integers, in CLDR's order. The category that Romance languages
/// have for millions is omitted, as it is by `msginit`. A language that is `None` or has no CLDR data gets the rule of
/// English.
pub fn format_plural_forms(language: Option<&LanguageTag>) -> String {
    let locale = DataLocale::from(resolve_language(language).identifier());
    let request = DataRequest { id: DataIdentifierBorrowed::for_locale(&locale), ..DataRequest::default() };
    let response = DataProvider::<PluralsCardinalV1>::load(&Baked, request)
        .expect("the compiled data has a fallback for every language");
    let data = response.payload.get();
    let mut conditions: Vec<_> = [&data.zero, &data.one, &data.two, &data.few, &data.many]
        .into_iter()
        .flatten()
        .filter_map(|rule| format_rule(&rule.into()))
        .collect();
    let rules = load_rules(language, PluralRuleType::Cardinal);
    if iter_plural_samples().all(|number| rules.category_for(number) != PluralCategory::Other) {
        // `other` has only fractions, so the last condition holds whenever it is reached.
        conditions.pop();
    }
    let expression = match Vec::from_iter(conditions.iter().map(String::as_str))[..] {
        [] => "0".into(),
        ["n==1"] => "(n != 1)".into(),
        ["n<=1" | "n==0 || n==1" | "(n==0 || n==1)"] => "(n > 1)".into(),
        _ => {
            let branches = conditions.iter().enumerate().map(|(index, condition)| format!("{condition} ? {index} : "));
            format!("({}{})", String::from_iter(branches), conditions.len())
        }
    };
    format!("nplurals={}; plural={expression};", conditions.len() + 1)
}

/// Returns `None` if `rule` matches no integer, or depends on the exponent of compact notation.
fn format_rule(rule: &ReferenceRule) -> Option<String> {
    let mut alternatives: Vec<_> = rule.condition.0.iter().filter_map(format_conjunction).collect();
    alternatives.dedup();
    (!alternatives.is_empty()).then(|| alternatives.join(" || "))
}

fn format_conjunction(conjunction: &AndCondition) -> Option<String> {
    let mut terms = Vec::new();
    for relation in &conjunction.0 {
        match relation.expression.operand {
            Operand::N | Operand::I => terms.push(format_relation(relation)),
            Operand::C | Operand::E => return None,
            // The operands that describe the fraction are 0.
            _ if list_bounds(relation).any(|(min, _)| min == 0) == (relation.operator == Operator::Eq) => {}
            _ => return None,
        }
    }
    Some(if terms.is_empty() { "1".into() } else { terms.join(" && ") })
}

fn list_bounds(relation: &Relation) -> impl Iterator<Item = (u64, u64)> {
    relation.range_list.0.iter().map(|item| match item {
        RangeListItem::Range(range) => (range.start().0, range.end().0),
        RangeListItem::Value(value) => (value.0, value.0),
    })
}

/// The result can be an operand of `&&`.
fn format_relation(relation: &Relation) -> String {
    let operand = relation.expression.modulus.as_ref().map_or("n".into(), |modulus| format!("n%{}", modulus.0));
    let is_member = relation.operator == Operator::Eq;
    let format_bounds = |(min, max)| match is_member {
        true if min == max => format!("{operand}=={min}"),
        true if min == 0 => format!("{operand}<={max}"),
        true => format!("{operand}>={min} && {operand}<={max}"),
        false if min == max => format!("{operand}!={min}"),
        false => format!("({operand}<{min} || {operand}>{max})"),
    };
    let terms: Vec<_> = list_bounds(relation).map(format_bounds).collect();
    if is_member && terms.len() > 1 { format!("({})", terms.join(" || ")) } else { terms.join(" && ") }
}
