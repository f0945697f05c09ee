//! The tokens that a tokenizer has beyond those of its SentencePiece model, such as those that name languages.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use tolka_formats::Package;
use tolka_text::{SpecialTokens, Vocabulary};

use super::{read_settings_or_empty, read_tokenizer_settings};
use crate::error::{Error, Result};
use crate::languages::LanguageTokenFormat;

/// An upper bound on the number of unused ids before an added token.
const MAX_ID_GAP: usize = 1024;

#[derive(Deserialize)]
pub struct AddedToken {
    pub content: String,
    /// Absent in the oldest files. Such tokens directly follow the pieces, in list order.
    id: Option<usize>,
    #[serde(default)]
    special: bool,
}

impl AddedToken {
    /// A token that takes the next free id.
    pub fn special(content: String) -> Self {
        Self { content, id: None, special: true }
    }
}

/// Reads the added tokens, which each version of transformers saves in a different file.
pub fn read_added_tokens(package: &Package) -> Result<Vec<AddedToken>> {
    #[derive(Deserialize)]
    struct TokenizerJson {
        #[serde(default)]
        added_tokens: Vec<AddedToken>,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a token, as text or as an object with its `content`")]
    enum TokenEntry {
        Bare(String),
        Full { content: String },
    }

    let settings =
        read_tokenizer_settings(package)?.with_fallback(&read_settings_or_empty(package, "special_tokens_map.json")?);
    let by_id: BTreeMap<String, AddedToken> = settings.get("added_tokens_decoder")?.unwrap_or_default();
    let mut added: Vec<_> = by_id.into_iter().map(|(id, token)| AddedToken { id: id.parse().ok(), ..token }).collect();
    if added.is_empty() && package.contains("tokenizer.json") {
        added = package.read_json::<TokenizerJson>("tokenizer.json")?.added_tokens;
    }
    if added.is_empty() && package.contains("added_tokens.json") {
        let ids: BTreeMap<String, usize> = package.read_json("added_tokens.json")?;
        added.extend(ids.into_iter().map(|(content, id)| AddedToken { content, id: Some(id), special: false }));
    }
    // transformers 5 has renamed the list. In version 4, the new name holds an object of named tokens.
    let is_renamed = settings.get_raw("extra_special_tokens").is_some_and(|tokens| tokens.is_array());
    let key = if is_renamed { "extra_special_tokens" } else { "additional_special_tokens" };
    for TokenEntry::Bare(content) | TokenEntry::Full { content } in settings.get_list(key)? {
        match added.iter_mut().find(|token| token.content == content) {
            Some(known) => known.special = true,
            None => added.push(AddedToken::special(content)),
        }
    }
    Ok(added)
}

/// Builds the vocabulary of `tokens`, which come from the file at `path`, followed by `added`.
pub fn extend_vocabulary<'a>(path: &Path, mut tokens: Vec<&'a str>, added: &'a [AddedToken]) -> Result<Vocabulary> {
    let known: HashSet<_> = tokens.iter().copied().collect();
    let (mut new_tokens, mut controls): (Vec<_>, _) =
        (added.iter().filter(|token| !known.contains(&*token.content)).collect(), vec!["<s>"]);
    new_tokens.sort_by_key(|token| token.id);
    for AddedToken { content, id, special } in new_tokens {
        let token_formats = [LanguageTokenFormat::Bare, LanguageTokenFormat::Tag, LanguageTokenFormat::Underscores];
        // Ordinary added tokens would have to be split from the text before SentencePiece runs.
        if !special && content != "<mask>" && token_formats.iter().all(|format| format.parse_code(content).is_none()) {
            return Err(Error::unsupported(path, format!("the added token {content:?}")));
        }
        let id = id.unwrap_or(tokens.len());
        if !(tokens.len()..tokens.len() + MAX_ID_GAP).contains(&id) {
            let cause =
                format!("it has {} tokens, so the added token {content:?} cannot have the id {id}", tokens.len());
            return Err(Error::invalid(path, cause));
        }
        tokens.resize(id, "");
        tokens.push(content);
        controls.push(content);
    }
    Ok(Vocabulary::from_list(path, &tokens, SpecialTokens { eos: "</s>", unknown: "<unk>", controls: &controls })?)
}
