//! Decides which values are stored in bf16, which halves the memory traffic of the kernels around a GEMM.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tolka_graph::ops::{Activation, Attention, CacheWrite, FusedMatMul, Precision, Slice, SumTo};
use tolka_graph::passes::rewrite;
use tolka_graph::{DType, Graph, Inferred, Node, Op, Operands, Result, Value};

use super::is_one_of;
use super::prepare::PackedLinear;

/// Stores its input as bf16. Kernels convert to f32 on load, so any op can read the result as f32.
#[derive(Debug, Serialize, Deserialize)]
pub struct RoundToBf16;

impl Op for RoundToBf16 {
    const NAME: &str = "cuda.round_to_bf16";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        operands.exactly().map(|[x]| vec![x.clone()])
    }
}

/// Whether `node` is a training matmul whose result is stored in bf16. Accumulating matmuls and weight gradients stay
/// in f32.
fn has_bf16_result(node: &Node) -> bool {
    let is_bf16_without_addend = |matmul: &FusedMatMul| matmul.precision != Precision::F32 && !matmul.add;
    node.op().is_some_and(is_bf16_without_addend) && node.types[0].fixed_shape().is_none()
}

fn is_packed_bf16(node: &Node) -> bool {
    node.op::<PackedLinear>().is_some_and(|packed| packed.precision != Precision::F32)
}

/// Returns the number of leading inputs that `node` reads in bf16.
fn count_bf16_inputs(node: &Node) -> usize {
    match node.op::<FusedMatMul>() {
        // cuBLASLt requires the bias to have the result's dtype.
        Some(matmul) if has_bf16_result(node) => matmul.input_count(),
        Some(matmul) if matmul.precision != Precision::F32 => 2,
        _ => usize::from(is_packed_bf16(node)),
    }
}

/// Returns the values that need f32, such as the residual stream and the logits. All others feed only an attention or a
/// bf16 matmul.
fn find_f32_values(graph: &Graph) -> HashSet<Value> {
    let mut f32_values: HashSet<_> = graph.outputs().iter().map(|(_, value)| *value).collect();
    for node in graph.nodes().iter().rev() {
        let forwards_bf16 = is_one_of!(node, Slice, Activation) && !f32_values.contains(&node.value());
        if !(forwards_bf16 || is_packed_bf16(node) || is_one_of!(node, Attention, CacheWrite)) {
            f32_values.extend(node.inputs());
        }
    }
    f32_values
}

/// Rounds each operand of a bf16 matmul directly after its producer, so that the producer's kernel can do the rounding.
pub fn insert_rounding(graph: &Graph) -> Result<Graph> {
    let bf16_operands: HashSet<_> =
        graph.nodes().iter().flat_map(|node| &node.inputs()[..count_bf16_inputs(node)]).collect();
    let (f32_values, mut rounded) = (find_f32_values(graph), HashMap::new());
    rewrite(graph, |rewriter, node| {
        let bias = node.inputs().get(2).map(|&bias| graph.as_constant(bias));
        let stores_bf16 = is_packed_bf16(node) && !f32_values.contains(&node.value()) && !matches!(bias, Some(None));
        let mut results = match node.application() {
            Some(application) => {
                // A bias gradient sums the bf16 value that the matmuls read, so that the value is not stored twice.
                let count = if node.op::<SumTo>().is_some() { 1 } else { count_bf16_inputs(node) };
                let mut inputs: Vec<Value> = rewriter.import_all(node.inputs())?;
                for (new, old) in inputs.iter_mut().zip(node.inputs()).take(count) {
                    *new = rounded.get(old).copied().unwrap_or(*new);
                }
                if let Some(bias) = bias.flatten().filter(|_| stores_bf16) {
                    inputs[2] = rewriter.new.constant(&bias.name, bias.tensor.cast(DType::Bf16));
                }
                rewriter.reapply(application, inputs)?
            }
            None => vec![rewriter.import(node.value())?],
        };
        for (old, new) in node.values().zip(&mut results) {
            if stores_bf16 || has_bf16_result(node) {
                *new = rewriter.new.apply(RoundToBf16, &[*new])?;
                rounded.insert(old, *new);
            } else if bf16_operands.contains(&old) {
                rounded.insert(old, rewriter.new.apply(RoundToBf16, &[*new])?);
            }
        }
        Ok(Some(results))
    })
}
