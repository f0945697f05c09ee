//! Token ids as input, and texts of many windows.

use tolka::{Embedder, Precision};

use crate::create_disabled_cache;
use crate::multilingual::get_fixture_path;

/// A text that repeats one window has that window's vector, however many of its copies are in flight at once.
#[test]
fn text_with_more_windows_than_fit_in_flight_is_pooled_completely() {
    let path = get_fixture_path("families/bert-sentences").display().to_string();
    let builder = Embedder::builder(path).prompt("").max_tokens(4).precision(Precision::F32).threads(1).batch(4);
    let embedder = builder.cache(create_disabled_cache()).build().unwrap();
    let window_count = 6000;
    let embeddings = embedder.submit_ids([vec![20, 21], [20, 21].repeat(window_count)]).wait().unwrap();
    assert_eq!([embeddings[0].tokens, embeddings[1].tokens], [4, 4 * window_count]);
    for (single_window, multi_window) in embeddings[0].vector.iter().zip(&embeddings[1].vector) {
        assert!((single_window - multi_window).abs() < 1e-5, "{single_window} and {multi_window}");
    }
}

#[test]
fn has_special_tokens_requires_start_and_end_ids() {
    let path = get_fixture_path("families/bert-sentences");
    let vocabulary = std::fs::read_to_string(path.join("vocab.txt")).unwrap();
    let [start, end] =
        ["[CLS]", "[SEP]"].map(|token| vocabulary.lines().position(|line| line == token).unwrap() as u32);
    let embedder = Embedder::builder(path.display().to_string()).cache(create_disabled_cache()).build().unwrap();
    assert!(embedder.has_special_tokens(&[start, 20, 21, end]) && embedder.has_special_tokens(&[start, end]));
    for ids in [&[][..], &[start], &[20, 21], &[start, 20], &[20, end], &[end, 20, start]] {
        assert!(!embedder.has_special_tokens(ids), "{ids:?}");
    }
}
