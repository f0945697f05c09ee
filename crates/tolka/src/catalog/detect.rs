//! Detects the language of a text.
//!
//! whatlang knows 70 languages and can be limited to a list, but is weak on a few words. whichlang is strong there, but
//! knows 16 and always returns one of them. A result is confident if whatlang alone is, or if both agree with a margin.

use serde::Serialize;
use tolka_models::Language;
use whatlang::{Lang, Script};

use super::routes::{PIVOT, RoutingTable};

/// The length of the prefix that is classified. More makes no difference.
pub(super) const SAMPLE_BYTES: usize = 8192;
/// whatlang's own threshold for a reliable result.
const CONFIDENCE_THRESHOLD: f64 = 0.9;
/// What whichlang's agreement adds to whatlang's confidence. With more, short English labels pass as French.
const AGREEMENT_BONUS: f64 = 0.5;
/// The maximum confidence of a result that lacks evidence.
const UNCERTAIN_CONFIDENCE: f64 = 0.5;
/// The minimum letter count for detecting a language outside the catalog. It excludes texts such as `π = 3`.
const MIN_LETTER_COUNT: usize = 4;
/// A text with fewer letters may be Japanese although it has no kana.
const MIN_CHINESE_LETTER_COUNT: usize = 16;
/// From this many letters, two classifiers that agree are rarely wrong about which of two languages a text is in.
const MIN_PHRASE_LETTER_COUNT: usize = 20;
/// ISO 639's code for an undetermined language.
const UNDETERMINED: &str = "und";

/// The detected language of a text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    /// Its code among the [`Catalog::languages`](super::Catalog::languages), or else its ISO 639 code.
    pub language: String,
    /// From 0, for a guess without evidence, to 1. It ranks results, but is not a probability.
    pub confidence: f64,
}

/// The result of the classifiers.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub language: Lang,
    pub confidence: f64,
}

impl Estimate {
    pub fn is_confident(self) -> bool {
        self.confidence > CONFIDENCE_THRESHOLD
    }

    /// Scales the confidence down, for a language that was chosen from a reduced set of candidates.
    pub fn into_uncertain(self) -> Self {
        Self { confidence: self.confidence * UNCERTAIN_CONFIDENCE, ..self }
    }
}

pub(super) struct LanguageDetector {
    /// The code of each of whatlang's languages.
    codes: Vec<(Lang, String)>,
    /// The source and target languages of the models.
    pub supported: Vec<Lang>,
    /// The source languages of the models.
    pub sources: Vec<Lang>,
    /// The codes for a text without evidence: English, then the declared source languages.
    default_codes: Vec<String>,
    accepts_any_source: bool,
}

