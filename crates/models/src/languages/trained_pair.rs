//! The language pair that a training run records with its model.

use serde::{Deserialize, Serialize};
use tolka_formats::Package;

use super::LanguageSide::Target;
use super::{LanguageConditioning, Languages, TranslationTask, build_instruction, parse_declared_codes, supports_code};
use crate::error::Result;
use crate::{Format, Settings};

/// The languages of the corpus on which a model was trained. They are the defaults of its requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainedPair {
    /// The source language, if it is known.
    pub from: Option<String>,
    /// The target language, if it is known.
    pub to: Option<String>,
}

impl TrainedPair {
    /// The key of the pair in the JSON object of [`Self::get_file_name`].
    pub const KEY: &str = "language_pair";

    /// Returns the name of the file that holds the pair. Marian rejects unknown keys in its config files, so its models
    /// have a separate file.
    pub const fn get_file_name(format: Format) -> &'static str {
        match format {
            Format::Marian => "languages.json",
            Format::HuggingFace | Format::CTranslate2 => "config.json",
        }
    }

    /// Reads the pair of the model in `package`. Both languages are `None` if it records no pair.
    pub fn read(package: &Package, format: Format) -> Result<Self> {
        let name = Self::get_file_name(format);
        if format == Format::CTranslate2 || !package.contains(name) {
            return Ok(Self::default());
        }
        Ok(Settings::new(package.get_path(name), package.read_json(name)?).get(Self::KEY)?.unwrap_or_default())
    }

    /// Fills in the sides that a request omits. A default is not used if the other side requests that language.
    pub(super) fn fill_request<'a>(&'a self, from: Option<&'a str>, to: Option<&'a str>) -> [Option<&'a str>; 2] {
        [(from, &self.from, to), (to, &self.to, from)].map(|(requested, default, other)| {
            let is_distinct = |code: &&str| other.is_none_or(|other| !supports_code(code, other, Target));
            requested.or(default.as_deref().filter(is_distinct))
        })
    }
}

impl Languages {
    /// Makes `pair` the default of requests, and accepts the same languages as before.
    pub(crate) fn with_default_pair(self, pair: TrainedPair) -> Self {
        Self { default_pair: pair, ..self }
    }

    /// Like [`Self::with_default_pair`], and also declares the languages of `pair` that the model's other files omit.
    pub(crate) fn with_trained_pair(mut self, pair: TrainedPair) -> Self {
        let (from, to) = (pair.from.as_deref(), pair.to.as_deref());
        if let LanguageConditioning::TaskPrefixes { tasks, is_open_ended } = &mut self.conditioning {
            if to.is_some()
                && let Ok((prefix, [from, to])) = build_instruction(tasks, *is_open_ended, from, to)
                && tasks.iter().all(|task| task.prefix != prefix)
            {
                let task = TranslationTask { from: from.into(), to: to.into(), prefix };
                tasks.push(task);
                self = Self::from_tasks(std::mem::take(tasks), *is_open_ended);
            }
        } else if !self.has_tags() {
            for (declared, code) in [(&mut self.sources, from), (&mut self.targets, to)] {
                if declared.is_empty() {
                    *declared = parse_declared_codes(code.unwrap_or_default());
                }
            }
        }
        self.with_default_pair(pair)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_ended_model_declares_trained_pair_and_accepts_others() {
        let pair = TrainedPair { from: Some("fr".into()), to: Some("nl".into()) };
        let languages = Languages::from_tasks(Vec::new(), true).with_trained_pair(pair);
        let [(source, targets)] = &languages.pairs()[..] else { panic!("expected one source language") };
        assert_eq!((&*source.code, &*targets[0].code, targets.len()), ("fr", "nl", 1));
        for (from, to, expected) in [(None, None, ["fr", "nl"]), (Some("de"), Some("it"), ["de", "it"])] {
            let prefix = languages.build_prefix(from, to).unwrap();
            assert_eq!([prefix.source_language(), prefix.target_language()], expected.map(Some));
        }
        assert!(languages.build_prefix(Some("nl"), None).is_err());
    }
}
