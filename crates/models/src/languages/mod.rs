//! The languages that a model translates, and how it is conditioned on the requested pair.

mod code;
mod prefix;
mod trained_pair;

use serde::{Deserialize, Serialize};
use tolka_text::Vocabulary;

use self::code::LanguageSide::{Source, Target};
pub use self::code::{Language, LanguageCodes, LanguageSide};
use self::code::{LanguageCode, describe_languages, find_best_code, get_only_item};
pub use self::prefix::LanguagePrefix;
pub(crate) use self::prefix::LanguageTokenFormat;
use self::prefix::PrefixKind;
pub use self::trained_pair::TrainedPair;
use crate::error::{Error, Result};

/// An error message that has suggestions omits a list of languages that is longer than this.
const MAX_LISTED_LANGUAGES: usize = 24;

/// The languages that a model declares. The default declares none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Languages {
    /// The model's own codes. An empty list allows any language.
    sources: Vec<String>,
    targets: Vec<String>,
    #[serde(rename = "telling")]
    conditioning: LanguageConditioning,
    #[serde(default)]
    default_pair: TrainedPair,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum LanguageConditioning {
    #[default]
    #[serde(rename = "Nothing")]
    Unconditioned,
    /// The model may need a task prefix, which the user must include in the text.
    #[serde(rename = "Typed")]
    UserPrefix,
    /// A token before the source names the target.
    #[serde(rename = "Target")]
    TargetToken(LanguageTokenFormat),
    /// Each side starts with the token of its own language. The codes are the defaults.
    #[serde(rename = "Both")]
    SourceAndTargetTokens {
        #[serde(rename = "spelling")]
        token_format: LanguageTokenFormat,
        source: Option<String>,
        target: Option<String>,
    },
    /// The input starts with a task prefix. If `is_open_ended`, the model also accepts pairs that `tasks` does not
    /// list.
    #[serde(rename = "Tasks")]
    TaskPrefixes {
        tasks: Vec<TranslationTask>,
        #[serde(rename = "open")]
        is_open_ended: bool,
    },
}

/// A language pair, and the task prefix that requests it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TranslationTask {
    pub from: String,
    pub to: String,
    pub prefix: String,
}

impl Languages {
    /// For a model that needs no language token or prefix. `sources` and `targets` are as its files declare them, such
    /// as `en` or `de+nl`.
    pub fn from_declared(sources: &str, targets: &str) -> Self {
        Self {
            sources: parse_declared_codes(sources),
            targets: parse_declared_codes(targets),
            conditioning: LanguageConditioning::Unconditioned,
            ..Self::default()
        }
    }

    /// For a T5 model that declares no tasks.
    pub(crate) fn with_user_prefix() -> Self {
        Self { conditioning: LanguageConditioning::UserPrefix, ..Self::default() }
    }

