//! The row-wise training kernels: dropout, cross-entropy, and row sums.

use crate::cpu::dispatch;
use crate::math::{EXP_VECTORS, compute_shifted_exp, exp};
use crate::simd::{Simd, for_lanes, vectorized};
use crate::{ComputeContext, Matrix, MatrixMut};

/// A pseudorandom dropout mask that is a function of each element's index.
#[derive(Copy, Clone, Debug)]
pub struct DropoutMask {
    /// The seeds of the index hash.
    pub seeds: [u32; 2],
    /// The minimum hash value for which an element is kept.
    pub threshold: u32,
    /// The scale applied to kept elements.
    pub scale: f32,
}

impl DropoutMask {
    #[inline(always)]
    pub(crate) fn get_factor(&self, index: u32) -> f32 {
        let mut hash = index.wrapping_mul(0x9e37_79b9).wrapping_add(self.seeds[0]);
        hash = (hash ^ hash >> 16).wrapping_mul(0x21f0_aaad) ^ self.seeds[1];
        hash = (hash ^ hash >> 15).wrapping_mul(0x735a_2d97);
        if hash >= self.threshold { self.scale } else { 0.0 }
    }
}

/// Multiplies `x` by `mask`. Panics if `x` is shorter than `out`.
pub fn apply_dropout(context: &mut ComputeContext, mask: DropoutMask, x: &[f32], out: &mut [f32]) {
    // Passing the operands as function arguments lets the compiler vectorize the loop.
    #[inline(always)]
    fn run_simd(mask: DropoutMask, first: u32, x: &[f32], out: &mut [f32]) {
        for (index, (out, x)) in out.iter_mut().zip(x).enumerate() {
            *out = x * mask.get_factor(first.wrapping_add(index as u32));
        }
    }
    let cpu = context.cpu;
    context.fill_slice(
        out,
        &|range, out| dispatch!(cpu, s => vectorized!(s, run_simd(mask, range.start as u32, &x[range], out))),
    );
}

/// Sets `total` to the sum of the rows. Panics if the widths differ.
pub fn sum_rows(context: &mut ComputeContext, x: Matrix, total: &mut [f32]) {
    assert_eq!(x.column_count(), total.len(), "total must have one element per column of x");
    let cpu = context.cpu;
    context.reduce_rows(MatrixMut::new(&mut [], x.row_count(), 0), total, &|rows, _, sums| {
        dispatch!(cpu, s => vectorized!(s, for row in rows {
            for (sum, x) in sums.iter_mut().zip(x.row(row)) {
                *sum += x;
            }
        }))
    });
}

/// The targets for each row of logits.
#[derive(Copy, Clone, Debug)]
pub struct Labels<'a> {
    /// The class index of each row, or a negative number to ignore the row.
    pub classes: &'a [i32],
    /// The weight of each row's loss.
    pub weights: Option<&'a [f32]>,
    /// Label smoothing: the fraction of each label's probability that is spread uniformly over all classes.
    pub smoothing: f32,
}

/// Overwrites `logits` with the gradient of their summed cross-entropy. Returns that sum, the label count, and the
/// number of labels that have their row's maximum logit. Panics if a label is missing or out of range.
pub fn cross_entropy(context: &mut ComputeContext, labels: &Labels, logits: MatrixMut) -> [f32; 3] {
    let (cpu, width, mut totals) = (context.cpu, logits.shape().1, [0.0; 3]);
    context.reduce_rows(logits, &mut totals, &|rows, logits, sums| {
        for (row, logits) in rows.zip(logits.chunks_exact_mut(width)) {
            let Ok(label) = usize::try_from(labels.classes[row]) else {
                logits.fill(0.0);
                continue;
            };
            let weight = labels.weights.map_or(1.0, |weights| weights[row]);
            let terms =
                dispatch!(cpu, s => vectorized!(s, compute_row_loss(s, logits, label, [weight, labels.smoothing])));
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
    });
    totals
}

#[inline(always)]
fn compute_row_loss<S: Simd>(s: S, row: &mut [f32], label: usize, [weight, smoothing]: [f32; 2]) -> [f32; 3] {
    let (len, label_logit, chunk_len) = (row.len(), row[label], EXP_VECTORS * S::LANES);
    let (body, tail) = row.split_at_mut(len - len % chunk_len);
    let (mut maxima, mut sums) = ([s.splat(f32::MIN); EXP_VECTORS], [s.zero(); EXP_VECTORS]);
    for logits in body.chunks_exact(chunk_len) {
        for index in 0..EXP_VECTORS {
            let x = s.load(&logits[index * S::LANES..]);
            (maxima[index], sums[index]) = (s.max(x, maxima[index]), s.add(sums[index], x));
        }
    }
    let (mut max_value, mut sum) =
        (tail.iter().fold(f32::MIN, |max_value, &x| max_value.max(x)), tail.iter().sum::<f32>());
    for index in 0..EXP_VECTORS {
        (max_value, sum) = (max_value.max(s.reduce_max(maxima[index])), sum + s.reduce_sum(sums[index]));
    }

    let mut totals = s.zero();
    for logits in body.chunks_exact_mut(chunk_len) {
        let exponentials = compute_shifted_exp(s, logits, max_value);
        for (index, &exponentials) in exponentials.iter().enumerate() {
            s.store(&mut logits[index * S::LANES..], exponentials);
            totals = s.add(totals, exponentials);
        }
    }
    for logits in tail.chunks_mut(S::LANES) {
        s.store(logits, exp(s, [s.min(s.zero(), s.sub(s.load(logits), s.splat(max_value)))])[0]);
    }
    let total = s.reduce_sum(totals) + tail.iter().sum::<f32>();

    let (factor, smoothing_term) = (s.splat(weight / total), s.splat(-weight * smoothing / len as f32));
    for_lanes!(S, lanes in len, {
        let gradients = s.mul_add(s.load(&row[lanes.clone()]), factor, smoothing_term);
        s.store(&mut row[lanes], gradients);
    });
    row[label] -= weight * (1.0 - smoothing);
    let loss = total.ln() + (1.0 - smoothing) * (max_value - label_logit) + smoothing * (max_value - sum / len as f32);
    [weight * loss, 1.0, f32::from(label_logit == max_value)]
}
