//! Finds the sequence of models that translates from one language to another.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tolka_models::{Language, LanguageCodes, LanguageSide, Languages};

use super::discovery::ModelEntry;
use super::is_auto_detection;
use crate::{Error, Options, Result};

/// The pivot language for a pair without a direct model.
pub(super) const PIVOT: &str = "en";

/// A source or target language of the models of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CatalogLanguage {
    /// Its shortest code, such as `de` or `zh-Hant`.
    pub code: String,
    /// Its English name.
    pub name: String,
    /// The codes of the languages that it is translated into, directly or through English.
    pub targets: Vec<String>,
}

/// One stage of a route: a model and the language pair that is requested from it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RouteStage {
    pub model_index: usize,
    pub from: Option<String>,
    pub to: Option<String>,
}

pub(super) struct RoutingTable {
    pub languages: Vec<CatalogLanguage>,
    /// The codes of `languages`, in the same order.
    codes: LanguageCodes,
    /// The keys of `declared_pairs`, in the same order.
    source_codes: LanguageCodes,
    /// By source and target language, the index of the first model that declares the pair.
    declared_pairs: BTreeMap<String, BTreeMap<String, usize>>,
    /// The routable models, which are also the fallback for an undeclared pair. A model that declares no target
    /// language would accept any, so it is included only if it is the sole translation model.
    translation_models: Vec<(usize, Languages)>,
}

impl RoutingTable {
    pub fn new(entries: &[ModelEntry]) -> Self {
        let translators =
            entries.iter().zip(0..).filter_map(|(entry, model_index)| Some((model_index, entry.languages.clone()?)));
        let mut translation_models: Vec<_> = translators.collect();
        let (mut names, mut declared_pairs) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for (model_index, languages) in &translation_models {
            for language in [languages.sources(), languages.targets()].concat() {
                names.entry(get_language_tag(&language)).or_insert(language.name);
            }
            for (from, targets) in languages.pairs() {
                let known_targets = declared_pairs.entry(get_language_tag(&from)).or_default();
                for to in targets {
                    known_targets.entry(get_language_tag(&to)).or_insert(*model_index);
                }
            }
        }
        if translation_models.len() > 1 {
            translation_models.retain(|(_, languages)| languages.declares_target());
        }
        let describe = |(code, name): (String, String)| {
            let list_direct_targets =
                |from: &str| declared_pairs.get(from).into_iter().flat_map(BTreeMap::keys).cloned();
            let mut targets: BTreeSet<_> = list_direct_targets(&code).collect();
            if targets.contains(PIVOT) {
                targets.extend(list_direct_targets(PIVOT).filter(|target| *target != code));
            }
            CatalogLanguage { code, name, targets: targets.into_iter().collect() }
        };
        let (codes, source_codes) = (LanguageCodes::new(names.keys()), LanguageCodes::new(declared_pairs.keys()));
        Self {
            languages: names.into_iter().map(describe).collect(),
            codes,
            source_codes,
            declared_pairs,
            translation_models,
        }
    }

    /// Finds the language that matches the user-supplied code `requested`.
    pub fn find_language(&self, requested: &str) -> Option<&CatalogLanguage> {
        self.codes.find_best_match(requested, LanguageSide::Target).map(|index| &self.languages[index])
    }

    /// The code of the declared source language that best matches `requested`.
    pub fn choose_source(&self, requested: &str) -> Option<&String> {
        self.declared_pairs.keys().nth(self.source_codes.find_best_match(requested, LanguageSide::Source)?)
    }

    /// Whether the last model of the route declares no target language, so that it accepts any valid code.
    pub fn ignores_target_language(&self, from: Option<&str>, to: Option<&str>) -> bool {
        let last_model =
            self.find_route(from, to).ok().and_then(|stages| self.get_languages(stages.last()?.model_index));
        last_model.is_some_and(|languages| !languages.declares_target())
    }

    fn get_languages(&self, model_index: usize) -> Option<&Languages> {
        self.translation_models.iter().find(|(index, _)| *index == model_index).map(|(_, languages)| languages)
    }

    pub fn is_routable(&self, model_index: usize) -> bool {
        self.get_languages(model_index).is_some()
    }

    /// Whether some model declares no source language, and so accepts any.
    pub fn accepts_any_source(&self) -> bool {
        self.translation_models.iter().any(|(_, languages)| languages.sources().is_empty())
    }

    /// Rejects the languages of `options` if no call could succeed with them. An unset language matches any.
    pub fn check_options(&self, options: &Options) -> Result<()> {
        let (from, to) = (options.from.as_deref().filter(|_| !is_auto_detection(options)), options.to.as_deref());
        match (from, to) {
            (None, None) => Ok(()),
            (Some(_), Some(_)) => self.find_route(from, to).map(drop),
            _ if to.is_some_and(|code| self.find_language(code).is_some()) => Ok(()),
            _ if from.is_some_and(|code| self.choose_source(code).is_some() || self.find_language(code).is_some()) => {
                Ok(())
            }
            _ => {
                self.iter_accepting_stages(from, to).next().map(drop).ok_or_else(|| self.build_no_route_error(from, to))
            }
        }
    }

