//! SentencePiece models. One that loads encodes any text into valid ids, and does the same from the plan cache.
#![no_main]

use tolka::LINE_BREAKS;
use tolka_fuzz::check_result;
use tolka_text::Vocabulary;

tolka_fuzz::mutate_as!(protobuf);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(model) = check_result(Vocabulary::parse("m.spm".as_ref(), bytes), "m.spm") else { return };
    let stored = Vocabulary::from_bytes(&model.to_bytes()).unwrap();
    // The model's own pieces reach more of it than any fixed text.
    let all_ids = Vec::from_iter((0..model.len() as u32 + 1).rev().take(100));
    let piece_text = model.decode_lines(&all_ids);
    for text in ["", " The  ﬁne\tve\u{301} <Ｘ> ´\0… 出😀▁ </s>\n", &piece_text[..piece_text.floor_char_boundary(400)]]
    {
        let (ids, mut rng) = (model.encode(text), fastrand::Rng::with_seed(0));
        assert_eq!(stored.encode(text), ids);
        for ids in [ids, model.encode_sampled(text, 0.2, || rng.f64())] {
            assert!(ids.iter().all(|&id| (id as usize) < model.len()));
            assert!(!model.decode(&ids).contains(LINE_BREAKS));
        }
    }
});
