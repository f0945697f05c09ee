//! Tokenizes a long text in chunks, since a tokenizer takes up to 100 bytes of memory for each byte that it is given.
//!
//! A chunk ends where the text after it does not change the tokens before it. The next chunk is tokenized together with
//! the end of the previous one, so that it gets no prefix space and continues an unknown word.

pub(super) const CHUNK_BYTES: usize = 1 << 15;
/// The bytes on each side of a boundary that are examined. WordPiece's limit of 100 characters for a word fits in them.
const CONTEXT_BYTES: usize = 512;
/// The number of candidate offsets that are tested. If none is a token boundary, the chunk ends inside a token.
const MAX_ATTEMPTS: usize = 32;

/// The start of a chunk.
#[derive(Default)]
struct Boundary {
    offset: usize,
    /// The start offset of the left context that is tokenized with the chunk.
    context_offset: usize,
    context_id_count: usize,
}

/// The ids that `encode` gives for `text`, with memory for one chunk at a time.
pub(super) fn encode_in_chunks(text: &str, encode: impl Fn(&str) -> Vec<u32>) -> Vec<u32> {
    if text.len() <= CHUNK_BYTES {
        return encode(text);
    }
    let offsets = (CHUNK_BYTES..text.len() - 3 * CONTEXT_BYTES).step_by(CHUNK_BYTES);
    let last = Boundary { offset: text.len(), ..Boundary::default() };
    let (mut ids, mut start) = (Vec::new(), Boundary::default());
    for end in offsets.map(|offset| find_boundary(text, offset, &encode)).chain([last]) {
        ids.extend(encode(&text[start.context_offset..end.offset]).into_iter().skip(start.context_id_count));
        start = end;
    }
    ids
}

/// A boundary shortly after `min_offset`, at a space if there is one.
fn find_boundary(text: &str, min_offset: usize, encode: impl Fn(&str) -> Vec<u32>) -> Boundary {
    let space = text.as_bytes()[min_offset..][..CONTEXT_BYTES].iter().position(|&byte| byte == b' ');
    let first = text.floor_char_boundary(min_offset + space.unwrap_or(0));
    let [context_offset, end] =
        [first - CONTEXT_BYTES, first + CONTEXT_BYTES].map(|byte_offset| text.floor_char_boundary(byte_offset));
    let joined_ids = encode(&text[context_offset..end]);
    let mut offsets = text[first..].char_indices().map(|(offset, _)| first + offset).take(MAX_ATTEMPTS);
    let boundary = offsets.find_map(|offset| {
        let ids = encode(&text[context_offset..offset]);
        joined_ids.starts_with(&ids).then_some(Boundary { offset, context_offset, context_id_count: ids.len() })
    });
    boundary.unwrap_or(Boundary { offset: first, context_offset: first, context_id_count: 0 })
}
