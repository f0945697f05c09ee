//! A stack of LSTM layers as one op, and two ways to build it.

mod builder;
mod layers;
mod tagged;

use serde::{Deserialize, Serialize};

pub use self::builder::{LstmBuilder, LstmOutputs};
pub use self::tagged::{InvalidParameter, LstmTag, TaggedError, TaggedLstmBuilder, TaggedTensor};
use crate::{DType, Dim, Graph, Inferred, LayoutRule, Op, Operands, Result, Type, TypeError, Value, require};

/// The maximum layer count of one op. Each layer decomposes into tens of nodes.
const MAX_LAYERS: usize = 1 << 10;

/// `L` layers of LSTM in `D` directions, over `T` steps of a batch of `B`. The gates come in the order input, output,
/// forget, candidate. `R` is the projection's size `P`, or without one the hidden size `H`.
///
/// | Input | Type | |
/// |---|---|---|
/// | x | `f32[T, B, I]` | |
/// | input weights | `f32[L·D, 4H, I]` | or a vector: `[4H, I]` for layer 0, then `[4H, D·R]` per later layer |
/// | recurrent weights | `f32[L·D, 4H, R]` | |
/// | bias | `f32[L·D, 8H]` | the input side, then the recurrent side |
/// | initial hidden state | `f32[L·D, B, R]` | |
/// | initial cell state | `f32[L·D, B, H]` | |
/// | projection | `f32[L·D, P, H]` | only if `P > 0` |
/// | key | `i64[1]` | only in training, as for [`Dropout`](super::Dropout) |
///
/// The results are the top layer's outputs `[T, B, D·R]`, the final hidden states and the final cell states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lstm {
    /// Whether each layer also runs from the last step to the first.
    pub bidirectional: bool,
    /// Whether the values of the bias are used.
    pub has_bias: bool,
    /// `I`, or 0 to take it from the inputs.
    pub input_size: usize,
    /// `H`, or 0 to take it from the inputs.
    pub hidden_size: usize,
    /// `L`, or 0 to take it from the inputs.
    pub num_layers: usize,
    /// `D`, or 0 to take it from `bidirectional`.
    pub num_directions: usize,
    /// In training, the probability of zeroing an input of any layer but the first.
    pub dropout: f32,
    /// The fraction of the cell state that a step leaves unchanged. In training it is a probability per element.
    pub zoneout_cell: f32,
    /// The same for the hidden state that the next step reads. The layer's output is not affected.
    pub zoneout_hidden: f32,
    /// `P`, below `H`, or 0 for no projection.
    pub proj_size: usize,
    /// In training, the first of the `6·L` random streams of its masks.
    pub training: Option<u32>,
}

/// The sizes of an LSTM, validated against both its attributes and its inputs.
#[derive(Clone, Copy)]
struct LstmSizes {
    input: usize,
    hidden: usize,
    /// `R`.
    output: usize,
    layer_count: usize,
    direction_count: usize,
}

impl LstmSizes {
    /// Returns the input width of `layer`.
    fn get_input_width(&self, layer: usize) -> usize {
        if layer == 0 { self.input } else { self.direction_count * self.output }
    }

    /// The number of input weights of the layers below `layer`.
    fn count_input_weights_below(&self, layer: usize) -> Option<usize> {
        let widths = (0..layer).try_fold(0_usize, |sum, below| sum.checked_add(self.get_input_width(below)))?;
        widths.checked_mul(4 * self.hidden * self.direction_count)
    }
}

impl Lstm {
    fn infer_sizes(&self, types: &[&Type]) -> Result<LstmSizes, TypeError> {
        let input_count = 6 + usize::from(self.proj_size > 0) + usize::from(self.training.is_some());
        require!(types.len() == input_count, "expected {input_count} inputs with proj_size {}", self.proj_size);
        let (&[_, _, Dim::Fixed(input @ 1..)], true) = (&types[0].dims[..], types[0].is_dense()) else {
            return Err("x must be [steps, batch, input size], and not ragged".into());
        };
        let [Dim::Fixed(slot_count @ 1..), _, Dim::Fixed(hidden @ 1..)] = types[5].dims[..] else {
            return Err("the initial cell state must be [layers · directions, batch, hidden size]".into());
        };
        let direction_count = 1 + usize::from(self.bidirectional);
        let layer_count = slot_count / direction_count;
        require!(slot_count.is_multiple_of(direction_count), "{slot_count} states do not divide into two directions");
        require!(layer_count <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        require!(hidden.checked_mul(8).is_some(), "the hidden size overflows");
        for (name, declared, found) in [
            ("input_size", self.input_size, input),
            ("hidden_size", self.hidden_size, hidden),
            ("num_directions", self.num_directions, direction_count),
            ("num_layers", self.num_layers, layer_count),
        ] {
            require!(declared == 0 || declared == found, "{name} is {declared}, but should be {found}");
        }
        require!(self.proj_size < hidden, "proj_size must be below the hidden size, {hidden}");
        Ok(LstmSizes {
            input,
            hidden,
            output: if self.proj_size > 0 { self.proj_size } else { hidden },
            layer_count,
            direction_count,
        })
    }
}

impl Op for Lstm {
    const NAME: &str = "lstm";

    fn infer(&self, Operands { types, .. }: Operands<'_>) -> Inferred {
        let rates = [self.dropout, self.zoneout_cell, self.zoneout_hidden];
        for (name, rate) in ["dropout", "zoneout_cell", "zoneout_hidden"].into_iter().zip(rates) {
            require!((0.0..=1.0).contains(&rate), "{name} is {rate}, not from 0 to 1");
        }
        let sizes @ LstmSizes { input, hidden, output, layer_count, direction_count } = self.infer_sizes(types)?;
        let (x, slot_count) = (types[0], layer_count * direction_count);
        let make_f32_type = |sizes: &[usize]| Type::new(DType::F32, sizes.iter().copied());
        let state = |width| make_f32_type(&[slot_count, 0, width]).with_dim(1, x.dims[1].clone());
        let input_weights = if types[1].rank() != 1 && sizes.get_input_width(layer_count - 1) == input {
            make_f32_type(&[slot_count, 4 * hidden, input])
        } else {
            make_f32_type(&[sizes.count_input_weights_below(layer_count).ok_or("the number of weights overflows")?])
        };
        let expected = [
            ("x", Type { dtype: DType::F32, ..x.clone() }),
            ("the input weights", input_weights),
            ("the recurrent weights", make_f32_type(&[slot_count, 4 * hidden, output])),
            ("the bias", make_f32_type(&[slot_count, 8 * hidden])),
            ("the initial hidden state", state(output)),
            ("the initial cell state", state(hidden)),
        ];
        let projection = (self.proj_size > 0).then(|| ("the projection", make_f32_type(&[slot_count, output, hidden])));
        let key = self.training.map(|_| ("the key", Type::new(DType::I64, [1])));
        for ((name, expected), &found) in expected.into_iter().chain(projection).chain(key).zip(types) {
            require!(*found == expected, "{name} must be {expected}");
        }
        Ok(vec![x.with_dim(2, direction_count * output), state(output), state(hidden)])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Inherit(vec![Some(0), Some(4), Some(5)])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let sizes = self.infer_sizes(&graph.types(inputs)).map_err(Self::make_error)?;
        layers::LstmDecomposition { op: self, sizes, inputs }.build(graph)
    }
}
