//! Resolves per-call options and a model's defaults into the config that the search reads.

use tolka_generation::{ConfigError, GenerationConfig};

use super::{Options, Tokenizers};

impl Options {
    /// Merges these options with the model's, and converts those that name tokens into token ids.
    pub(crate) fn resolve_config(&self, tokenizers: &Tokenizers) -> tolka_search::Result<GenerationConfig> {
        let (decoding, caller_config) = (tokenizers.decoding(), self.to_generation_config());
        let mut config = caller_config.merge(&decoding.search);
        let is_allowed = |&id: &u32| match tokenizers.target.unknown_id() {
            unknown if id == unknown => config.allow_unk,
            _ => config.allow_special && tokenizers.target.get_token(id).is_some(),
        };
        config.allowed_ids = decoding.banned.iter().copied().filter(is_allowed).collect();
        config.banned_ids = encode_banned_sequences(&config, tokenizers)?;
        config.forced_token_count =
            usize::from(config.forced_start.is_some() || tokenizers.spec.languages.forces_target_token());
        config.validate()?;
        caller_config.validate_lengths()?;
        Ok(config)
    }
}

/// Returns the token sequences of `banned`, followed by `banned_ids`.
fn encode_banned_sequences(config: &GenerationConfig, tokenizers: &Tokenizers) -> Result<Vec<Vec<u32>>, ConfigError> {
    // Some vocabularies tokenize a word differently after a space.
    let spellings = config.banned.iter().flat_map(|text| [text.trim().to_owned(), format!(" {}", text.trim())]);
    let encoded = spellings.map(|text| tokenizers.reverse_if_right_to_left(tokenizers.target.encode(&text)));
    let mut sequences: Vec<_> = encoded.chain(config.banned_ids.iter().cloned()).collect();
    sequences.dedup();
    if sequences.iter().any(Vec::is_empty) { Err(ConfigError::EmptyBannedSequence) } else { Ok(sequences) }
}
