//! GEMM of a few rows with weights that are still in the CPU caches, as in the steps of a recurrent layer.
//!
//! Such a GEMM is bound by cache bandwidth. Alternating between forward and backward panel order starts each step with
//! the weights that the previous step left in the fastest cache.

use std::ops::Range;

use super::driver::Gemm;
use super::epilogue::{Combine, OutputView, apply_scales_and_bias};
use super::tile::{Prefetch, ROW_PANELS, Tile, with_kernel};
use crate::cpu::dispatch;
use crate::simd::{Simd, iter_full_vectors, vectorized};

/// The order in which a GEMM reads the panels of its weights. Consecutive steps alternate.
#[derive(Copy, Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum PanelOrder {
    Forward,
    Backward,
}

impl Gemm<'_> {
    /// Computes the same results as [`Gemm::multiply`], reading `panels` in `order`.
    ///
    /// # Safety
    /// As for [`Gemm::multiply`].
    pub unsafe fn multiply_in_order(
        &self,
        panels: Range<usize>,
        order: PanelOrder,
        target: OutputView,
        scratch: &mut [f32],
    ) {
        let (layout, epilogue) = (&self.weights.layout, &self.epilogue);
        let is_plain_row = self.rows.row_count() == 1
            && epilogue.activation.is_none()
            && matches!(epilogue.combine, None | Some(Combine::Add(_)));
        let (group_count, whole_panels) =
            (panels.len().div_ceil(ROW_PANELS), panels.end.min(layout.output_count / layout.panel_width));
        dispatch!(layout.cpu, s => vectorized!(s, for group in 0..group_count {
            let group = if order == PanelOrder::Forward { group } else { group_count - 1 - group };
            let first = panels.start + ROW_PANELS * group;
            if is_plain_row && first + ROW_PANELS <= whole_panels {
                // SAFETY: guaranteed by the caller.
                unsafe { self.multiply_row(s, first, target, scratch) }
            } else {
                // SAFETY: guaranteed by the caller.
                unsafe { self.multiply(first..panels.end.min(first + ROW_PANELS), target, scratch) }
            }
        }))
    }

    /// The fast path for a single row. Setting up the general epilogue for each panel would take half as long as the
    /// GEMM.
    ///
    /// # Safety
    /// As for [`Gemm::multiply`].
    #[inline(always)]
    unsafe fn multiply_row<S: Simd>(&self, s: S, first: usize, target: OutputView, sums: &mut [f32]) {
        let (layout, row) = (&self.weights.layout, self.rows.row(0));
        let panel = self.weights.get_panels(first..first + ROW_PANELS);
        let tile = Tile {
            height: ROW_PANELS,
            rows: row,
            row_stride: 0,
            panel,
            step_count: layout.step_count,
            prefetch: Prefetch::NONE,
        };
        with_kernel!(s, layout.encoding, K => tile.multiply_row_by_panels::<S, K>(s, sums));

        let (start, len) = (first * S::PANEL, ROW_PANELS * S::PANEL);
        let (sums, scales, scale) =
            (&sums[..len], &self.weights.scales[start..][..len], s.splat(row[layout.scale_index]));
        let bias = self.epilogue.bias.map(|bias| &bias[start..][..len]);
        let other = self.epilogue.get_combine_operand().map(|other| &other.row(0)[start..][..len]);
        // SAFETY: guaranteed by the caller.
        let out =
            &mut unsafe { target.out.get_row_slice(0, start - target.first_output..start - target.first_output + len) }
                [..len];
        for lanes in iter_full_vectors(len, S::LANES) {
            let bias = if let Some(bias) = bias { s.load(&bias[lanes.clone()]) } else { s.zero() };
            let scales = [s.load(&scales[lanes.clone()]), scale];
            let y = apply_scales_and_bias(
                s,
                s.load(&sums[lanes.clone()]),
                layout.encoding.has_integer_sums(),
                scales,
                bias,
            );
            s.store(&mut out[lanes.clone()], if let Some(other) = other { s.add(y, s.load(&other[lanes])) } else { y });
        }
    }
}