    /// Returns no stage if the languages are equal, one for a direct model, and two for a pivot through English.
    pub fn find_route(&self, from: Option<&str>, to: Option<&str>) -> Result<Vec<RouteStage>> {
        let Some((from, to)) = from.zip(to) else {
            return match &self.iter_accepting_stages(from, to).collect::<Vec<_>>()[..] {
                [] => Err(self.build_no_route_error(from, to)),
                [stage] => Ok(vec![stage.clone()]),
                _ => Err(Error::Setting("several models fit, so name both the source and the target language".into())),
            };
        };
        self.find_pair_route(from, to).ok_or_else(|| self.build_no_route_error(Some(from), Some(to)))
    }

    /// Like [`find_route`](Self::find_route), but does not build an error message.
    pub fn find_pair_route(&self, from: &str, to: &str) -> Option<Vec<RouteStage>> {
        let [source, target] = [from, to].map(|code| self.find_language(code).map(|language| &*language.code));
        if source.is_some()
            && source == target
            && LanguageCodes::new([from]).find_best_match(to, LanguageSide::Target).is_some()
        {
            return Some(Vec::new());
        }
        let declared = |from: &str, to: &str| self.find_declared_stage(from, to);
        let find_any_stage = |from: &str, to: &str| {
            declared(from, to).or_else(|| self.iter_accepting_stages(Some(from), Some(to)).next())
        };
        let route = |stage: &dyn Fn(&str, &str) -> Option<RouteStage>| {
            stage(from, to).map(|stage| vec![stage]).or_else(|| Some(vec![stage(from, PIVOT)?, stage(PIVOT, to)?]))
        };
        route(&declared).or_else(|| route(&find_any_stage))
    }

    /// The catalog's short codes select the model. The model's own codes are then matched as for a single translator,
    /// since a short code such as `sr` omits the script of `srp_Cyrl`.
    fn find_declared_stage(&self, from: &str, to: &str) -> Option<RouteStage> {
        let targets = self.declared_pairs.get(self.choose_source(from)?)?;
        let model_index =
            *targets.values().nth(LanguageCodes::new(targets.keys()).find_best_match(to, LanguageSide::Target)?)?;
        let languages = self.get_languages(model_index)?;
        let (from, to) =
            (languages.find_code(from, LanguageSide::Source)?, languages.find_code(to, LanguageSide::Target)?);
        Some(RouteStage { model_index, from: Some(from.into()), to: Some(to.into()) })
    }

    fn iter_accepting_stages(&self, from: Option<&str>, to: Option<&str>) -> impl Iterator<Item = RouteStage> {
        let models =
            self.translation_models.iter().filter(move |(_, languages)| languages.build_prefix(from, to).is_ok());
        models.map(move |&(model_index, _)| RouteStage {
            model_index,
            from: from.map(String::from),
            to: to.map(String::from),
        })
    }

    fn build_no_route_error(&self, from: Option<&str>, to: Option<&str>) -> Error {
        // A single model gives the most specific error.
        if let [(_, languages)] = &self.translation_models[..]
            && let Err(error) = languages.build_prefix(from, to)
        {
            return error.into();
        }
        let sources = self.languages.iter().filter(|language| !language.targets.is_empty());
        let hint = match from.and_then(|from| sources.clone().find(|&source| Some(source) == self.find_language(from)))
        {
            Some(source) => format!("; {} is translated to {}", source.code, source.targets.join(", ")),
            None if self.declared_pairs.is_empty() => String::new(),
            None => format!("; they read {}", sources.map(|source| &*source.code).collect::<Vec<_>>().join(", ")),
        };
        if to.is_none() && !self.translation_models.is_empty() {
            return Error::Setting(format!("name a target language{hint}"));
        }
        let codes: Vec<_> = self.languages.iter().map(|language| language.code.clone()).collect();
        let mut unknown = [from, to].into_iter().flatten().filter(|code| self.find_language(code).is_none());
        let suggestion = unknown.find_map(|code| LanguageCodes::format_suggestion(&codes, code)).unwrap_or_default();
        Error::NoRoute { from: from.map(String::from), to: to.map(String::from), hint: hint + &suggestion }
    }
}

/// Argos has packages for European and Brazilian Portuguese, which would both be `pt`. LibreTranslate uses `pt-BR`.
fn get_language_tag(language: &Language) -> String {
    if matches!(&*language.code, "pb" | "pob") { "pt-BR".into() } else { language.tag.clone() }
}
