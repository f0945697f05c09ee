use serde::{Deserialize, Serialize};

use super::{Precision, Transpose};
use crate::{Backward, Call, DType, Graph, Inferred, Op, Operands, Result, Tensor, Type, Value, require};

/// The three matmuls of a linear layer in training. `…` stands for rows, which may span several dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatMulForm {
    /// `[…, k] × [k, n] → […, n]`.
    Plain,
    /// `[…, k] × [n, k] → […, n]`.
    Transposed,
    /// `[…, m] × […, n] → [m, n]`, the sum of the rows' outer products.
    Outer,
}

/// A matmul of two non-constant f32 operands, with an optional bias and addend. Only passes and gradient rules create
/// it.
///
/// Inputs: the two operands, then the bias if `bias` is set, then the addend if `add` is set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct FusedMatMul {
    pub form: MatMulForm,
    /// Whether a vector is added to each row of the result.
    pub bias: bool,
    /// Whether a value of the result's type is added.
    pub add: bool,
    pub precision: Precision,
}

impl FusedMatMul {
    /// Creates an f32 matmul with no bias or addend.
    pub fn new(form: MatMulForm) -> Self {
        Self { form, bias: false, add: false, precision: Precision::F32 }
    }

    /// The number of its inputs.
    pub fn input_count(&self) -> usize {
        2 + usize::from(self.bias) + usize::from(self.add)
    }

    /// Returns the op and operands that are equivalent to the [`MatMul`](super::MatMul) of `a` and `b`, if there are
    /// any.
    pub(crate) fn from_matmul(graph: &Graph, a: Value, b: Value) -> Option<(Self, [Value; 2])> {
        let (a_type, b_type) = (graph.ty(a), graph.ty(b));
        (b_type.dtype == DType::F32 && b_type.rank() == 2 && a_type.dims.last() == b_type.dims.first()).then(|| {
            match graph.match_producer::<Transpose>(b) {
                Some((transpose, &[original])) if transpose.order == [1, 0] => {
                    (Self::new(MatMulForm::Transposed), [a, original])
                }
                _ => (Self::new(MatMulForm::Plain), [a, b]),
            }
        })
    }
}

impl Op for FusedMatMul {
    const NAME: &str = "fused_matmul";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        require!(operands.types.len() == self.input_count(), "expected {} inputs", self.input_count());
        require!(operands.types.iter().all(|ty| ty.dtype == DType::F32), "expected f32 inputs");
        let ([rows @ .., width], [b_rows @ .., b_width]) = (&operands.types[0].dims[..], &operands.types[1].dims[..])
        else {
            return Err("expected matrices".into());
        };
        let (rows, width) = match (self.form, b_rows) {
            (MatMulForm::Plain, [inner]) if inner == width => (rows, b_width),
            (MatMulForm::Transposed, [outputs]) if b_width == width => (rows, outputs),
            (MatMulForm::Outer, _) if b_rows == rows => (std::slice::from_ref(width), b_width),
            _ => return Err("the inner dimensions differ".into()),
        };
        let result = Type::new(DType::F32, rows.iter().chain([width]).cloned());
        require!(!self.bias || operands.types[2].dims == [width.clone()], "the bias must be f32[{width}]");
        require!(!self.add || *operands.types[self.input_count() - 1] == result, "the addend must be {result}");
        Ok(vec![result])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let shape = call.result_shape()?;
        let [a, b] = [0, 1].map(|input| call.inputs[input].as_slice::<f32>());
        let (width, n) = (call.inputs[0].shape().last().copied().unwrap_or_default(), shape[shape.len() - 1]);
        let (inner, a_strides, b_strides) = match self.form {
            MatMulForm::Plain => (width, [width, 1], [1, n]),
            MatMulForm::Transposed => (width, [width, 1], [width, 1]),
            MatMulForm::Outer => (a.len() / width.max(1), [1, width], [1, n]),
        };
        Ok(vec![Tensor::from_fn(shape, |index| {
            let (a, b) = (
                |k: usize| a[index / n * a_strides[0] + k * a_strides[1]],
                |k: usize| b[index % n * b_strides[0] + k * b_strides[1]],
            );
            let added = call.inputs[2..].iter().map(|term| f64::from(term.as_slice::<f32>()[index % term.len()]));
            (0..inner).map(|k| f64::from(a(k)) * f64::from(b(k))).chain(added).sum::<f64>() as f32
        })])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (a, b, dy) = (backward.inputs[0], backward.inputs[1], backward.gradient()?);
        (2..backward.inputs.len()).try_for_each(|input| backward.accumulate(input, dy))?;
        let [a_gradient, b_gradient] = match self.form {
            MatMulForm::Plain => [(MatMulForm::Transposed, [dy, b]), (MatMulForm::Outer, [a, dy])],
            MatMulForm::Transposed => [(MatMulForm::Plain, [dy, b]), (MatMulForm::Outer, [dy, a])],
            MatMulForm::Outer => [(MatMulForm::Transposed, [b, dy]), (MatMulForm::Plain, [a, dy])],
        };
        // The weight gradient comes first, so that its all-reduce can start early.
        for (input, (form, operands)) in [(1, b_gradient), (0, a_gradient)] {
            let term = backward.graph.apply(Self::new(form), &operands)?;
            backward.accumulate(input, term)?;
        }
        Ok(())
    }
}
