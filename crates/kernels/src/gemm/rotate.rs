//! The randomized Hadamard rotation that spreads outliers over a row before it is quantized.
//!
//! Rotating both operands preserves their dot product, up to a factor equal to the block length.

use crate::simd::Simd;

/// Rows are padded to a multiple of this.
pub const MIN_BLOCK: usize = 64;
const MAX_BLOCK: usize = 8 * MIN_BLOCK;

/// Pseudorandom signs. Without them, a row's mean would concentrate in the first coefficient and become an outlier.
static SIGNS: [f32; MAX_BLOCK] = {
    let mut signs = [1.0; MAX_BLOCK];
    let (mut index, mut state) = (0, 1u32);
    while index < MAX_BLOCK {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        if state >> 31 == 1 {
            signs[index] = -1.0;
        }
        index += 1;
    }
    signs
};

/// Returns the length of the blocks in which a row of `padded` values is rotated.
pub fn get_block_len(padded: usize) -> usize {
    1 << (padded | MAX_BLOCK).trailing_zeros()
}

/// Multiplies each block of `x`, padded with zeros to the length of `out`, by the signs and a Hadamard matrix.
#[inline(always)]
pub fn rotate_row<S: Simd>(s: S, x: &[f32], out: &mut [f32]) {
    let block = get_block_len(out.len());
    let (chunks, _) = out.as_chunks_mut::<MIN_BLOCK>();
    let (full_chunks, rest) = x.as_chunks::<MIN_BLOCK>();
    let signs = SIGNS.as_chunks::<MIN_BLOCK>().0;
    for (index, (x, out)) in full_chunks.iter().zip(&mut *chunks).enumerate() {
        rotate_chunk(s, x, &signs[index % signs.len()], out);
    }
    if let Some(out) = chunks.get_mut(full_chunks.len()) {
        let mut last = [0.0; MIN_BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        rotate_chunk(s, &last, &signs[full_chunks.len() % signs.len()], out);
    }
    match block / MIN_BLOCK {
        2 => combine_chunks::<S, 2>(s, chunks),
        4 => combine_chunks::<S, 4>(s, chunks),
        8 => combine_chunks::<S, 8>(s, chunks),
        _ => {}
    }
}

type Chunk = [f32; MIN_BLOCK];

#[inline(always)]
fn rotate_chunk<S: Simd>(s: S, x: &Chunk, signs: &Chunk, out: &mut Chunk) {
    let mut vectors = [s.zero(); MIN_BLOCK / 4];
    let vectors = &mut vectors[..MIN_BLOCK / S::LANES];
    for (index, v) in vectors.iter_mut().enumerate() {
        *v = s.hadamard(s.mul(s.load(&x[index * S::LANES..]), s.load(&signs[index * S::LANES..])));
    }
    apply_butterflies(s, vectors);
    for (index, v) in vectors.iter().enumerate() {
        s.store(&mut out[index * S::LANES..], *v);
    }
}

#[inline(always)]
fn combine_chunks<S: Simd, const N: usize>(s: S, chunks: &mut [Chunk]) {
    for block in chunks.as_chunks_mut::<N>().0 {
        for index in 0..MIN_BLOCK / S::LANES {
            let mut vectors = [s.zero(); N];
            for (v, chunk) in vectors.iter_mut().zip(&*block) {
                *v = s.load(&chunk[index * S::LANES..]);
            }
            apply_butterflies(s, &mut vectors);
            for (v, chunk) in vectors.iter().zip(&mut *block) {
                s.store(&mut chunk[index * S::LANES..], *v);
            }
        }
    }
}

/// Applies the Hadamard transform across `vectors`, whose length is a power of two.
#[inline(always)]
fn apply_butterflies<S: Simd>(s: S, vectors: &mut [S::Vector]) {
    for stage in 0..vectors.len().ilog2() {
        for low in 0..vectors.len() {
            let high = low | 1 << stage;
            if high != low {
                (vectors[low], vectors[high]) =
                    (s.add(vectors[low], vectors[high]), s.sub(vectors[low], vectors[high]));
            }
        }
    }
}
