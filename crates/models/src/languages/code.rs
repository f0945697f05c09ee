//! Language codes, and the matching of a requested code against those that a model declares.

use isolang::Language as Iso;
use serde::Serialize;

/// ISO 639's codes for several, uncoded, undetermined and no languages.
const SPECIAL_CODES: [Iso; 4] = [Iso::Mul, Iso::Mis, Iso::Und, Iso::Zxx];

/// Maps the standard member of a macrolanguage, which models declare, to the macrolanguage, which users request.
#[rustfmt::skip]
const STANDARD_MEMBERS: [(&str, &str); 25] = [
    ("als", "sq"), ("arb", "ar"), ("ayr", "ay"), ("azj", "az"), ("cmn", "zh"), ("ekk", "et"), ("fil", "tl"),
    ("fuv", "ff"), ("gaz", "om"), ("gug", "gn"), ("khk", "mn"), ("kmr", "ku"), ("knc", "kr"), ("lvs", "lv"),
    ("nob", "no"), ("npi", "ne"), ("ory", "or"), ("pbt", "ps"), ("pes", "fa"), ("plt", "mg"), ("quy", "qu"),
    ("swh", "sw"), ("uzn", "uz"), ("ydd", "yi"), ("zsm", "ms"),
];
/// Codes that ISO 639 lacks, which Argos, OPUS-MT and M2M-100 use, and codes that it has withdrawn.
const SYNONYMS: [(&str, &str); 6] =
    [("zt", "zh_hant"), ("pb", "pt_br"), ("pob", "pt_br"), ("ns", "nso"), ("iw", "he"), ("jw", "jv")];
/// BCP 47's limit for a script, region or variant.
const MAX_SUBTAG_BYTES: usize = 8;
const MAX_SUGGESTIONS: usize = 5;
/// The approximate Jaro-Winkler similarity of a name with one wrong letter to the correct name.
const MIN_NAME_SIMILARITY: f64 = 0.88;

/// A language that a model declares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Language {
    /// The model's own code, such as `zho_Hant`.
    pub code: String,
    /// The ISO 639-1 code, such as `zh`. For a language that has none, the code without its script or region.
    pub iso: String,
    /// The shortest code that selects it among the model's languages, such as `zh-Hant`. Usually this equals `iso`.
    pub tag: String,
    /// The English name, such as `Chinese (Hant)`.
    pub name: String,
}

impl Language {
    /// Describes an ISO 639 code, which may have a script and a region. Returns `None` for any other string.
    pub fn parse(code: &str) -> Option<Self> {
        LanguageCode::new(code).is_valid().then(|| describe_languages(&[code.into()]).pop()).flatten()
    }
}

/// The side of a translation that a code is requested for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LanguageSide {
    /// A model reads every script and region of a language, unless its code names a script.
    Source,
    /// A model writes one script and one region. For Chinese, the default script is `Hans`.
    Target,
}

impl LanguageSide {
    /// The name of the option that sets this side.
    pub(super) fn option_name(self) -> &'static str {
        if self == Self::Source { "from" } else { "to" }
    }
}

/// A list of parsed codes to match requested languages against.
pub struct LanguageCodes(Vec<LanguageCode>);

impl LanguageCodes {
    /// Each is a code such as `de`, `pt-BR` or `srp_Latn`.
    pub fn new(codes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(codes.into_iter().map(|code| LanguageCode::new(code.as_ref())).collect())
    }

    /// The index of the code that best matches `requested`, unless none matches or different variants tie.
    pub fn find_best_match(&self, requested: &str, side: LanguageSide) -> Option<usize> {
        find_best_index(&self.0, requested, side)
    }

    /// Returns a suffix for an error message, such as `; did you mean de (German)?`, if any of `codes` resemble
    /// `requested`.
    pub fn format_suggestion(codes: &[String], requested: &str) -> Option<String> {
        let similar = find_similar(codes, requested);
        (!similar.is_empty()).then(|| format!("; did you mean {}?", similar.join(" or ")))
    }
}

