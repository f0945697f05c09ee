//! Fuses norms and gated activations that exporters decompose into elementwise arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tolka_graph::ops::{Activation, Binary, Norm, Reduce, Reduction, Softmax, Unary};
use tolka_graph::{DType, Tensor, Type, Value};

use super::{Builder, ImportResult};

/// The maximum number of nested multiplications that are factorized.
const MAX_FACTORIZATION_DEPTH: usize = 4;

/// Whether the constant `actual` approximates `expected`. Exporters round constants to as few as six digits.
fn is_near(actual: f64, expected: f64) -> bool {
    (actual - expected).abs() <= 2e-6 * expected.abs()
}

impl Builder<'_> {
    /// Returns a fused op that is equivalent to `x`, if `x` is the last op of a known pattern.
    pub(super) fn fuse_layer(&mut self, x: Value) -> ImportResult<Option<Value>> {
        if let Some((logits, axis)) = self.match_log_softmax(x) {
            let last = self.rank(logits) - 1;
            let rows = self.swap_axes(logits, axis, last)?;
            let rows = self.apply(Softmax { log: true }, &[rows])?;
            return self.swap_axes(rows, axis, last).map(Some);
        }
        if self.dtype(x) != DType::F32 {
            return Ok(None);
        }
        let layer = if let Some((activation, input)) = self.match_gated_activation(x) {
            self.apply_activation(activation, input)?
        } else if let Some((norm, input, width)) = self.match_norm(x) {
            let ones = self.add_constant(Tensor::from_fn([width], |_| 1.0_f32));
            self.apply(norm, &[input, ones])?
        } else if let Some((norm, inputs)) = self.match_norm_affine(x) {
            self.apply(norm, &inputs)?
        } else {
            return Ok(None);
        };
        // A constant of a higher rank may have added dimensions.
        Ok(Some(layer).filter(|&layer| self.ty(layer) == self.ty(x)))
    }

    /// Returns the operands of `x`, if it is the result of `op`.
    pub(super) fn match_binary(&self, op: Binary, x: Value) -> Option<[Value; 2]> {
        let node = self.graph.producer(x);
        node.inputs().try_into().ok().filter(|_| node.op() == Some(&op))
    }

    /// Returns the operands of `x` in both orders, if it is the result of `op`.
    pub(super) fn match_commutative(&self, op: Binary, x: Value) -> impl Iterator<Item = [Value; 2]> + use<> {
        self.match_binary(op, x).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    fn match_unary<T: tolka_graph::Op + PartialEq>(&self, op: T, x: Value) -> Option<Value> {
        self.graph.match_producer::<T>(x).filter(|(actual, _)| **actual == op).map(|(_, inputs)| inputs[0])
    }

    /// Matches `x` as `op` of a value and a scalar constant in either order, and returns both.
    fn match_scalar_operand(&self, op: Binary, x: Value) -> Option<(Value, f64)> {
        self.match_commutative(op, x).find_map(|[value, scalar]| Some((value, self.get_scalar(scalar)?)))
    }

    /// Matches `x` as a value multiplied or divided by a scalar constant. Returns the value and the multiplier.
    pub(super) fn match_scaled(&self, x: Value) -> Option<(Value, f64)> {
        let quotient = || {
            self.match_binary(Binary::Div, x)
                .and_then(|[value, divisor]| Some((value, self.get_scalar(divisor)?.recip())))
        };
        self.match_scalar_operand(Binary::Mul, x).or_else(quotient).filter(|&(value, _)| self.ty(value) == self.ty(x))
    }

    /// Appends the non-scalar factors of `x` to `factors` without splitting `atomic_factor`. Returns the product of the
    /// scalar factors.
    fn factorize(&self, x: Value, atomic_factor: Option<Value>, depth: usize, factors: &mut Vec<Value>) -> f64 {
        match (self.match_scaled(x), self.match_binary(Binary::Mul, x), depth > 0 && Some(x) != atomic_factor) {
            (Some((value, multiplier)), _, true) => {
                multiplier * self.factorize(value, atomic_factor, depth - 1, factors)
            }
            (_, Some(pair), true) => {
                pair.map(|value| self.factorize(value, atomic_factor, depth - 1, factors)).iter().product()
            }
            _ => {
                factors.push(x);
                1.0
            }
        }
    }

    /// Whether `x` is `scalar` times the product of `expected`, whose first element may itself be a product.
    fn is_product(&self, x: Value, scalar: f64, expected: &[Value]) -> bool {
        let (mut factors, mut sorted) = (Vec::new(), expected.to_vec());
        let actual = self.factorize(x, Some(expected[0]), MAX_FACTORIZATION_DEPTH, &mut factors);
        factors.sort();
        sorted.sort();
        is_near(actual, scalar) && factors == sorted
    }

    /// Matches GELU and Swish, which multiply their input by a function of it.
    fn match_gated_activation(&self, x: Value) -> Option<(Activation, Value)> {
        let mut factors = Vec::new();
        self.factorize(x, None, MAX_FACTORIZATION_DEPTH, &mut factors);
        factors.into_iter().find_map(|gate| {
            let (activation, input, scalar) = self.match_gate(gate)?;
            self.is_product(x, scalar, &[input, gate]).then_some((activation, input))
        })
    }

    /// Matches the `gate` of an activation of the form `scalar * input * gate`. Returns the activation, the input and
    /// the scalar.
    fn match_gate(&self, gate: Value) -> Option<(Activation, Value, f64)> {
        let match_unscaled = |x: Value, multiplier: f64| {
            self.match_scaled(x).filter(|&(_, actual)| is_near(actual, multiplier)).map(|(x, _)| x)
        };
        if let Some(x) = self.match_unary(Activation::Sigmoid, gate) {
            return Some(
                match_unscaled(x, 1.702).map_or((Activation::Swish, x, 1.0), |x| (Activation::GeluSigmoid, x, 1.0)),
            );
        }
        let (inner, _) = self.match_scalar_operand(Binary::Add, gate).filter(|&(_, scalar)| scalar == 1.0)?;
        if let Some(x) = self.match_unary(Unary::Erf, inner) {
            return Some((Activation::Gelu, match_unscaled(x, FRAC_1_SQRT_2)?, 0.5));
        }
        let cubic = match_unscaled(self.match_unary(Activation::Tanh, inner)?, FRAC_2_PI.sqrt())?;
        let [x, _] =
            self.match_commutative(Binary::Add, cubic).find(|&[x, cube]| self.is_product(cube, 0.044715, &[x; 3]))?;
        Some((Activation::GeluTanh, x, 0.5))
    }

    /// Matches `logits - log(sum(exp(logits)))`, and returns the logits and the axis.
    fn match_log_softmax(&self, x: Value) -> Option<(Value, usize)> {
        let [logits, log] = self.match_binary(Binary::Sub, x)?;
        let sum = self.match_unary(Unary::Log, log)?;
        let (Reduce { reduction: Reduction::Sum, .. }, &[exponentials]) = self.graph.match_producer(sum)? else {
            return None;
        };
        let dims = &self.ty(sum).dims;
        let input_dims =
            &self.ty(self.match_unary(Unary::Exp, exponentials).filter(|&exponents| exponents == logits)?).dims;
        let mut reduced_axes = (0..input_dims.len()).filter(|&axis| input_dims[axis] != dims[axis]);
        Some((logits, reduced_axes.next()?))
            .filter(|&(_, axis)| dims[axis].fixed() == Some(1) && reduced_axes.next().is_none())
    }

    /// Matches `x` as a mean over the last axis, and returns its input.
    fn match_mean(&self, x: Value) -> Option<Value> {
        let (sum, multiplier) = self.match_scaled(x)?;
        let (&Reduce { reduction: Reduction::Sum, .. }, &[rows]) = self.graph.match_producer(sum)? else {
            return None;
        };
        let (ty, width) = (self.ty(rows), self.ty(rows).width()?);
        (*self.ty(sum) == ty.with_dim(ty.rank() - 1, 1) && is_near(multiplier * width as f64, 1.0)).then_some(rows)
    }

    /// Matches rows that are divided by their root mean square. Returns the norm, its input and the row width.
    fn match_norm(&self, x: Value) -> Option<(Norm, Value, usize)> {
        let by_reciprocal = |[rows, factor]: [Value; 2]| {
            let [one, root] = self.match_binary(Binary::Div, factor)?;
            (self.get_scalar(one)? == 1.0).then_some([rows, root])
        };
        let product = || self.match_commutative(Binary::Mul, x).find_map(by_reciprocal);
        let [rows, root] = self.match_binary(Binary::Div, x).or_else(product)?;
        let (variance, epsilon) = self.match_scalar_operand(Binary::Add, self.match_unary(Unary::Sqrt, root)?)?;
        let [a, b] = self.match_binary(Binary::Mul, self.match_mean(variance)?)?;
        let match_centered =
            |x| self.match_binary(Binary::Sub, x).filter(|&[x, mean]| self.match_mean(mean) == Some(x)).map(|[x, _]| x);
        // Some exporters emit the subtraction of the mean twice.
        let is_same = a == b && (a == rows || match_centered(a).is_some() && match_centered(a) == match_centered(rows));
        let norm = Norm { center: match_centered(rows).is_some(), epsilon: epsilon as f32 };
        is_same.then_some((norm, match_centered(rows).unwrap_or(rows), self.ty(rows).width()?))
    }

    /// Matches `x` as a scale or a bias applied to a norm. Returns the norm with inputs that include that vector.
    fn match_norm_affine(&self, x: Value) -> Option<(Norm, Vec<Value>)> {
        [Binary::Mul, Binary::Add].into_iter().find_map(|op| {
            self.match_commutative(op, x).find_map(|[normed, vector]| {
                let (norm, &[input, scale]) = self.graph.match_producer::<Norm>(normed)? else { return None };
                let has_unit_scale =
                    || self.get_constant(scale).is_some_and(|scale| scale.as_slice::<f32>().iter().all(|&x| x == 1.0));
                let inputs = if op == Binary::Add { vec![input, scale, vector] } else { vec![input, vector] };
                let has_row_shape = *self.ty(vector) == Type::new(DType::F32, [self.ty(input).width()?]);
                (has_row_shape && (op == Binary::Add || has_unit_scale())).then(|| (norm.clone(), inputs))
            })
        })
    }
}