    /// For OPUS-MT and similar models, whose source vocabulary has `tokens`.
    pub(crate) fn from_marian<'a>(tokens: impl Iterator<Item = &'a str>, sources: &str, targets: &str) -> Self {
        match extract_codes(tokens, LanguageTokenFormat::Arrows) {
            codes if codes.is_empty() => Self::from_declared(sources, targets),
            targets => Self {
                sources: parse_declared_codes(sources),
                targets,
                conditioning: LanguageConditioning::TargetToken(LanguageTokenFormat::Arrows),
                ..Self::default()
            },
        }
    }

    /// For MADLAD-400, if `tokens` has its tags. It takes no source language, and accepts all its targets as sources.
    pub(crate) fn from_tags<'a>(tokens: impl Iterator<Item = &'a str>) -> Option<Self> {
        let targets = Some(extract_codes(tokens, LanguageTokenFormat::Tag)).filter(|codes| !codes.is_empty())?;
        Some(Self {
            sources: Vec::new(),
            targets,
            conditioning: LanguageConditioning::TargetToken(LanguageTokenFormat::Tag),
            ..Self::default()
        })
    }

    /// For NLLB, M2M-100 and mBART-50, if `tokens` has language tokens in their formats.
    pub(crate) fn from_fairseq<'a>(tokens: impl Iterator<Item = &'a str> + Clone) -> Option<Self> {
        let lists = [LanguageTokenFormat::Bare, LanguageTokenFormat::Underscores]
            .map(|token_format| (token_format, extract_codes(tokens.clone(), token_format)));
        let (token_format, codes) =
            lists.into_iter().max_by_key(|(_, codes)| codes.len()).filter(|(_, codes)| codes.len() > 1)?;
        // Their tokenizers default to English as the source language.
        let conditioning = LanguageConditioning::SourceAndTargetTokens {
            token_format,
            source: find_best_code(&codes, "en", Source).cloned(),
            target: None,
        };
        Some(Self { sources: codes.clone(), targets: codes, conditioning, ..Self::default() })
    }

    pub(crate) fn from_tasks(tasks: Vec<TranslationTask>, is_open_ended: bool) -> Self {
        let side =
            |code: fn(&TranslationTask) -> &String| sort_unique(tasks.iter().map(|task| code(task).clone()).collect());
        let (sources, targets) = (side(|task| &task.from), side(|task| &task.to));
        Self {
            sources,
            targets,
            conditioning: LanguageConditioning::TaskPrefixes {
                is_open_ended: is_open_ended || tasks.is_empty(),
                tasks,
            },
            ..Self::default()
        }
    }

    /// Sets the default languages of a model with source and target tokens. `from` and `to` are each a code or its
    /// token.
    pub(crate) fn with_defaults(mut self, from: Option<&str>, to: Option<&str>) -> Self {
        if let LanguageConditioning::SourceAndTargetTokens { token_format, source, target } = &mut self.conditioning {
            for (default, declared, side) in [(source, from, Source), (target, to, Target)] {
                let code = declared.and_then(|code| {
                    find_best_code(&self.sources, token_format.parse_code(code).unwrap_or(code), side)
                });
                *default = code.cloned().or(default.take());
            }
        }
        self
    }

    /// Whether a target language is either checked or passed on to the model.
    pub fn declares_target(&self) -> bool {
        !(self.targets.is_empty()
            && matches!(self.conditioning, LanguageConditioning::Unconditioned | LanguageConditioning::UserPrefix))
    }

    /// Whether its output starts with the token of the target language.
    pub fn forces_target_token(&self) -> bool {
        matches!(self.conditioning, LanguageConditioning::SourceAndTargetTokens { .. })
    }

    /// Whether it has the tags of MADLAD-400.
    pub(crate) fn has_tags(&self) -> bool {
        matches!(self.conditioning, LanguageConditioning::TargetToken(LanguageTokenFormat::Tag))
    }

    /// The declared source languages. Empty if the model declares none, or only a language group.
    pub fn sources(&self) -> Vec<Language> {
        describe_languages(self.get_codes(Source))
    }

    /// The model's own code that best matches `requested` on `side`, if it declares one.
    pub fn find_code(&self, requested: &str, side: LanguageSide) -> Option<&str> {
        find_best_code(self.get_codes(side), requested, side).map(String::as_str)
    }

    fn get_codes(&self, side: LanguageSide) -> &[String] {
        if side == Target || self.has_tags() { &self.targets } else { &self.sources }
    }

    /// The declared target languages.
    pub fn targets(&self) -> Vec<Language> {
        describe_languages(&self.targets)
    }

    /// The declared pairs: each source language, with the targets that it is translated into.
    ///
    /// [`Self::build_prefix`] may accept more, since a model that declares no languages accepts any valid code.
    pub fn pairs(&self) -> Vec<(Language, Vec<Language>)> {
        let targets = self.targets();
        let is_pair = |from: &Language, to: &Language| match &self.conditioning {
            LanguageConditioning::TaskPrefixes { tasks, .. } => {
                tasks.iter().any(|task| task.from == from.code && task.to == to.code)
            }
            _ => from.code != to.code,
        };
        let with_targets = |from: Language| {
            let targets = targets.iter().filter(|to| is_pair(&from, to)).cloned().collect();
            (from, targets)
        };
        self.sources().into_iter().map(with_targets).collect()
    }

    /// Builds the prefix that requests this pair. `from` and `to` are ISO 639-1 or 639-3 codes, or the model's own.
    pub fn build_prefix(&self, from: Option<&str>, to: Option<&str>) -> Result<LanguagePrefix> {
        let create_token =
            |token_format: LanguageTokenFormat, code| PrefixKind::Token(token_format, token_format.format_token(code));
        let [from, to] = self.default_pair.fill_request(from, to);
        let mut target_start = PrefixKind::Empty;
        let (start, from, to) = match &self.conditioning {
            LanguageConditioning::Unconditioned => {
                (PrefixKind::Empty, self.validate_language(Source, from)?, self.validate_language(Target, to)?)
            }
            LanguageConditioning::UserPrefix => {
                (PrefixKind::UserPrefix, self.validate_language(Source, from)?, self.validate_language(Target, to)?)
            }
            &LanguageConditioning::TargetToken(token_format) => {
                let (from, to) = (self.validate_language(Source, from)?, require_code(Target, to, &self.targets)?);
                (create_token(token_format, to), from, Some(to))
            }
            LanguageConditioning::SourceAndTargetTokens { token_format, source, target } => {
                let from = require_code(Source, from.or(source.as_deref()), &self.sources)?;
                let to = require_code(Target, to.or(target.as_deref()), &self.targets)?;
                target_start = create_token(*token_format, to);
                (create_token(*token_format, from), Some(from), Some(to))
            }
            LanguageConditioning::TaskPrefixes { tasks, is_open_ended } => {
                let (text, [from, to]) = build_instruction(tasks, *is_open_ended, from, to)?;
                (PrefixKind::Text(text), Some(from), Some(to))
            }
        };
        let [source, target] = [from, to].map(|code| code.map(|code| LanguageCode::new(code).to_iso_code()));
        Ok(LanguagePrefix { start, target_start, source, target })
    }

    /// Validates the language of a `side` that no token selects. Returns it if it is requested or implied.
    fn validate_language<'a>(&'a self, side: LanguageSide, requested: Option<&'a str>) -> Result<Option<&'a str>> {
        let declared = if side == Source { &self.sources } else { &self.targets };
        let Some(requested) = requested else { return Ok(get_only_item(declared.iter().map(String::as_str))) };
        let is_supported = self.get_codes(side).iter().any(|code| supports_code(code, requested, side));
        if is_supported || declared.is_empty() && LanguageCode::new(requested).is_valid() {
            Ok(Some(requested))
        } else if declared.is_empty() {
            let option = side.option_name();
            Err(Error::Request(format!("{option} {requested:?} is not an ISO 639 code, such as de, deu or pt-BR")))
        } else {
            Err(make_language_error(side, requested, declared))
        }
    }

    /// Builds a valid prefix for an arbitrary pair that the model supports.
    pub fn build_any_prefix(&self) -> LanguagePrefix {
        let targets = [None, Some("de"), self.targets.first().map(String::as_str)];
        let sources = [None, self.sources.first().map(String::as_str)];
        let mut pairs = sources.into_iter().flat_map(|from| targets.map(|to| (from, to)));
        pairs.find_map(|(from, to)| self.build_prefix(from, to).ok()).unwrap_or_default()
    }
}

