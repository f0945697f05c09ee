//! `scripts/fixtures/metrics.py` records the scores.

use tolka_text::{Bleu, BleuTokenizer, Chrf};

#[test]
fn bleu_and_chrf_match_sacrebleu() {
    for line in String::from_utf8(crate::read_fixture("metrics.jsonl")).unwrap().lines() {
        let (pairs, expected_bleu_scores, expected_chrf): (Vec<(String, String)>, [f64; 3], f64) =
            serde_json::from_str(line).unwrap();
        for (language, expected) in ["de", "zh", "ja"].into_iter().zip(expected_bleu_scores) {
            let mut bleu = Bleu::new(BleuTokenizer::for_language(language));
            pairs.iter().for_each(|(hypothesis, reference)| bleu.add(hypothesis, reference));
            assert!((bleu.score() - expected).abs() < 1e-9, "BLEU {} in {language} for {line}", bleu.score());
        }
        let mut chrf = Chrf::default();
        pairs.iter().for_each(|(hypothesis, reference)| chrf.add(hypothesis, reference));
        assert!((chrf.score() - expected_chrf).abs() < 1e-9, "chrF {} for {line}", chrf.score());
    }
}
