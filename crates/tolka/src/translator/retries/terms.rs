//! Enforces the glossary terms that the free translation of a sentence lacks, by the gentlest method that works.

use tolka_text::{RetryOptions, TermStyle, Vocabulary, WarningKind};

use super::attempt::{Attempt, AttemptSpec, Candidate, SentenceDecoder};

/// The maximum number of candidates that are scored for the agreement of their terms.
const MAX_RESCORED_CANDIDATES: usize = 5;
/// Each forced term costs a request, so a sentence that lacks more gets placeholders.
const MAX_FORCED_TERMS: usize = 4;

impl SentenceDecoder {
    /// Returns a translation with all terms, given the `free` one that lacks some.
    pub async fn enforce_terms(&mut self, free: Attempt) -> Attempt {
        let (tokenizers, missing) = (self.session.model.tokenizers.clone(), free.find_missing_terms());
        // The model can neither read nor generate a term with characters that its vocabulary lacks or alters.
        let list_styles = |vocabulary: &Vocabulary, visible_style: TermStyle| -> Vec<_> {
            let choose_style = |(index, (term, is_verbatim)): (usize, (&str, bool))| match missing.contains(&index) {
                false => TermStyle::Source,
                true if !is_verbatim && !term.is_empty() && vocabulary.decode(&vocabulary.encode(term)) == term => {
                    visible_style
                }
                true => TermStyle::Placeholder,
            };
            self.sentence.iter_target_terms().enumerate().map(choose_style).collect()
        };
        let inlined_styles = list_styles(&tokenizers.sources[0], TermStyle::Target);
        let forced_styles = list_styles(&tokenizers.target, TermStyle::Source);
        if inlined_styles.contains(&TermStyle::Target)
            && let Some(attempt) = self.decode_with_inlined_terms(&free, &inlined_styles).await
        {
            return attempt;
        }
        if missing.len() <= MAX_FORCED_TERMS
            && missing.iter().any(|&index| forced_styles[index] == TermStyle::Source)
            && let Some(attempt) = self.decode_with_forced_terms(&free, &forced_styles).await
        {
            return attempt;
        }
        self.decode_with_placeholders(free, &missing).await
    }

    /// Puts the target terms into the source, and selects the hypothesis in which they fit best.
    ///
    /// A model copies a term after any article, so its score for that input says little about agreement. The score for
    /// an input with placeholders is added, for which the model has to predict the term from its context.
    async fn decode_with_inlined_terms(&mut self, free: &Attempt, term_styles: &[TermStyle]) -> Option<Attempt> {
        let options = RetryOptions { reranks: true, ..free.options };
        let mut attempt =
            self.decode(AttemptSpec { options, term_styles, needs_attention: false, prefix: "" }).await.ok()?;
        let Attempt { masked, candidates, .. } = &mut attempt;
        candidates.retain(|Candidate { output, report, .. }| {
            report.penalty <= free.penalty() && masked.find_missing_terms(&output.text).is_empty()
        });
        let (input, mut best) = (masked.build_scoring_input(), (f32::NEG_INFINITY, 0));
        let scored_count = if candidates.len() > 1 { MAX_RESCORED_CANDIDATES } else { 0 };
        for (index, candidate) in candidates.iter().enumerate().take(scored_count) {
            let Some(context_score) = self.score_prefix(&input, candidate.tokens.clone()).await else { continue };
            let score = candidate.log_prob + context_score - candidate.report.penalty as f32;
            best = if score > best.0 { (score, index) } else { best };
        }
        candidates.get_mut(..=best.1)?.rotate_right(1);
        Some(attempt)
    }

    /// Forces the output up to the words that are aligned with a missing term, then the term, and lets the model
    /// continue. This works with a model that does not copy.
    async fn decode_with_forced_terms(&mut self, free: &Attempt, term_styles: &[TermStyle]) -> Option<Attempt> {
        let spec = AttemptSpec { options: free.options, term_styles, needs_attention: true, prefix: "" };
        let mut attempt = self.decode(spec).await.ok()?;
        for _ in 0..MAX_FORCED_TERMS {
            let best = &attempt.candidates[0];
            // Without attention, the aligned words would be a guess.
            let Some(prefix) = attempt.masked.build_term_prefix(&best.output.text, Some(best.get_attention()?)) else {
                break;
            };
            let next = self.decode(AttemptSpec { prefix: &prefix.text, ..spec }).await.ok()?;
            let count_replaced = |text: &str| text.matches(&prefix.replaced_words).count();
            let [old_text, new_text] = [best, &next.candidates[0]].map(|candidate| &candidate.output.text);
            // If the model continues with the words that the term was to replace, the old remainder is forced too.
            let continuation = new_text.strip_prefix(&prefix.text)?;
            attempt = if count_replaced(continuation) < count_replaced(old_text) {
                next
            } else {
                self.decode(AttemptSpec { prefix: &(prefix.text + &prefix.remainder), ..spec }).await.ok()?
            };
        }
        (attempt.find_missing_terms().is_empty() && attempt.penalty() <= free.penalty()).then_some(attempt)
    }

    /// Masks the `missing` terms, and then all terms if the model loses another.
    async fn decode_with_placeholders(&mut self, mut free: Attempt, missing: &[usize]) -> Attempt {
        let term_count = self.sentence.iter_target_terms().len();
        let choose_style = |index| if missing.contains(&index) { TermStyle::Placeholder } else { TermStyle::Source };
        for term_styles in [(0..term_count).map(choose_style).collect(), vec![TermStyle::Placeholder; term_count]] {
            if let Ok(attempt) = self.decode_with_retries(&term_styles).await
                && attempt.find_missing_terms().is_empty()
            {
                return attempt;
            }
        }
        // The masked sentence exceeds the model's length limit.
        free.candidates[0].report.diagnostics.push((WarningKind::Span, "a glossary term is missing".into()));
        free
    }
}
