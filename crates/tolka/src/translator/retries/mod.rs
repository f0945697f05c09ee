//! Decodes one sentence, and retries with constraints for as long as that may repair the translation.

mod attempt;
mod coroutine;
mod terms;
mod unknown_tokens;

use std::sync::Arc;

use tolka_engine::{Client, PendingResponse};
use tolka_search::Request;
use tolka_text::{Passage, RetryOptions, Sentence, TermStyle};

use self::attempt::{Attempt, AttemptSpec, SentenceDecoder};
use crate::decoding::SearchSession;
use crate::{TextError, Translation};

/// The maximum number of attempts with one form of the glossary terms.
const MAX_ATTEMPTS: usize = 5;

/// One translation of a sentence. Its details have no text.
pub(super) struct SentenceTranslation {
    pub passage: Passage,
    pub details: Translation,
}

/// Adds the request for `sentence` to `client`. Its completion callback issues any retries.
pub(super) fn start_sentence(
    session: &Arc<SearchSession>,
    (prefix, sentence): (&str, Sentence),
    rng_key: u64,
    client: &Client<Request>,
) -> Result<PendingResponse<Vec<SentenceTranslation>>, TextError> {
    let (session, prefix) = (session.clone(), prefix.to_owned());
    coroutine::start_coroutine(client, move |engine| async move {
        let mut decoder = SentenceDecoder { session, sentence, prefix, rng_key, engine };
        let style = if decoder.sentence.has_unsupported_script() { TermStyle::Placeholder } else { TermStyle::Source };
        let term_styles = vec![style; decoder.sentence.iter_target_terms().len()];
        let mut best = decoder.decode_with_retries(&term_styles).await?;
        if !best.find_missing_terms().is_empty() {
            // Boxing a rare branch keeps the state of each sentence in flight small.
            best = Box::pin(decoder.enforce_terms(best)).await;
        }
        Ok(decoder.build_translations(best))
    })
}

impl SentenceDecoder {
    /// Decodes until the guards pass or have no further adjustment, and returns the attempt with the lowest penalty.
    async fn decode_with_retries(&mut self, term_styles: &[TermStyle]) -> Result<Attempt, TextError> {
        let mut options = RetryOptions { unknown_token: self.get_initial_unknown_token_policy(), ..Default::default() };
        let mut best = None::<Attempt>;
        for attempt_index in 0..MAX_ATTEMPTS {
            // A retry may have to insert spans, whose position attention gives.
            let needs_attention = attempt_index > 0
                && (self.sentence.has_forced_content() || term_styles.contains(&TermStyle::Placeholder));
            let attempt = match self.decode(AttemptSpec { options, term_styles, needs_attention, prefix: "" }).await {
                Ok(attempt) => attempt,
                Err(error) => return best.ok_or(error),
            };
            let (penalty, next_options) = (attempt.penalty(), attempt.candidates[0].report.retry_options);
            if best.as_ref().is_none_or(|best| penalty < best.penalty()) {
                best = Some(attempt);
            }
            if std::mem::replace(&mut options, next_options) == next_options {
                break;
            }
        }
        Ok(best.expect("there is at least one attempt"))
    }
}
