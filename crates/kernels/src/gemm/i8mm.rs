//! The integer micro-kernel for Arm's `smmla` instruction, which multiplies two rows by two outputs over two steps.
//!
//! It reads the same operands as the other micro-kernels and produces the same sums.

use std::arch::aarch64::*;
use std::arch::asm;

use super::tile::{CHUNK_STEPS, MicroKernel, Tile};
use crate::buffer::CACHE_LINE;
use crate::simd::Simd;
use crate::simd::neon::Neon;

/// Multiplies a tile whose height rounds up to `PAIRS` pairs of rows.
///
/// # Safety
/// The CPU must have i8mm, and the assertions of [`Tile::multiply`] must hold.
#[target_feature(enable = "neon,i8mm")]
pub unsafe fn run_kernel<K: MicroKernel, const PAIRS: usize>(s: Neon, tile: &Tile, out: *mut f32, out_stride: usize) {
    // An odd last row is paired with itself.
    let get_row_pair = |index: usize| [2 * index, (2 * index + 1).min(tile.height - 1)];
    let rows: [_; PAIRS] =
        std::array::from_fn(|index| get_row_pair(index).map(|row| tile.rows[row * tile.row_stride..].as_ptr()));
    let mut prefetch_address = tile.prefetch.start;
    // SAFETY: the offsets stay within the asserted extents, and the assembly touches the named registers only.
    unsafe {
        // Each vector is the first row's sums for two outputs, then the second row's.
        let mut sums = rows.map(|rows| {
            let [first, second] = rows.map(|row| vld1_dup_f32(row.add(tile.step_count)));
            [[vcombine_f32(first, second); 2]; Neon::PANEL_VECTORS]
        });
        for step in (0..tile.step_count / 2).map(|index| 2 * index) {
            if step % CHUNK_STEPS == 0 {
                for _ in 0..tile.prefetch.lines_per_chunk {
                    s.prefetch_l2(prefetch_address);
                    prefetch_address = prefetch_address.wrapping_add(CACHE_LINE);
                }
            }
            let inputs =
                rows.map(|[first, second]| vcombine_f32(vld1_f32(first.add(step)), vld1_f32(second.add(step))));
            for n in 0..Neon::PANEL_VECTORS {
                let [even, odd] = [step, step + 1].map(|step| {
                    let packed =
                        s.read(tile.panel.as_ptr().add(step / K::STEPS_PER_VECTOR * Neon::PANEL + n * Neon::LANES));
                    K::unpack(s, packed, step % K::STEPS_PER_VECTOR)
                });
                for (half, weights) in s.interleave(even, odd).into_iter().enumerate() {
                    for (sums, &inputs) in sums.iter_mut().zip(&inputs) {
                        asm!(
                            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
                            inout(vreg) sums[n][half],
                            in(vreg) inputs,
                            in(vreg) weights,
                            options(nomem, nostack, preserves_flags),
                        );
                    }
                }
            }
        }
        for (index, sums) in sums.into_iter().enumerate() {
            let [first, second] = get_row_pair(index).map(|row| out.add(row * out_stride));
            for (n, [low, high]) in sums.into_iter().enumerate() {
                s.write(first.add(n * Neon::LANES), vcombine_f32(vget_low_f32(low), vget_low_f32(high)));
                s.write(second.add(n * Neon::LANES), vcombine_f32(vget_high_f32(low), vget_high_f32(high)));
            }
        }
    }
}
