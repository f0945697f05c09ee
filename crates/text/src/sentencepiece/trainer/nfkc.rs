//! The normalization rules of a new model: NFKC, with control characters removed and all white space mapped to U+0020.
//!
//! They follow SentencePiece's `nmt_nfkc`, and are compiled from Unicode's tables into the form that its files hold.

use std::collections::BTreeMap;

use unicode_normalization_alignments::UnicodeNormalization;
use unicode_normalization_alignments::char::decompose_compatible;

use crate::trie::Trie;

/// No later character has a decomposition.
const LAST_DECOMPOSED: char = '\u{2FA1D}';
const SPACES: &str = "\t\n\u{C}\r\u{1680}\u{200B}\u{200C}\u{200E}\u{200F}\u{2028}\u{2029}\u{2581}\u{FEFF}\u{FFFD}";
/// It is not normalized, because Japanese distinguishes it from the ASCII tilde.
const FULLWIDTH_TILDE: &str = "\u{FF5E}";

pub(super) fn compile_rules() -> Vec<u8> {
    let (mut replacements, mut offsets) = (String::new(), BTreeMap::new());
    let rules = build_rules();
    let entries = rules.iter().map(|(pattern, replacement)| {
        let offset = *offsets.entry(replacement).or_insert_with(|| {
            let offset = replacements.len() as u32;
            replacements.extend([replacement, "\0"]);
            offset
        });
        (pattern.as_str(), offset)
    });
    let trie = Trie::build(entries).expect("the patterns are few and short").to_darts();
    [&(trie.len() as u32).to_le_bytes(), &trie[..], replacements.as_bytes()].concat()
}

fn build_rules() -> BTreeMap<String, String> {
    let mut patterns = Vec::new();
    for character in '\u{80}'..=LAST_DECOMPOSED {
        let mut is_unchanged = true;
        decompose_compatible(character, |part| is_unchanged &= part == character);
        if !is_unchanged {
            let composed = character.to_string();
            patterns.extend([composed.nfd().map(|(part, _)| part).collect(), composed]);
        }
    }
    // Half-width kana are followed by half-width voicing marks.
    patterns.extend(('ｦ'..='ﾝ').flat_map(|kana| ['ﾞ', 'ﾟ'].map(|mark| format!("{kana}{mark}"))));

    let to_rule = |pattern: String| (pattern.clone(), pattern.nfkc().map(|(part, _)| part).collect::<String>());
    let mut rules: BTreeMap<_, _> = patterns.into_iter().map(to_rule).collect();
    rules.retain(|pattern, replacement| pattern != replacement && pattern != FULLWIDTH_TILDE);
    let controls = ('\x01'..' ').chain(['\x7F', '\u{8F}', '\u{9F}']);
    rules.extend(controls.map(|control| (control.into(), String::new())));
    rules.extend(SPACES.chars().map(|space| (space.into(), " ".into())));
    rules
}
