use std::collections::HashMap;

use tolka_text::SentencePieceTrainer;

use crate::parse_vocabulary;

const STEMS: [&str; 6] = ["walk", "jump", "paint", "count", "pull", "look"];
const ENDINGS: [&str; 4] = ["", "ing", "ed", "ers"];

fn create_trainer() -> SentencePieceTrainer {
    let (mut trainer, mut rng) = (SentencePieceTrainer::default(), fastrand::Rng::with_seed(1));
    trainer.character_coverage = 1.0;
    for _ in 0..400 {
        let (stem, ending) = (rng.choice(STEMS).unwrap(), rng.choice(ENDINGS).unwrap());
        trainer.add_line(&format!("the {stem}{ending}, the ﬁancé."));
    }
    trainer
}

#[test]
fn trained_model_keeps_frequent_words_and_normalizes() {
    let mut trainer = create_trainer();
    let file = trainer.train(37).unwrap();
    assert_eq!(file, create_trainer().train(37).unwrap());
    let vocabulary = parse_vocabulary("v.spm", file).unwrap();
    assert_eq!((vocabulary.len(), vocabulary.eos(), vocabulary.unknown_id()), (37, 0, 1));
    let ids = vocabulary.encode("ｔhe\u{a0}\tthe\u{1}, fiance\u{301}.");
    let pieces: Vec<_> = ids.iter().map(|&id| vocabulary.get_token(id).unwrap()).collect();
    assert_eq!(pieces, ["▁the", "▁the", ",", "▁fiancé", "."]);
    assert_eq!(vocabulary.encode("the ☃").last(), Some(&1));

    assert!(trainer.train(10).unwrap_err().to_string().contains("needs 26 pieces, but the vocabulary size is 10"));
    assert!(parse_vocabulary("v.spm", trainer.train(32000).unwrap()).unwrap().len() < 300);
    trainer.byte_fallback = true;
    let byte_vocabulary = parse_vocabulary("v.spm", trainer.train(300).unwrap()).unwrap();
    assert_eq!(byte_vocabulary.decode(&byte_vocabulary.encode("the ☃")), "the ☃");
}

#[test]
fn sampling_with_zero_alpha_is_uniform() {
    let (vocabulary, mut rng) = (crate::load_vocabulary("unigram.spm"), fastrand::Rng::with_seed(2));
    let mut segmentation_counts = HashMap::<Vec<u32>, f64>::new();
    for _ in 0..4000 {
        *segmentation_counts.entry(vocabulary.encode_sampled("kalomi", 0.0, || rng.f64())).or_default() += 1.0;
    }
    assert!(segmentation_counts.len() > 3);
    for (ids, count) in &segmentation_counts {
        assert_eq!(vocabulary.decode(ids), "kalomi");
        assert!((count * segmentation_counts.len() as f64 / 4000.0 - 1.0).abs() < 0.3, "{segmentation_counts:?}");
    }
    assert_eq!(vocabulary.encode_sampled("kalomi neta", 100.0, || rng.f64()), vocabulary.encode("kalomi neta"));
}
