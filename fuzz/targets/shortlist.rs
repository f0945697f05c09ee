//! Shortlists, as text and in Marian's binary format. Each round-trips through the latter, and selects the targets
//! that it lists.
#![no_main]

use tolka_formats::{LexiconConfig, Shortlist, container};
use tolka_fuzz::check_result;

const MAGIC: [u8; 8] = 0xF11A_48D5_0134_17F5_u64.to_le_bytes();
const VOCAB_SIZE: u32 = 70;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    if let [MAGIC, sum, body @ ..] = bytes.as_chunks_mut().0 {
        let words = body.iter().map(|&word| u64::from_le_bytes(word).wrapping_add(0x9e37_79b9));
        *sum = words.fold(0_u64, |sum, word| sum ^ word.wrapping_add(sum << 6).wrapping_add(sum >> 2)).to_le_bytes();
    }
    let id = &|token: &str| container::compute_checksum(token.as_bytes()) % VOCAB_SIZE;
    let lexicon = LexiconConfig {
        source_vocab_size: 64,
        source_id: id,
        target_id: id,
        frequent_count: 3,
        top_k: 4,
        threshold: 0.01,
    };
    let Some(list) = check_result(Shortlist::parse("lex".as_ref(), &bytes, lexicon), "lex: ") else { return };
    assert_eq!(Shortlist::from_bytes("lex".as_ref(), &list.to_bytes()).unwrap(), list);

    let source = [0, 1, 5, VOCAB_SIZE, u32::MAX];
    for list in [list.with_identity_targets(), list] {
        let candidates = list.select_candidates(&source, VOCAB_SIZE as usize);
        assert!(candidates.is_sorted_by(|a, b| a < b) && candidates.iter().all(|&id| id < VOCAB_SIZE));
        let mut target_ids = source.iter().flat_map(|&id| list.get_targets(id));
        assert!(target_ids.all(|id| *id >= VOCAB_SIZE || candidates.contains(id)));
    }
});
