//! Incremental decoding of an output that grows one token at a time.

use super::{Tokenization, Vocabulary};

/// The number of [anchors](is_anchor) that are decoded again with a new token. They cover the bytes of any incomplete
/// character.
const CONTEXT_ANCHOR_COUNT: usize = 4;

/// Decodes a growing output to the same text as [`Vocabulary::decode`], but decodes only its last few tokens each time.
///
/// The total time is therefore linear in the output. A run of byte pieces or white space is decoded as a whole. So is
/// the entire output of a vocabulary that applies replacement rules across tokens.
///
/// ```
/// use tolka_text::{Detokenizer, Vocabulary};
///
/// let vocabulary = Vocabulary::parse("vocab.txt".as_ref(), b"</s>\n<unk>\nthe\nred\ndoor")?;
/// let mut detokenizer = Detokenizer::new(&vocabulary, &[2], false);
/// assert_eq!(detokenizer.push(3), " red");
/// assert_eq!(detokenizer.push(4), " red door");
/// # Ok::<(), tolka_text::Error>(())
/// ```
pub struct Detokenizer {
    prompt_text: String,
    with_prompt: SlidingDecoder,
    without_prompt: SlidingDecoder,
}

impl Detokenizer {
    /// Starts an output that continues `prompt`, which may be empty. With `keeps_line_breaks`, the text is that of
    /// [`Vocabulary::decode_lines`].
    pub fn new(vocabulary: &Vocabulary, prompt: &[u32], keeps_line_breaks: bool) -> Self {
        let without_prompt = SlidingDecoder {
            vocabulary: vocabulary.clone(),
            decode: if keeps_line_breaks { Vocabulary::decode_lines } else { Vocabulary::decode },
            can_slide: has_local_decoding(vocabulary),
            window: Vec::new(),
            window_text: String::new(),
            text: String::new(),
        };
        let mut with_prompt = SlidingDecoder { window: prompt.into(), ..without_prompt.clone() };
        Self { prompt_text: with_prompt.update_text().into(), with_prompt, without_prompt }
    }

    /// Appends the token `id`, and returns the text that the output adds to the prompt's. Its end may still change.
    ///
    /// If the output changes the prompt's text, for example by completing its last character, the output is decoded
    /// without the prompt.
    pub fn push(&mut self, id: u32) -> &str {
        self.with_prompt.window.push(id);
        self.without_prompt.window.push(id);
        let continuation = self.with_prompt.update_text().strip_prefix(&self.prompt_text);
        continuation.unwrap_or_else(|| self.without_prompt.update_text())
    }
}

/// Decodes a sliding window of the last tokens, and applies the change in its text to the end of the whole text.
#[derive(Clone)]
struct SlidingDecoder {
    vocabulary: Vocabulary,
    decode: fn(&Vocabulary, &[u32]) -> String,
    can_slide: bool,
    /// The last ids of `text`, followed by those that were added since the last update.
    window: Vec<u32>,
    /// The text of `window` at the last update.
    window_text: String,
    text: String,
}

impl SlidingDecoder {
    fn update_text(&mut self) -> &str {
        let new_text = (self.decode)(&self.vocabulary, &self.window);
        let common_bytes = new_text.bytes().zip(self.window_text.bytes()).take_while(|(new, old)| new == old).count();
        let common_bytes = new_text.floor_char_boundary(common_bytes);
        let kept_bytes = self.text.len().saturating_sub(self.window_text.len() - common_bytes);
        self.text.truncate(self.text.floor_char_boundary(kept_bytes));
        self.text.push_str(&new_text[common_bytes..]);
        self.window_text = new_text;

        // The window slides only when that halves it, so that few updates decode twice.
        let mut anchors = (0..self.window.len()).rev().filter(|&index| is_anchor(&self.vocabulary, self.window[index]));
        if self.can_slide
            && let Some(start) = anchors.nth(CONTEXT_ANCHOR_COUNT - 1)
            && 2 * start >= self.window.len()
        {
            self.window.drain(..start);
            self.window_text = (self.decode)(&self.vocabulary, &self.window);
        }
        &self.text
    }
}

/// Whether a window may start at `id`. It must have visible text, since decoders strip leading white space, and must
/// not be a byte piece, since one invalid byte can change the text of a whole run.
fn is_anchor(vocabulary: &Vocabulary, id: u32) -> bool {
    let is_visible = |character: char| !character.is_whitespace() && character != '▁';
    vocabulary.token_table().get_kind(id).is_literal()
        && vocabulary.get_token(id).is_some_and(|token| token.contains(is_visible) && !token.starts_with("<0x"))
}

/// Whether the text of a token depends only on its neighbors.
fn has_local_decoding(vocabulary: &Vocabulary) -> bool {
    match &vocabulary.0.tokenization {
        Tokenization::Words(_) => true,
        Tokenization::Pieces(model) | Tokenization::MappedPieces(model, _) => !model.has_denormalizer(),
        Tokenization::Tokenizer(tokenizer) => tokenizer.has_local_decoding(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_stays_short_for_a_long_prompt_and_output() {
        let vocabulary = Vocabulary::parse("vocab.txt".as_ref(), b"</s>\n<unk>\nred").unwrap();
        let mut detokenizer = Detokenizer::new(&vocabulary, &[2; 100], false);
        for token_count in 1..=100 {
            assert_eq!(detokenizer.push(2), " red".repeat(token_count));
            assert!(detokenizer.with_prompt.window.len() < 2 * CONTEXT_ANCHOR_COUNT);
        }
    }
}
