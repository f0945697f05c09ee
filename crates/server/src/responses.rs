//! LibreTranslate's response bodies. They borrow from the translations, so that serialization makes the only copy.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tolka::{Catalog, Detection, Translation, WarningKind};

const UNCHECKED_TARGET_MESSAGE: &str =
    "the model does not declare its languages, so it translates into its own target language whatever is requested";

/// One value, or a list with a value for each text if `q` was a list.
#[derive(Serialize)]
#[serde(untagged)]
enum PerText<T> {
    One(T),
    List(Vec<T>),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TranslationResponse<'a> {
    translated_text: PerText<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detected_language: Option<PerText<Option<Value>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alternatives: Option<PerText<Vec<&'a str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warnings: Option<PerText<Warnings<'a>>>,
}

impl<'a> TranslationResponse<'a> {
    /// `translations` come from `catalog`, and there is at least one.
    pub fn new(catalog: &Catalog, translations: &'a [Translation], is_list: bool) -> Self {
        fn map_texts<'a, T>(
            translations: &'a [Translation],
            is_list: bool,
            get_value: impl Fn(&'a Translation) -> T,
        ) -> PerText<T> {
            match is_list {
                true => PerText::List(translations.iter().map(get_value).collect()),
                false => PerText::One(get_value(&translations[0])),
            }
        }
        let get_warnings = Warnings::create_getter(catalog);
        let describe = |translation: &Translation| translation.detected.as_ref().map(describe_detection);
        Self {
            translated_text: map_texts(translations, is_list, |translation| &*translation.text),
            detected_language: translations[0].detected.is_some().then(|| map_texts(translations, is_list, describe)),
            alternatives: catalog.options().n_best.map(|_| map_texts(translations, is_list, list_alternatives)),
            warnings: (translations.iter().any(|translation| !get_warnings(translation).is_empty()))
                .then(|| map_texts(translations, is_list, get_warnings)),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileResponse<'a> {
    pub translated_file_url: String,
    #[serde(skip_serializing_if = "Warnings::is_empty")]
    pub warnings: Warnings<'a>,
}

/// The warnings that the command would print for a translation.
pub struct Warnings<'a> {
    translation: &'a Translation,
    is_target_unchecked: bool,
    is_truncated_silently: bool,
}

impl<'a> Warnings<'a> {
    /// Returns a function that gives the warnings of each translation from `catalog`.
    pub fn create_getter(catalog: &Catalog) -> impl Fn(&'a Translation) -> Self + use<'a> {
        let (is_target_unchecked, max_output) = (catalog.ignores_target_language(), catalog.options().max_output);
        move |translation| Self {
            translation,
            is_target_unchecked,
            is_truncated_silently: translation.is_truncated_without_warning(max_output),
        }
    }

    fn is_empty(&self) -> bool {
        self.translation.warnings.is_empty() && !self.is_target_unchecked && !self.is_truncated_silently
    }
}

impl Serialize for Warnings<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unchecked_target =
            self.is_target_unchecked.then(|| json!({"kind": "unchecked_target", "message": UNCHECKED_TARGET_MESSAGE}));
        let truncation = (self.is_truncated_silently)
            .then(|| json!({"kind": WarningKind::CutOff, "message": "the output was cut at the length limit"}));
        let other_warnings = self.translation.warnings.iter().map(|warning| json!(warning));
        serializer.collect_seq(unchecked_target.into_iter().chain(truncation).chain(other_warnings))
    }
}

/// Returns the distinct alternative texts. Different token sequences may decode to the same text.
fn list_alternatives(translation: &Translation) -> Vec<&str> {
    let mut texts = Vec::new();
    for Translation { text, .. } in &translation.alternatives {
        if *text != translation.text && !texts.contains(&&**text) {
            texts.push(&**text);
        }
    }
    texts
}

pub fn describe_detection(detection: &Detection) -> Value {
    json!({"language": detection.language, "confidence": (100.0 * detection.confidence).round()})
}
