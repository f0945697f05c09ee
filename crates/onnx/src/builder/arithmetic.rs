//! Elementwise arithmetic, reductions and matmuls.

use tolka_graph::ops::{Activation, Binary, Cast, MatMul, Reduce, Reduction, Truncate, Unary, Where};
use tolka_graph::{DType, Size, Value, require};

use super::{Builder, ImportResult};

/// A value, or a scalar that takes the dtype of the other operand.
#[derive(Clone, Copy)]
pub enum Operand {
    Value(Value),
    Scalar(f64),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(scalar: f64) -> Self {
        Self::Scalar(scalar)
    }
}

macro_rules! define_binary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> ImportResult<Value> {
            self.apply_binary(Binary::$op, a, b)
        }
    )*};
}

impl Builder<'_> {
    define_binary_methods!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, less Less, equal Equal);

    pub fn apply_binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> ImportResult<Value> {
        let [a, b] = self.materialize_operands([a.into(), b.into()]);
        let is_identity = matches!(op, Binary::Mul | Binary::Div) && self.get_scalar(b) == Some(1.0);
        if is_identity && self.rank(b) <= self.rank(a) && self.dtype(a) == self.dtype(b) {
            return Ok(a);
        }
        let result = self.apply(op, &[a, b])?;
        Ok(self.fuse_layer(result)?.unwrap_or(result))
    }

    fn materialize_operands(&mut self, operands: [Operand; 2]) -> [Value; 2] {
        let dtype = match operands {
            [Operand::Value(value), _] | [_, Operand::Value(value)] => self.dtype(value),
            _ => DType::F32,
        };
        operands.map(|operand| match operand {
            Operand::Value(value) => value,
            Operand::Scalar(scalar) => self.add_scalar(scalar, dtype),
        })
    }

    /// Selects `a` where `condition` is true, and `b` elsewhere. If both are scalars, the result is f32.
    pub fn select(&mut self, condition: Value, a: impl Into<Operand>, b: impl Into<Operand>) -> ImportResult<Value> {
        let [a, b] = self.materialize_operands([a.into(), b.into()]);
        self.apply(Where, &[condition, a, b])
    }

    pub fn apply_unary(&mut self, op: Unary, x: Value) -> ImportResult<Value> {
        self.apply(op, &[x])
    }

    pub fn apply_activation(&mut self, activation: Activation, x: Value) -> ImportResult<Value> {
        self.apply(activation, &[x])
    }

    /// Casts `x` with ONNX's semantics: integer overflow wraps.
    pub fn cast(&mut self, x: Value, to: DType) -> ImportResult<Value> {
        let from = self.dtype(x);
        let has_dynamic_size = |sizes: &Vec<Size>| sizes.iter().any(|size| size.fixed().is_none());
        if from == to {
            Ok(x)
        } else if let (DType::I32, Some(shape)) = (to, self.ty(x).fixed_shape())
            && let Some(sizes) = self.get_symbolic_elements(x).filter(has_dynamic_size)
        {
            self.add_size_tensor(&shape, sizes, to)
        } else if from.is_integer() && to.is_integer() && to.size() <= from.size() {
            self.apply(Truncate { to }, &[x])
        } else if let Some(matmul_output) = self.convert_integer_matmul(x, to)? {
            Ok(matmul_output)
        } else {
            self.apply(Cast { to }, &[x])
        }
    }

    /// Reduces `x` along the axes where `axis_mask` is 1. Those axes are kept with size 1.
    pub fn reduce(&mut self, reduction: Reduction, x: Value, axis_mask: &[Size]) -> ImportResult<Value> {
        let sizes = Vec::from_iter(
            self.shape(x).iter().zip(axis_mask).map(|(size, is_selected)| is_selected.select_if_positive(1, size)),
        );
        let dims = self.create_dims(&sizes)?;
        self.apply(Reduce::from_result_dims(reduction, dims), &[x])
    }

    /// Like [`reduce`](Self::reduce), but computes the mean.
    pub fn reduce_mean(&mut self, x: Value, axis_mask: &[Size]) -> ImportResult<Value> {
        let sizes = Vec::from_iter(
            self.shape(x).iter().zip(axis_mask).map(|(size, is_selected)| is_selected.select_if_positive(size, 1)),
        );
        let (sum, count) =
            (self.reduce(Reduction::Sum, x, axis_mask)?, self.add_size_scalar(Size::product(&sizes), self.dtype(x))?);
        self.div(sum, count)
    }

    /// Matrix multiplication with broadcasting of the batch dimensions.
    pub fn matmul(&mut self, a: Value, b: Value) -> ImportResult<Value> {
        require!(self.rank(a).min(self.rank(b)) >= 2, "matmul operands must have rank 2 or more");
        if let Some(attention) = self.fuse_attention(a, b)? {
            return Ok(attention);
        }
        let has_weights = self.rank(b) == 2 && self.is_constant(b) && !self.shape(b).contains(&0.into());
        if !has_weights || self.is_constant(a) || self.dtype(b) != DType::F32 {
            return self.apply(MatMul, &[a, b]);
        }
        // With a proven inner dimension, the matmul is fused into a linear layer.
        let mut expected_shape = self.shape(a);
        *expected_shape.last_mut().expect("the rank is at least 2") = self.shape(b).swap_remove(0);
        let a = self.assert_shape(a, &expected_shape)?;
        self.apply(MatMul, &[a, b])
    }

    /// Replaces the cast to f32 of an i32 matmul of 8-bit operands, as found in quantized models, with an f32 matmul,
    /// for which the weight kernels apply.
    fn convert_integer_matmul(&mut self, x: Value, to: DType) -> ImportResult<Option<Value>> {
        let (Some((MatMul, &[a, b])), DType::I32, DType::F32) = (self.graph.match_producer(x), self.dtype(x), to)
        else {
            return Ok(None);
        };
        let (Some(a), Some(b)) = (self.convert_8bit_operand(a)?, self.convert_8bit_operand(b)?) else {
            return Ok(None);
        };
        self.matmul(a, b).map(Some)
    }

    /// Returns the f32 equivalent of the i32 value `x`, if `x` is an 8-bit value or the difference of two.
    fn convert_8bit_operand(&mut self, x: Value) -> ImportResult<Option<Value>> {
        if let Some((Binary::Sub, &[a, b])) = self.graph.match_producer(x) {
            let Some((a, b)) = self.find_8bit_source(a).zip(self.find_8bit_source(b)) else { return Ok(None) };
            let (a, b) = (self.cast(a, DType::F32)?, self.cast(b, DType::F32)?);
            return self.sub(a, b).map(Some);
        }
        self.find_8bit_source(x).map(|source| self.cast(source, DType::F32)).transpose()
    }

    /// Returns the 8-bit value that was cast to `x`, or `x` itself if it is a constant with magnitudes below 256.
    fn find_8bit_source(&self, x: Value) -> Option<Value> {
        match (self.graph.match_producer::<Cast>(x), self.get_constant(x)) {
            (Some((_, &[source])), _) => (self.dtype(source).size() == 1).then_some(source),
            (_, tensor) => tensor?.as_slice::<i32>().iter().all(|value| value.unsigned_abs() < 256).then_some(x),
        }
    }
}
