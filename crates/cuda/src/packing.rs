//! The GPU's packed weight format: the layout policy that requires it, and the op that produces it.

use std::sync::Arc;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use serde::{Deserialize, Serialize};
use tolka_graph::layout::{Canonical, Policy};
use tolka_graph::ops::{Linear, LinearSampleTokens, LinearTopK, Precision};
use tolka_graph::{
    Call, DType, Graph, Inferred, Layout, LayoutRule, Node, Op, OpRef, Operands, Result, Tensor, Type, require,
};

/// Rounds `size` up to whole tensor-core tiles, which the fastest kernels require.
pub fn round_up_to_tile(size: usize) -> usize {
    size.next_multiple_of(16)
}

/// Requires the weights of each linear layer in that layer's precision, padded to whole tiles.
pub struct CudaPolicy;

impl Policy for CudaPolicy {
    fn rule(&self, graph: &Graph, node: &Node) -> LayoutRule {
        let linear = node.op::<Linear>().map(|linear| linear.precision);
        let top_k = node.op::<LinearTopK>().map(|fused| fused.precision);
        match linear.or(top_k).or(node.op::<LinearSampleTokens>().map(|fused| fused.precision)) {
            Some(precision) => LayoutRule::Fixed {
                inputs: vec![None, Some(Pack::from_precision(precision).build_layout())],
                results: Vec::new(),
            },
            None => Canonical.rule(graph, node),
        }
    }

    fn conversion(&self, _actual: &Layout, required: &Layout) -> Option<OpRef> {
        let mut packs = [Precision::Bf16, Precision::F32].map(Pack::from_precision).into_iter();
        Some(Arc::new(packs.find(|pack| pack.build_layout() == *required)?))
    }
}

/// Rounds weights `[outputs, inputs]` to `dtype`, and pads both dimensions with zeros to [`round_up_to_tile`] sizes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pack {
    pub dtype: DType,
}

impl Pack {
    pub fn from_precision(precision: Precision) -> Self {
        Self { dtype: if precision == Precision::F32 { DType::F32 } else { DType::Bf16 } }
    }

    /// Returns the size in bytes of packed weights of `shape`.
    pub fn get_packed_size(&self, shape: &[usize]) -> usize {
        shape.iter().map(|&size| round_up_to_tile(size)).product::<usize>() * self.dtype.size()
    }

    fn build_layout(&self) -> Layout {
        format!("N[cuda:{}]K", self.dtype).parse().expect("the names hold no brackets")
    }
}

impl Op for Pack {
    const NAME: &str = "cuda.pack";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [weights] = operands.exactly()?;
        require!(weights.dtype.is_float() && weights.rank() == 2, "the input must be a float matrix");
        require!(matches!(self.dtype, DType::F32 | DType::Bf16), "dtype must be f32 or bf16");
        Ok(vec![Type { dtype: DType::Opaque, dims: weights.dims.clone() }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let weights = call.inputs[0].cast(DType::F32);
        let mut packed = Tensor::opaque(weights.shape(), self.get_packed_size(weights.shape()));
        let input_size = weights.shape()[1].max(1);
        let rows = packed.bytes_mut().chunks_mut(round_up_to_tile(input_size) * self.dtype.size());
        for (destination, source) in rows.zip(weights.as_slice::<f32>().chunks(input_size)) {
            match self.dtype {
                DType::Bf16 => {
                    bytemuck::cast_slice_mut::<_, bf16>(destination)[..input_size].convert_from_f32_slice(source)
                }
                _ => bytemuck::cast_slice_mut(destination)[..input_size].copy_from_slice(source),
            }
        }
        Ok(vec![packed])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Fixed { inputs: vec![None], results: vec![Some(self.build_layout())] }
    }
}
