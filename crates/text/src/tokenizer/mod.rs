//! Hugging Face's tokenizers, run by the `tokenizers` crate.

mod description;
mod validation;

use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenizers::{DecoderWrapper, Encoding, Model, Token};

pub use self::description::{AddedToken, TokenizerFiles, TokenizerSettings};
use crate::template::{SlotContent, Template, TemplateSlot};
use crate::token_table::{TokenKind, TokenTable};
use crate::{Error, ErrorKind};

/// Ids that represent the two input texts when the post-processor is probed for its template. No vocabulary has them.
const SENTINEL_IDS: [u32; 2] = [u32::MAX, u32::MAX - 1];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tokenizer {
    pub tokens: TokenTable,
    /// The templates for a single text and for a pair.
    pub templates: [Template; 2],
    #[serde(with = "serde_bytes")]
    json: Vec<u8>,
    /// Parsed lazily, because parsing takes as long as the rest of startup and a cached tokenizer may never be used.
    #[serde(skip)]
    parsed: OnceLock<tokenizers::Tokenizer>,
}

fn create_malformed_error(reason: impl ToString) -> ErrorKind {
    ErrorKind::malformed("tokenizer", reason)
}

impl Tokenizer {
    pub fn from_files(files: TokenizerFiles<'_>, settings: &TokenizerSettings) -> Result<Self, Error> {
        let name: &Path = files.path();
        Self::build(&description::read_description(files, settings)?, settings).map_err(|cause| cause.in_file(name))
    }

    fn build(description: &Value, settings: &TokenizerSettings) -> Result<Self, ErrorKind> {
        let json = description.to_string().into_bytes();
        validation::validate_description(description)?;
        let parsed = tokenizers::Tokenizer::from_bytes(&json).map_err(create_malformed_error)?;
        let templates = [extract_template(&parsed, false)?, extract_template(&parsed, true)?];

        let vocabulary = parsed.get_vocab(true);
        let mut tokens = TokenTable::new(vocabulary.iter().map(|(token, &id)| (&**token, id)).collect())?;
        for (id, _) in parsed.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special) {
            tokens.set_kind(id, TokenKind::Control);
        }
        let find_id = |token: &AddedToken| parsed.token_to_id(&token.content);
        let eos = [&settings.eos_token, &settings.sep_token].into_iter().flatten().find_map(find_id);
        let unknown = find_unknown_id(&parsed, &description["model"])?;
        let tokens = tokens.with_specials(eos, unknown.or(eos))?;
        Ok(Self { tokens, templates, json, parsed: parsed.into() })
    }

    /// Encodes `text` without adding special tokens. A special token that occurs in `text` is matched, as in
    /// transformers.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        // The models fail only if they have no unknown token, which `build` has ruled out.
        let Ok(encoding) = self.get_parsed().encode_fast(text, false) else { return vec![self.tokens.unknown_id] };
        let clamp_id = |&id: &u32| if (id as usize) < self.tokens.len() { id } else { self.tokens.unknown_id };
        encoding.get_ids().iter().map(clamp_id).collect()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let ids: Vec<_> = ids.iter().copied().filter(|&id| self.tokens.get_kind(id).is_literal()).collect();
        // The crate's BPE decoder requires at least one token.
        if ids.is_empty() { String::new() } else { self.get_parsed().decode(&ids, true).unwrap_or_default() }
    }

    /// Whether no step of the decoder matches patterns in the joined text of several tokens.
    pub fn has_local_decoding(&self) -> bool {
        use DecoderWrapper::{ByteLevel, Fuse, Sequence, Strip};
        let Some(Sequence(sequence)) = self.get_parsed().get_decoder() else { return true };
        let steps = sequence.get_decoders().iter();
        let mut joined_steps = steps.skip_while(|step| !matches!(step, ByteLevel(_) | Fuse(_) | Sequence(_)));
        !matches!(joined_steps.next(), Some(Sequence(_))) && joined_steps.all(|step| matches!(step, Fuse(_) | Strip(_)))
    }

    fn get_parsed(&self) -> &tokenizers::Tokenizer {
        self.parsed.get_or_init(|| tokenizers::Tokenizer::from_bytes(&self.json).expect("`build` parsed the same JSON"))
    }
}

/// Returns the id of the unknown token. Only BPE, which may cover every byte, may lack one.
fn find_unknown_id(parsed: &tokenizers::Tokenizer, model: &Value) -> Result<Option<u32>, ErrorKind> {
    match (model["unk_token"].as_str(), model["unk_id"].as_u64()) {
        (Some(token), _) => {
            parsed.get_model().token_to_id(token).map(Some).ok_or_else(|| ErrorKind::MissingToken(token.into()))
        }
        (None, Some(id)) => Ok(Some(id as u32)),
        (None, None) if model["merges"].is_array() => Ok(None),
        (None, None) => Err(ErrorKind::MissingToken("unknown".into())),
    }
}

fn extract_template(parsed: &tokenizers::Tokenizer, is_pair: bool) -> Result<Template, ErrorKind> {
    let create_sentinel = |index: usize| {
        Encoding::from_tokens(vec![Token::new(SENTINEL_IDS[index], String::new(), (0, 0))], index as u32)
    };
    let joined = parsed
        .post_process(create_sentinel(0), is_pair.then(|| create_sentinel(1)), true)
        .map_err(create_malformed_error)?;
    if let Some(id) =
        joined.get_ids().iter().find(|id| !SENTINEL_IDS.contains(id) && parsed.id_to_token(**id).is_none())
    {
        return Err(create_malformed_error(format!("its template has the id {id}, which no token has")));
    }
    let to_slot = |(&id, &segment): (&u32, &u32)| TemplateSlot {
        content: SENTINEL_IDS
            .iter()
            .position(|&sentinel| sentinel == id)
            .map_or(SlotContent::Token(id), SlotContent::Text),
        segment,
    };
    Ok(Template(joined.get_ids().iter().zip(joined.get_type_ids()).map(to_slot).collect()))
}