impl LanguageDetector {
    pub fn new(routes: &RoutingTable) -> Self {
        let accepts_any_source = routes.accepts_any_source();
        let (mut codes, mut supported, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for &language in Lang::all() {
            // The script separates `srp_Cyrl` from `srp_Latn`.
            let script = if Script::Cyrillic.langs().contains(&language) { "Cyrl" } else { "Latn" };
            let spellings = [language.code().to_owned(), format!("{}-{script}", language.code())];
            let source = spellings.iter().find_map(|code| routes.choose_source(code));
            let code = source.or_else(|| spellings.iter().find_map(|code| Some(&routes.find_language(code)?.code)));
            sources.extend((accepts_any_source || source.is_some()).then_some(language));
            supported.extend((accepts_any_source || code.is_some()).then_some(language));
            let iso_code = || Language::parse(language.code()).map_or(language.code().into(), |language| language.iso);
            codes.push((language, code.cloned().unwrap_or_else(iso_code)));
        }
        let declared = routes.languages.iter().filter(|language| !language.targets.is_empty());
        let default_codes = [PIVOT.into()].into_iter().chain(declared.map(|language| language.code.clone())).collect();
        Self { codes, supported, sources, default_codes, accepts_any_source }
    }

    /// A confident result among all languages, or else the most probable of the catalog's. `sample` comes from
    /// [`create_sample`].
    pub fn detect(&self, sample: &str) -> Option<Estimate> {
        let overall = classify(sample, Lang::all())?;
        let has_evidence = count_letters(sample) >= MIN_LETTER_COUNT;
        if overall.is_confident() && has_evidence {
            return Some(overall);
        }
        match classify(sample, &self.supported) {
            Some(supported) if supported.language == overall.language && has_evidence => Some(overall),
            Some(supported) => Some(supported.into_uncertain()),
            None => has_evidence.then_some(overall),
        }
    }

    pub fn get_code(&self, language: Lang) -> &str {
        self.codes.iter().find(|(other, _)| *other == language).map_or(UNDETERMINED, |(_, code)| code)
    }

    pub fn build_detection(&self, Estimate { language, confidence }: Estimate) -> Detection {
        Detection { language: self.get_code(language).into(), confidence }
    }

    /// The result for a `sample` in which [`detect`](Self::detect) finds no language: the first default code that
    /// `has_route`. Words in a script that whatlang lacks are undetermined, unless a model reads any language.
    pub fn detect_fallback(&self, sample: &str, has_route: impl Fn(&str) -> bool) -> Detection {
        let language = match count_letters(sample) >= MIN_LETTER_COUNT && !self.accepts_any_source {
            true => UNDETERMINED,
            false => self.default_codes.iter().find(|code| has_route(code)).map_or(PIVOT, |code| code),
        };
        Detection { language: language.into(), confidence: 0.0 }
    }
}

/// The start of `text` with normalized whitespace, so that blank lines and line endings do not change a result.
pub(super) fn create_sample(text: &str) -> String {
    let text = text.trim_start_matches('\u{FEFF}').trim_start();
    text[..text.floor_char_boundary(SAMPLE_BYTES)].split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The most probable of `candidates`, if one of them uses the script of `sample`.
pub(super) fn classify(sample: &str, candidates: &[Lang]) -> Option<Estimate> {
    // whatlang ignores the list for a script that only one language uses.
    let info = whatlang::Detector::with_allowlist(candidates.into()).detect(sample);
    let info = info.filter(|info| candidates.contains(&info.lang()))?;
    let (language, confidence) = (info.lang(), info.confidence());
    if info.script() == Script::Mandarin {
        let is_ambiguous = language == Lang::Cmn && count_letters(sample) < MIN_CHINESE_LETTER_COUNT;
        let estimate = Estimate { language, confidence };
        return Some(if is_ambiguous && candidates.contains(&Lang::Jpn) {
            estimate.into_uncertain()
        } else {
            estimate
        });
    }
    let is_shared = whichlang::LANGUAGES.iter().any(|other| other.three_letter_code() == language.code());
    let vote = is_shared.then(|| Lang::from_code(whichlang::detect_language(sample).three_letter_code())).flatten();
    Some(match vote.filter(|vote| !info.is_reliable() && candidates.contains(vote)) {
        Some(vote) if vote == language => Estimate { language, confidence: (confidence + AGREEMENT_BONUS).min(1.0) },
        Some(vote) => Estimate { language: vote, confidence: (1.0 - confidence) * UNCERTAIN_CONFIDENCE },
        None => Estimate { language, confidence },
    })
}

/// Whether `sample` has enough evidence for `language` when `other` is the only alternative.
pub(super) fn is_clearly_preferred(sample: &str, language: Lang, other: Lang) -> bool {
    let is_phrase = count_letters(sample) >= MIN_PHRASE_LETTER_COUNT;
    let is_clear =
        |estimate: Estimate| estimate.is_confident() || is_phrase && estimate.confidence > UNCERTAIN_CONFIDENCE;
    let is_vetoed = whichlang::detect_language(sample).three_letter_code() == other.code();
    let estimate = classify(sample, &[language, other]);
    estimate.is_some_and(|estimate| estimate.language == language && is_clear(estimate)) && !is_vetoed
}

/// Like [`is_clearly_preferred`], but it also requires whatlang's margin for a reliable result.
pub(super) fn is_reliably_preferred(sample: &str, language: Lang, other: Lang) -> bool {
    let info = whatlang::Detector::with_allowlist(vec![language, other]).detect(sample);
    info.is_some_and(|info| info.is_reliable()) && is_clearly_preferred(sample, language, other)
}

fn count_letters(sample: &str) -> usize {
    sample.chars().filter(|character| character.is_alphabetic()).count()
}