/// Describes each of a model's `codes`.
pub(super) fn describe_languages(codes: &[String]) -> Vec<Language> {
    let parsed: Vec<_> = codes.iter().map(|code| LanguageCode::new(code)).collect();
    let describe = |(index, code): (usize, &LanguageCode)| {
        let (iso, variant) = (code.to_iso_code(), code.format_variant());
        let name = code.language.map_or(&*code.base, |language| language.to_name());
        // ISO 639-3 ends some names with a remark, as in `Swahili (macrolanguage)`.
        let name = name.split(" (").next().unwrap_or(name);
        let selects_code = |tag: &String| find_best_index(&parsed, tag, LanguageSide::Target) == Some(index);
        let tags = [Some(iso.clone()), variant.as_ref().map(|variant| format!("{iso}-{variant}"))];
        let tag = tags.into_iter().flatten().find(selects_code).unwrap_or_else(|| codes[index].clone());
        let name = variant.filter(|_| tag != iso).map_or_else(|| name.into(), |variant| format!("{name} ({variant})"));
        Language { code: codes[index].clone(), iso, tag, name }
    };
    parsed.iter().enumerate().map(describe).collect()
}

/// Like [`LanguageCodes::find_best_match`], but returns the code.
pub(super) fn find_best_code<'a>(codes: &'a [String], requested: &str, side: LanguageSide) -> Option<&'a String> {
    LanguageCodes::new(codes).find_best_match(requested, side).map(|index| &codes[index])
}

fn find_best_index(codes: &[LanguageCode], requested: &str, side: LanguageSide) -> Option<usize> {
    let requested = LanguageCode::new(requested);
    let matches = codes.iter().enumerate().filter(|(_, code)| code.supports(&requested, side));
    let (index, best) = matches.clone().min_by_key(|(_, code)| code.compute_rank(&requested))?;
    // `pt_BR` and `pt_br` tie as two spellings of one variant, `srp_Cyrl` and `srp_Latn` as two variants.
    let mut ties = matches.filter(|(_, code)| code.compute_rank(&requested) == best.compute_rank(&requested));
    ties.all(|(_, code)| (&code.script, &code.region) == (&best.script, &best.region)).then_some(index)
}

/// Returns those of `codes` that resemble `requested`, each with its language name, most similar first.
fn find_similar(codes: &[String], requested: &str) -> Vec<String> {
    let requested = LanguageCode::new(requested);
    let is_typo = |candidate: &str| {
        candidate.get(..1) == requested.base.get(..1) && strsim::osa_distance(candidate, &requested.base) <= 1
    };
    let rank = |language: &Language| {
        let (code, name) = (LanguageCode::new(&language.code), language.name.to_lowercase());
        let matches_name = |word: &str| {
            requested.base.len() > 1 && word.starts_with(&requested.base)
                || requested.base.len() > 3 && strsim::jaro_winkler(word, &requested.base) >= MIN_NAME_SIMILARITY
        };
        let criteria = [
            code.family == requested.family,
            name.split(' ').any(matches_name),
            is_typo(&code.base) || is_typo(&language.iso),
        ];
        criteria.iter().position(|&is_met| is_met)
    };
    let languages = describe_languages(codes);
    let mut ranked: Vec<_> = languages.iter().filter_map(|language| Some((rank(language)?, language))).collect();
    let best = ranked.iter().map(|&(rank, _)| rank).min();
    // If a variant of the requested language is present, other languages are not suggested.
    ranked.retain(|&(rank, _)| rank == 0 || best != Some(0));
    let distance = |language: &Language| strsim::osa_distance(&language.code.to_lowercase(), &requested.lowercase);
    ranked.sort_by_key(|&(rank, language)| (rank, distance(language)));
    ranked.iter().take(MAX_SUGGESTIONS).map(|(_, language)| format!("{} ({})", language.code, language.name)).collect()
}

pub(super) fn get_only_item<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// How the script or the region of a model's code compares with the requested one, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SubtagMatch {
    Equal,
    Absent,
    Different,
}

impl SubtagMatch {
    fn new(subtag: Option<&str>, requested: Option<&str>) -> Self {
        match subtag {
            _ if subtag == requested => Self::Equal,
            None => Self::Absent,
            Some(_) => Self::Different,
        }
    }
}

/// A code such as `de`, `pt-BR` or `srp_Latn`.
pub(super) struct LanguageCode {
    /// The code with `_` between its subtags. All other fields are in lower case.
    spelling: String,
    lowercase: String,
    base: String,
    pub language: Option<Iso>,
    /// The same for every code of one language, and of its standard member.
    family: String,
    script: Option<String>,
    region: Option<String>,
}

