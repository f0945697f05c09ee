//! BCP 47 language tags, with the data that CLDR has for them.

use std::fmt;

use icu_locale::exemplar_chars::ExemplarCharacters;
use icu_locale::{LanguageIdentifier, Locale, LocaleCanonicalizer, LocaleDirectionality, LocaleExpander};
pub use icu_plurals::PluralCategory;
use icu_plurals::PluralRules;

/// A language, with its script and region if they were given, such as `de` or `pt-BR`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LanguageTag(LanguageIdentifier);

impl LanguageTag {
    /// Parses a tag such as `pt-BR` or `pt_BR`. A three-letter code becomes its two-letter equivalent.
    pub fn parse(tag: &str) -> Option<Self> {
        let mut locale: Locale = tag.trim().replace('_', "-").parse().ok()?;
        LocaleCanonicalizer::new_common().canonicalize(&mut locale);
        (!locale.id.language.is_unknown()).then_some(Self(locale.id))
    }

    pub(crate) fn identifier(&self) -> &LanguageIdentifier {
        &self.0
    }

    /// The language subtag, such as `pt`.
    pub fn language(&self) -> &str {
        self.0.language.as_str()
    }

    /// The region subtag, such as `BR`.
    pub fn region(&self) -> Option<&str> {
        self.0.region.as_ref().map(|region| region.as_str())
    }

    /// The script subtag, such as `Hant`.
    pub fn script(&self) -> Option<&str> {
        self.0.script.as_ref().map(|script| script.as_str())
    }

    /// This tag with its most likely script and region, such as `de-Latn-DE` for `de`.
    pub fn add_likely_subtags(&self) -> Self {
        let mut identifier = self.0.clone();
        LocaleExpander::new_common().maximize(&mut identifier);
        Self(identifier)
    }

    /// Whether text in the language `other` belongs in a file that declares this one. A tag without a script and a
    /// region is compatible with every variety of its language.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        let is_norwegian = |tag: &Self| matches!(tag.language(), "no" | "nb");
        if self.language() != other.language() && !(is_norwegian(self) && is_norwegian(other)) {
            return false;
        }
        let is_specific = |tag: &Self| tag.script().or(tag.region()).is_some();
        !is_specific(self)
            || !is_specific(other)
            || self.add_likely_subtags().script() == other.add_likely_subtags().script()
                && self.region().zip(other.region()).is_none_or(|(left, right)| left == right)
    }

    /// Whether its script is written from right to left.
    pub fn is_right_to_left(&self) -> bool {
        LocaleDirectionality::new_common().is_right_to_left(&self.0)
    }

    /// The lowercase letters of its alphabet. A language that CLDR lacks has none.
    pub fn list_letters(&self) -> Vec<char> {
        let characters = ExemplarCharacters::try_new_main(&(&self.0).into());
        characters.map(|set| set.code_points().iter_chars().filter(|c| c.is_lowercase()).collect()).unwrap_or_default()
    }

    /// CLDR's rules for cardinal numbers. A language that CLDR lacks has only the category `other`.
    pub fn get_plural_rules(&self) -> PluralRules {
        PluralRules::try_new_cardinal((&self.0).into()).expect("the compiled data has a fallback for every language")
    }
}

impl fmt::Display for LanguageTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl serde::Serialize for LanguageTag {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> serde::Deserialize<'de> for LanguageTag {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tag = String::deserialize(deserializer)?;
        Self::parse(&tag).ok_or_else(|| serde::de::Error::custom(format!("{tag:?} is not a BCP 47 language tag")))
    }
}