/// The tokens of a vocabulary.
pub(crate) fn iter_tokens(vocabulary: &Vocabulary) -> impl Iterator<Item = &str> + Clone {
    (0..vocabulary.len() as u32).filter_map(|id| vocabulary.get_token(id))
}

fn extract_codes<'a>(tokens: impl Iterator<Item = &'a str>, token_format: LanguageTokenFormat) -> Vec<String> {
    sort_unique(tokens.filter_map(|token| token_format.parse_code(token)).map(String::from).collect())
}

fn sort_unique(mut codes: Vec<String>) -> Vec<String> {
    codes.sort();
    codes.dedup();
    codes
}

/// Parses the codes in `list`. Returns none if any names a group, such as `ROMANCE` or `gem`, whose members are
/// unknown.
fn parse_declared_codes(list: &str) -> Vec<String> {
    let codes: Vec<_> = list.split(['+', ',', ' ']).filter(|code| !code.is_empty()).map(String::from).collect();
    if codes.iter().all(|code| LanguageCode::new(code).language.is_some()) { codes } else { Vec::new() }
}

/// Returns the model's code for a `side` that needs a language token.
fn require_code<'a>(side: LanguageSide, requested: Option<&str>, declared: &'a [String]) -> Result<&'a str> {
    let supported = || format!("{} {}", side.option_name(), declared.join(", "));
    let code = match requested {
        Some(requested) => {
            find_best_code(declared, requested, side).ok_or_else(|| make_language_error(side, requested, declared))
        }
        None if side == Target => {
            get_only_item(declared.iter()).ok_or_else(|| Error::MissingTargetLanguage { supported: supported() })
        }
        None => Err(Error::Request(format!("choose a source language; the model translates {}", supported()))),
    };
    code.map(String::as_str)
}

fn make_language_error(side: LanguageSide, requested: &str, declared: &[String]) -> Error {
    let (side, suggestion) = (side.option_name(), LanguageCodes::format_suggestion(declared, requested));
    let listed = match declared.len() {
        count if count > MAX_LISTED_LANGUAGES && suggestion.is_some() => format!("{count} languages"),
        _ => declared.join(", "),
    };
    let suggestion = suggestion.unwrap_or_default();
    Error::Language { request: format!("{side} {requested:?}"), supported: format!("{side} {listed}{suggestion}") }
}

/// Returns the task prefix for `from` and `to`, and the resolved pair.
fn build_instruction<'a>(
    tasks: &'a [TranslationTask],
    is_open_ended: bool,
    from: Option<&'a str>,
    to: Option<&'a str>,
) -> Result<(String, [&'a str; 2])> {
    let is_match =
        |code, requested: Option<&str>, side| requested.is_none_or(|requested| supports_code(code, requested, side));
    if let Some(task) =
        get_only_item(tasks.iter().filter(|task| is_match(&task.from, from, Source) && is_match(&task.to, to, Target)))
    {
        return Ok((task.prefix.clone(), [&task.from, &task.to]));
    }
    let supported = if is_open_ended {
        "between languages that have ISO 639 codes, such as en and de".into()
    } else {
        tasks.iter().map(|task| format!("{} to {}", task.from, task.to)).collect::<Vec<_>>().join(", ")
    };
    let (from, Some(to)) = (from.unwrap_or("en"), to) else { return Err(Error::MissingTargetLanguage { supported }) };
    match [from, to].map(|code| Some(LanguageCode::new(code)).filter(LanguageCode::is_valid)?.language) {
        [Some(source), Some(target)] if is_open_ended => {
            Ok((format!("translate {} to {}: ", source.to_name(), target.to_name()), [from, to]))
        }
        _ => Err(Error::Language { request: format!("from {from:?} to {to:?}"), supported }),
    }
}

fn supports_code(declared: &str, requested: &str, side: LanguageSide) -> bool {
    LanguageCode::new(declared).supports(&LanguageCode::new(requested), side)
}