impl LanguageCode {
    pub fn new(code: &str) -> Self {
        let spelling = code.replace('-', "_");
        let lowercase = spelling.to_lowercase();
        let canonical =
            SYNONYMS.iter().find(|(synonym, _)| *synonym == lowercase).map_or(&*lowercase, |(_, canonical)| canonical);
        let mut parts = canonical.split('_');
        let base = parts.next().unwrap_or_default().to_owned();
        let language = Iso::from_639_1(&base).or_else(|| Iso::from_639_3(&base));
        let language = language.filter(|language| !SPECIAL_CODES.contains(language));
        let iso_639_3 = language.map_or(&*base, |language| language.to_639_3());
        let macrolanguage =
            STANDARD_MEMBERS.iter().find(|(member, _)| *member == iso_639_3).map(|&(_, macrolanguage)| macrolanguage);
        let family = macrolanguage.or(language.and_then(|language| language.to_639_1())).unwrap_or(&base).to_owned();

        // mBART writes `XX` for no region.
        let (scripts, regions): (Vec<_>, Vec<_>) = parts.filter(|&part| part != "xx").partition(|part| part.len() == 4);
        let (mut script, mut region) = (scripts.first().copied(), regions.first().copied());
        // For Chinese, a region stands for a script.
        if family == "zh" {
            let is_traditional = |region| matches!(region, "tw" | "hk" | "mo");
            script = script.or(region.take().map(|region| if is_traditional(region) { "hant" } else { "hans" }));
        }
        let (script, region) = (script.map(String::from), region.map(String::from));
        Self { spelling, lowercase, base, language, family, script, region }
    }

    /// The ISO 639-1 code, or else the code without its script or region.
    pub fn to_iso_code(&self) -> String {
        self.language.and_then(|language| language.to_639_1()).unwrap_or(&self.family).into()
    }

    /// Whether it names one ISO 639 language, followed only by well-formed subtags.
    pub fn is_valid(&self) -> bool {
        self.language.is_some() && self.is_well_formed()
    }

    fn is_well_formed(&self) -> bool {
        self.lowercase.split('_').all(|subtag| {
            (1..=MAX_SUBTAG_BYTES).contains(&subtag.len()) && subtag.bytes().all(|byte| byte.is_ascii_alphanumeric())
        })
    }

    /// Whether a model that declares this code on `side` can handle the `requested` one.
    pub fn supports(&self, requested: &Self, side: LanguageSide) -> bool {
        let are_compatible = |a: Option<&str>, b: Option<&str>| a.is_none() || b.is_none() || a == b;
        let variants_agree = || match side {
            LanguageSide::Source => are_compatible(self.script.as_deref(), requested.script.as_deref()),
            LanguageSide::Target => {
                are_compatible(self.script_or_default(), requested.script_or_default())
                    && are_compatible(self.region.as_deref(), requested.region.as_deref())
            }
        };
        self.lowercase == requested.lowercase
            || self.family == requested.family && requested.is_well_formed() && variants_agree()
    }

    /// The sort key among the codes that support `requested`. The smallest is the best match.
    fn compute_rank(&self, requested: &Self) -> impl Ord + use<> {
        (
            self.spelling != requested.spelling,
            self.lowercase != requested.lowercase,
            SubtagMatch::new(self.script.as_deref(), requested.script_or_default()),
            SubtagMatch::new(self.region.as_deref(), requested.region.as_deref()),
            self.language != requested.language,
        )
    }

    fn script_or_default(&self) -> Option<&str> {
        self.script.as_deref().or((self.family == "zh").then_some("hans"))
    }

    /// The script and the region, as BCP 47 spells them.
    fn format_variant(&self) -> Option<String> {
        let capitalize = |script: &String| {
            script
                .char_indices()
                .map(|(index, letter)| if index == 0 { letter.to_ascii_uppercase() } else { letter })
                .collect()
        };
        let parts = [self.script.as_ref().map(capitalize), self.region.as_ref().map(|region| region.to_uppercase())];
        parts.into_iter().flatten().reduce(|script, region| format!("{script}-{region}"))
    }
}
