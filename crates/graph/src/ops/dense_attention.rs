use serde::{Deserialize, Serialize};

use super::indexing::require_dense;
use super::strided::compute_broadcast_strides;
use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type, TypeError, require};

/// Scaled dot-product attention over a padded f32 batch. The result is `[batch, queries, heads · value head_dim]`.
///
/// Queries, keys and values are each `[batch, tokens, heads · head_dim]` or `[batch, heads, tokens, head_dim]`. An
/// optional mask, which broadcasts to `[batch, heads, queries, keys]`, is added to the scores. The queries determine
/// the batch size; the other inputs may have batch size 1. A query whose scores are all minus infinity produces zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DenseAttention {
    /// The number of query heads.
    pub head_count: usize,
    /// The number of key and value heads, which must divide `head_count`.
    pub kv_head_count: usize,
    /// Multiplies each dot product.
    pub scale: f32,
}

/// The memory layout of one operand of a [`DenseAttention`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct DenseHeadLayout {
    pub token_count: usize,
    pub head_dim: usize,
    /// The batch, head and token strides, in elements.
    pub strides: [usize; 3],
}

impl DenseAttention {
    /// Computes the layouts of the queries, keys, values and mask from their `shapes`. The mask's `head_dim` is 1 or
    /// the key count.
    ///
    /// `row_strides` holds the row strides of the queries, keys and values.
    pub fn compute_head_layouts(
        &self,
        shapes: &[&[usize]],
        row_strides: [usize; 3],
    ) -> Result<([DenseHeadLayout; 3], Option<DenseHeadLayout>)> {
        let (batch, counts) = (shapes[0][0], [self.head_count, self.kv_head_count, self.kv_head_count]);
        let [queries, keys, values] = [0, 1, 2].map(|index| {
            let (shape, stride) = (shapes[index], row_strides[index]);
            let (token_count, width, batch_factor) =
                (shape[shape.len() - 2], shape[shape.len() - 1], usize::from(shape[0] > 1));
            let (head_dim, head, rows) = match shape.len() {
                3 => (width / counts[index], width / counts[index], token_count),
                _ => (width, token_count * stride, counts[index] * token_count),
            };
            DenseHeadLayout { token_count, head_dim, strides: [batch_factor * rows * stride, head, stride] }
        });
        if keys.token_count != values.token_count || shapes[1..3].iter().any(|shape| shape[0] != 1 && shape[0] != batch)
        {
            return Err(Self::make_error(format!(
                "queries, keys and values of shapes {:?} do not agree",
                &shapes[..3]
            )));
        }
        let Some(mask) = shapes.get(3) else { return Ok(([queries, keys, values], None)) };
        let strides = compute_broadcast_strides(mask, &[batch, self.head_count, queries.token_count, keys.token_count]);
        let strides = strides.map_err(|reason| Self::make_error(format!("the mask {reason}")))?;
        let (head_dim, strides) = (mask.last().copied().unwrap_or(1), [0, 1, 2].map(|axis| strides[axis] as usize));
        Ok(([queries, keys, values], Some(DenseHeadLayout { token_count: queries.token_count, head_dim, strides })))
    }
}

impl Op for DenseAttention {
    const NAME: &str = "dense_attention";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([queries, keys, values, mask @ ..], 3..=4) = (operands.types, operands.types.len()) else {
            return Err("expected queries, keys, values and optionally a mask".into());
        };
        require!(
            operands.types.iter().all(|ty| ty.dtype == DType::F32 && require_dense(ty).is_ok()),
            "expected dense f32"
        );
        require!(
            self.head_count > 0 && self.head_count.is_multiple_of(self.kv_head_count),
            "the key heads must divide the heads"
        );
        let head_dim = |ty: &Type, head_count: usize| match ty.dims[..] {
            [_, _, Dim::Fixed(width @ 1..)] if width.is_multiple_of(head_count) => Ok(width / head_count),
            [_, Dim::Fixed(count), _, Dim::Fixed(head_dim @ 1..)] if count == head_count => Ok(head_dim),
            _ => Err(TypeError::from(format!("{ty} does not have {head_count} heads of a fixed head_dim"))),
        };
        require!(
            head_dim(queries, self.head_count)? == head_dim(keys, self.kv_head_count)?,
            "queries and keys differ in head_dim"
        );
        require!(mask.iter().all(|mask| mask.rank() <= 4), "the mask has too many dimensions");
        let width = self.head_count.checked_mul(head_dim(values, self.kv_head_count)?).ok_or("the size overflows")?;
        let dims = [queries.dims[0].clone(), queries.dims[queries.rank() - 2].clone(), width.into()];
        Ok(vec![Type::new(DType::F32, dims)])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let shapes: Vec<_> = call.inputs.iter().map(Tensor::shape).collect();
        let strides = [0, 1, 2].map(|index| shapes[index][shapes[index].len() - 1]);
        let ([queries, keys, values], mask) = self.compute_head_layouts(&shapes, strides)?;
        let row = |input: usize, layout: DenseHeadLayout, coordinates: [usize; 3]| {
            let first: usize = coordinates.iter().zip(layout.strides).map(|(index, step)| index * step).sum();
            call.inputs[input].as_slice::<f32>()[first..][..layout.head_dim].iter().map(|&x| f64::from(x))
        };
        let mut result = Tensor::zeros(DType::F64, call.result_shape()?);
        for (index, sums) in result.as_mut_slice::<f64>().chunks_mut(values.head_dim).enumerate() {
            let coordinates @ [sequence, head, _] = [
                index / self.head_count / queries.token_count,
                index % self.head_count,
                index / self.head_count % queries.token_count,
            ];
            let key = |token: usize| [sequence, head / (self.head_count / self.kv_head_count), token];
            let score = |token: usize| {
                let dot: f64 = row(0, queries, coordinates).zip(row(1, keys, key(token))).map(|(q, k)| q * k).sum();
                let term = mask.and_then(|mask| row(3, mask, coordinates).nth(token % mask.head_dim)).unwrap_or(0.0);
                // Round to f32, where a mask of `f32::MIN` absorbs the dot product.
                f64::from((dot * f64::from(self.scale) + term) as f32)
            };
            let scores: Vec<_> = (0..keys.token_count).map(score).collect();
            let max_score = scores.iter().copied().fold(f64::MIN, f64::max);
            let total = scores.iter().map(|score| (score - max_score).exp()).sum::<f64>().max(1.0);
            for (token, score) in scores.iter().enumerate() {
                let weight = (score - max_score).exp() / total;
                sums.iter_mut().zip(row(2, values, key(token))).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Ok(vec![result.cast(DType::F32)])
    }
}
