//! Handles the unknown token in an output.
//!
//! A vocabulary may lack the capital of a letter that it has in lowercase, as T5's lacks `Ö`. The model then generates
//! the unknown token for it, and the letter can be recovered. A ban would make it choose other, often wrong, words.

use tolka_search::Request;
use tolka_text::{LanguageTag, MaskedSentence, UnknownTokenPolicy};

use super::attempt::SentenceDecoder;

/// An output with more unknown tokens is decoded again instead.
const MAX_FILLED_TOKENS: usize = 4;
/// The maximum number of letters that the model scores for one unknown token.
const MAX_SCORED_LETTERS: usize = 4;
/// A token with this many letters is evidence enough that its word exists.
const MIN_WORD_TOKEN_LETTERS: usize = 5;

impl SentenceDecoder {
    /// The guards retry only for the best hypothesis, so an n-best list is decoded with the ban.
    pub fn get_initial_unknown_token_policy(&self) -> UnknownTokenPolicy {
        match self.session.options.n_best.is_some_and(|n_best| n_best > 1) {
            true => UnknownTokenPolicy::Banned,
            false => UnknownTokenPolicy::Configured,
        }
    }

    /// The id of the unknown token, unless the caller allows it or it doubles as EOS.
    fn get_guarded_unknown_id(&self) -> Option<u32> {
        let tokenizers = &self.session.model.tokenizers;
        Some(tokenizers.target.unknown_id())
            .filter(|&id| !self.session.options.allow_unk && id != tokenizers.decoding().eos)
    }

    pub fn has_unknown_token(&self, tokens: &[u32]) -> bool {
        self.get_guarded_unknown_id().is_some_and(|id| tokens.contains(&id))
    }

    pub fn apply_unknown_token_policy(&self, request: &mut Request, policy: UnknownTokenPolicy) {
        let Some(id) = self.get_guarded_unknown_id() else { return };
        let is_banned_by_model = self.session.model.tokenizers.decoding().banned.contains(&id);
        self.session.try_update_config(request, |config| match policy {
            UnknownTokenPolicy::Banned if !is_banned_by_model => config.banned_ids.push(vec![id]),
            UnknownTokenPolicy::Allowed if is_banned_by_model => config.allowed_ids.push(id),
            _ => {}
        });
    }

    /// Decodes `tokens` with a capital in place of each unknown token. Returns `None` unless each starts a word.
    pub async fn fill_unknown_tokens(&self, masked: &MaskedSentence, tokens: &[u32]) -> Option<String> {
        let (vocabulary, spec) = (&self.session.model.tokenizers.target, &self.session.model.tokenizers.spec);
        let indices: Vec<_> = (0..tokens.len()).filter(|&index| tokens[index] == vocabulary.unknown_id()).collect();
        let mut letters = LanguageTag::parse(self.session.languages.target_language()?)?.list_letters();
        let find_id = |text: String| vocabulary.find_id(&text);
        letters.retain(|letter| {
            let capital = letter.to_uppercase();
            capital.len() == 1 && find_id(letter.to_string()).is_some() && find_id(capital.collect()).is_none()
        });
        if indices.len() > MAX_FILLED_TOKENS || spec.right_left {
            return None;
        }

        let (mut filled, mut capitals) = (tokens.to_vec(), Vec::new());
        let any_letter = *letters.first()?;
        indices.iter().for_each(|&index| filled[index] = find_id(any_letter.to_string()).unwrap_or_default());
        for &index in &indices {
            let [start, text] = [&filled[..=index], &filled].map(|ids| vocabulary.decode(ids));
            let (before, rest) = (start.strip_suffix(any_letter)?, text.strip_prefix(&start)?);
            let word_end = &rest[..rest.find(|c: char| !c.is_lowercase()).unwrap_or(rest.len())];
            if before.ends_with(char::is_alphanumeric) || word_end.is_empty() {
                return None;
            }
            let letter = self.select_letter(masked, &letters, before, word_end).await?;
            filled[index] = find_id(letter.to_string())?;
            capitals.push((before.len(), letter));
        }
        let mut text = vocabulary.decode(&filled);
        for (offset, letter) in capitals.into_iter().rev() {
            let range = offset..offset + letter.len_utf8();
            text.get(range.clone())?;
            text.replace_range(range, &letter.to_uppercase().to_string());
        }
        Some(text)
    }

    /// Selects the one of `letters` that best starts the word `word_end` after the output `before`.
    async fn select_letter(
        &self,
        masked: &MaskedSentence,
        letters: &[char],
        before: &str,
        word_end: &str,
    ) -> Option<char> {
        let vocabulary = &self.session.model.tokenizers.target;
        let encode_word = |&letter: &char| (letter, vocabulary.encode(&format!("{letter}{word_end}")));
        let mut words: Vec<_> = letters.iter().map(encode_word).collect();
        let starts_with_long_token = |ids: &[u32]| {
            let mut texts = ids.iter().map(|&id| vocabulary.decode(&[id]));
            texts
                .find(|text| !text.trim().is_empty())
                .is_some_and(|text| text.chars().count() >= MIN_WORD_TOKEN_LETTERS)
        };
        if let [(letter, _)] = words.iter().filter(|(_, ids)| starts_with_long_token(ids)).collect::<Vec<_>>()[..] {
            return Some(*letter);
        }
        words.sort_by_key(|(_, ids)| ids.len());
        let (input, mut best) = (masked.model_input(), None::<(f32, char)>);
        for (letter, _) in words.into_iter().take(MAX_SCORED_LETTERS) {
            let score = self.score_prefix(&input, vocabulary.encode(&format!("{before}{letter}{word_end}"))).await?;
            best = best.filter(|&(best_score, _)| best_score >= score).or(Some((score, letter)));
        }
        best.map(|(_, letter)| letter)
    }
}
