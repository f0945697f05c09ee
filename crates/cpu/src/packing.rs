//! The CPU's packed weight formats: the layout policy that requires them, and the op that produces them.

use serde::{Deserialize, Serialize};
use tolka_graph::layout::Policy;
use tolka_graph::ops::{Linear, LinearSampleTokens, LinearTopK, Precision};
use tolka_graph::{
    Call, DType, Graph, Inferred, Layout, LayoutRule, Node, Op, OpRef, Operands, Result, Tensor, Type, require,
};
use tolka_kernels::{self as kernels, ConvAlgorithm, ConvFilters, Cpu, Matrix, WeightFormat};

use super::windows::FusedConvolution;

/// Requires the weights of each linear layer in the format that this instruction set's kernels read.
pub struct CpuPolicy(pub Cpu);

impl Policy for CpuPolicy {
    fn rule(&self, graph: &Graph, node: &Node) -> LayoutRule {
        let fused =
            node.op::<LinearTopK>().map(|op| op.precision).or(node.op::<LinearSampleTokens>().map(|op| op.precision));
        let packing = (node.op().map(|linear| Packing::from_linear(linear, &node.types[0])))
            .or(node.op().map(Packing::from_convolution))
            .or(fused.map(|precision| Packing { precision, kernel_kind: KernelKind::OutputLayer }));
        let Some(packing) = packing else { return tolka_graph::layout::Canonical.rule(graph, node) };
        let mut inputs = vec![None; node.inputs().len()];
        inputs[1] = Some(self.build_pack_op(packing).build_layout());
        LayoutRule::Fixed { inputs, results: vec![None; node.types.len()] }
    }

    fn conversion(&self, _actual: &Layout, required: &Layout) -> Option<OpRef> {
        let precisions = [Precision::Int8, Precision::Bf16, Precision::F32].into_iter();
        let packings =
            precisions.flat_map(|precision| KernelKind::ALL.map(|kernel_kind| Packing { precision, kernel_kind }));
        Some(std::sync::Arc::new(
            packings.map(|packing| self.build_pack_op(packing)).find(|pack| pack.build_layout() == *required)?,
        ))
    }
}

impl CpuPolicy {
    fn build_pack_op(&self, packing: Packing) -> Pack {
        Pack { instruction_set: self.0.name().into(), packing }
    }
}

/// Converts `precision` to the kernels' weight format.
pub fn to_format(precision: Precision) -> WeightFormat {
    match precision {
        Precision::Int8 => WeightFormat::Int8,
        Precision::Bf16 => WeightFormat::Bf16,
        Precision::F32 => WeightFormat::F32,
    }
}

/// The kernel for which weights are packed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum KernelKind {
    Linear,
    /// A linear layer that may also round its activations to 16 bits.
    Linear16,
    /// An output layer that is fused with token selection.
    OutputLayer,
    Convolution,
    Winograd,
}

impl KernelKind {
    const ALL: [Self; 5] = [Self::Linear, Self::Linear16, Self::OutputLayer, Self::Convolution, Self::Winograd];

    fn suffix(self) -> &'static str {
        match self {
            Self::Linear => "",
            Self::Linear16 => "-halves",
            Self::OutputLayer => "-vocabulary",
            Self::Convolution => "-convolution",
            Self::Winograd => "-winograd",
        }
    }
}

/// A form of packed weights.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Packing {
    precision: Precision,
    kernel_kind: KernelKind,
}

impl Packing {
    /// For dense tensors, bf16 selects the fastest 16-bit arithmetic, which may be int16. Ragged text models keep true
    /// bfloat16: their layers fall back to it when activation outliers cause a high int8 error, and outliers affect
    /// int16 too.
    pub fn from_linear(op: &Linear, result: &Type) -> Self {
        let is_16_bit = op.precision == Precision::Bf16 && result.is_dense();
        Self { precision: op.precision, kernel_kind: if is_16_bit { KernelKind::Linear16 } else { KernelKind::Linear } }
    }

    pub fn from_convolution(op: &FusedConvolution) -> Self {
        match op.winograd {
            true => Self { precision: Precision::F32, kernel_kind: KernelKind::Winograd },
            false => Self { precision: op.precision, kernel_kind: KernelKind::Convolution },
        }
    }

    pub fn get_format(self) -> WeightFormat {
        match (self.precision, self.kernel_kind) {
            (Precision::Bf16, KernelKind::Linear16 | KernelKind::Convolution) => WeightFormat::Int16,
            (precision, _) => to_format(precision),
        }
    }

    /// Describes weights of `shape` as convolution filters. Returns `None` if this is not a convolution packing.
    pub fn get_filters(self, cpu: Cpu, shape: &[usize]) -> Option<ConvFilters> {
        let algorithm = match self.kernel_kind {
            KernelKind::Convolution => ConvAlgorithm::Im2col(self.get_format()),
            KernelKind::Winograd => ConvAlgorithm::Winograd,
            _ => return None,
        };
        Some(ConvFilters { cpu, algorithm, output_count: shape[0], input_count: shape[1] })
    }
}

/// Reorders, and optionally quantizes, weights `[outputs, inputs]` for one instruction set.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pack {
    instruction_set: String,
    packing: Packing,
}

impl Pack {
    fn build_layout(&self) -> Layout {
        let (Packing { precision, kernel_kind }, instruction_set) =
            (self.packing, self.find_cpu().map_or("unknown", Cpu::name));
        format!("N[cpu:{precision}-{instruction_set}{}]K", kernel_kind.suffix())
            .parse()
            .expect("the names contain no brackets")
    }

    fn find_cpu(&self) -> Option<Cpu> {
        Cpu::list_available().into_iter().find(|cpu| cpu.name() == self.instruction_set)
    }
}

impl Op for Pack {
    const NAME: &str = "cpu.pack";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [weights] = operands.exactly()?;
        require!(weights.dtype.is_float() && weights.rank() == 2, "the input must be a float matrix");
        let has_taps = weights.width().is_some_and(|inputs| inputs > 0 && inputs.is_multiple_of(3 * 3));
        require!(
            has_taps || self.packing.kernel_kind != KernelKind::Winograd,
            "Winograd convolution requires 3x3 filters"
        );
        Ok(vec![Type { dtype: DType::Opaque, dims: weights.dims.clone() }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let cpu =
            self.find_cpu().ok_or_else(|| Self::make_error(format!("this CPU lacks {}", self.instruction_set)))?;
        let (weights, format) = (call.inputs[0].cast(DType::F32), self.packing.get_format());
        let (outputs, inputs) = (weights.shape()[0], weights.shape()[1]);
        let matrix = Matrix::new(weights.as_slice(), outputs, inputs);
        if let Some(filters) = self.packing.get_filters(cpu, weights.shape()) {
            let mut packed = Tensor::opaque([outputs, inputs], filters.packed_len());
            filters.pack(matrix, packed.bytes_mut());
            return Ok(vec![packed]);
        }
        let is_output_layer = self.packing.kernel_kind == KernelKind::OutputLayer;
        let len = if is_output_layer { kernels::get_packed_output_layer_len } else { kernels::get_packed_len };
        let pack = if is_output_layer { kernels::pack_output_layer } else { kernels::pack_linear_weights };
        let mut packed = Tensor::opaque([outputs, inputs], len(cpu, format, outputs, inputs));
        pack(cpu, format, matrix, packed.bytes_mut());
        Ok(vec![packed])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Fixed { inputs: vec![None], results: vec![Some(self.build_layout())] }
    }
}
