//! Adds the plural categories that the target language needs to an argument.

use std::sync::OnceLock;

use super::syntax::{Argument, ArgumentKind, Atom, Branch, NumberSign, count_atoms, is_balanced};
use crate::{LanguageTag, PluralCategory, PluralMapping, PluralRuleType, get_plural_keyword, iter_plural_samples};

/// A model may spell out a smaller number, and may group the digits of a larger one.
const SAMPLE_RANGE: std::ops::Range<u64> = 13..1000;

pub(crate) struct PluralCompleter {
    source: Option<LanguageTag>,
    target: LanguageTag,
    /// Loaded for the first plural argument, since most texts have none.
    rules: OnceLock<Rules>,
}

struct Rules {
    cardinal: PluralMapping,
    ordinal: PluralMapping,
    /// Sample numbers, each with its cardinal category in the target language.
    samples: Vec<(u64, PluralCategory)>,
}

impl PluralCompleter {
    pub fn new(source: Option<&LanguageTag>, target: &LanguageTag) -> Self {
        Self { source: source.cloned(), target: target.clone(), rules: OnceLock::new() }
    }

    fn get_rules(&self) -> &Rules {
        self.rules.get_or_init(|| {
            let [cardinal, ordinal] = [PluralRuleType::Cardinal, PluralRuleType::Ordinal]
                .map(|rule_type| PluralMapping::new(self.source.as_ref(), &self.target, rule_type));
            let rules = self.target.get_plural_rules();
            Rules { cardinal, ordinal, samples: iter_plural_samples().map(|n| (n, rules.category_for(n))).collect() }
        })
    }

    /// Adds a copy of a fitting branch for each missing category, as far as `atom_budget` allows.
    pub(super) fn add_categories(&self, argument: &mut Argument, atom_budget: &mut usize) {
        let is_cardinal = argument.kind == ArgumentKind::Plural;
        if argument.kind == ArgumentKind::Select || !argument.branches.iter().all(|branch| is_balanced(&branch.body)) {
            return;
        }
        let (rules, branches) = (self.get_rules(), &mut argument.branches);
        let get_category = |branch: &Branch| PluralCategory::get_for_cldr_string(&branch.selector);
        let sources: Vec<_> = branches.iter().filter_map(|b| Some((get_category(b)?, b.clone()))).collect();
        // The mapping only counts the placeholders of a form.
        let placeholders: Vec<_> = sources.iter().map(|(_, b)| "#".repeat(count_placeholders(&b.body))).collect();
        let forms: Vec<_> = sources.iter().zip(&placeholders).map(|(source, text)| (source.0, &**text)).collect();
        let mapping = if is_cardinal { &rules.cardinal } else { &rules.ordinal };
        for (category, source_index) in mapping.map_forms(&forms) {
            let (source_category, source) = &sources[source_index];
            let find_selector = |selector: &str| branches.iter().position(|branch| branch.selector == selector);
            let numbers =
                rules.samples.iter().filter(|sample| is_cardinal && sample.1 == category).map(|sample| sample.0);
            // An explicit selector is compared with the value before the offset is subtracted.
            let is_explicit = |number: &u64| !argument.has_offset && find_selector(&format!("={number}")).is_some();
            let mut remaining_numbers = numbers.clone().filter(|number| !is_explicit(number));
            let (keyword, size) = (get_plural_keyword(category), count_atoms(&source.body) + source.padding[0].len());
            let sample = numbers.clone().find(|number| SAMPLE_RANGE.contains(number));
            let replaced_index = find_selector(keyword);
            let is_needed = match replaced_index {
                // "One file" is wrong where `one` also covers 0 or 21, so it becomes the branch `=1`.
                Some(_) => {
                    (category, argument.has_offset) == (PluralCategory::One, false)
                        && *source_category != category
                        && !is_explicit(&1)
                        && remaining_numbers.any(|number| number != 1)
                }
                None => numbers.clone().next().is_none() || remaining_numbers.next().is_some(),
            };
            if !is_needed || size > *atom_budget {
                replaced_index.into_iter().for_each(|index| set_sample(&mut branches[index], sample));
                continue;
            }
            *atom_budget -= size;
            replaced_index.into_iter().for_each(|index| branches[index].selector = "=1".into());
            let mut branch = Branch { selector: keyword.into(), ..source.clone() };
            set_sample(&mut branch, sample);
            let next_index = branches.iter().position(|other| get_category(other) > Some(category));
            branches.insert(next_index.unwrap_or(branches.len()), branch);
        }
    }
}

/// Makes the model read `sample`, if there is one, for each `#` of `branch`.
fn set_sample(branch: &mut Branch, sample: Option<u64>) {
    for atom in &mut branch.body {
        if let (Atom::Number(number), Some(_)) = (atom, sample) {
            *number = NumberSign { sample, ..NumberSign::clone(number) }.into();
        }
    }
}

fn count_placeholders(atoms: &[Atom]) -> usize {
    let count = |atom: &Atom| match atom {
        Atom::Argument(argument) => argument.branches.iter().map(|b| count_placeholders(&b.body)).max().unwrap_or(0),
        Atom::Number(_) | Atom::Verbatim(_) | Atom::Character('%') => 1,
        _ => usize::from(atom.get_marker_kind() == Some(crate::MarkerKind::Object)),
    };
    atoms.iter().map(count).sum()
}
