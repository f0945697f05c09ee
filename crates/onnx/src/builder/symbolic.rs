//! Represents small integer tensors as symbolic size expressions, so that shape arithmetic needs no run-time ops.

use tolka_graph::ops::{
    Assert, Binary, BindSizes, Broadcast, Cast, Concat, EvaluateSizes, Gather, Reduce, Reduction, Reshape, Slice,
    Transpose, Unary, Where,
};
use tolka_graph::{Application, DType, Dim, Node, Size, Source, Tensor, Value, require};

use super::{Builder, ImportResult, MAX_FOLDED_ELEMENTS};

/// The maximum element count of a tensor that is tracked symbolically.
const MAX_SYMBOLIC_ELEMENTS: usize = 128;
/// An expression of greater complexity is replaced by a symbol, so that expressions built from it stay bounded.
const MAX_EXPRESSION_COMPLEXITY: usize = 160;
/// An expression with a coefficient of at least this is not shape arithmetic, and may be intended to wrap.
const MIN_WRAPPING_COEFFICIENT: u128 = 1 << 16;

impl Builder<'_> {
    /// Returns the elements of `value`, if they are integers or booleans that are constant or depend only on sizes.
    pub fn get_symbolic_elements(&self, value: Value) -> Option<Vec<Size>> {
        let dtype = Some(self.dtype(value)).filter(|dtype| !dtype.is_float())?;
        if let Some(tensor) = self.get_constant(value).filter(|tensor| tensor.len() <= MAX_FOLDED_ELEMENTS) {
            return Some(tensor.cast(DType::I64).as_slice::<i64>().iter().map(|&value| value.into()).collect());
        }
        let wide = self.graph.match_producer::<Cast>(value).map_or(value, |(_, inputs)| inputs[0]);
        let values = self.graph.match_producer::<EvaluateSizes>(wide)?.0.values.iter();
        match dtype {
            DType::I64 | DType::I32 => Some(values.cloned().collect()),
            DType::Bool => Some(values.map(to_boolean).collect()),
            _ => None,
        }
    }

    /// Returns the elements of an integer tensor as sizes. Data-dependent elements become symbols that are bound at run
    /// time.
    pub fn read_sizes(&mut self, value: Value) -> ImportResult<Vec<Size>> {
        if let Some(sizes) = self.get_symbolic_elements(value).or_else(|| self.runtime_sizes.get(&value).cloned()) {
            return Ok(sizes);
        }
        let sizes = self.bind_runtime_sizes(value, true)?;
        self.runtime_sizes.insert(value, sizes.clone());
        Ok(sizes)
    }

    /// Returns the only element of `value` as a size.
    pub fn read_size(&mut self, value: Value) -> ImportResult<Size> {
        let x = self.reshape(value, &[])?;
        Ok(self.read_sizes(x)?.remove(0))
    }

    fn bind_runtime_sizes(&mut self, value: Value, signed: bool) -> ImportResult<Vec<Size>> {
        let len = Size::product(&self.shape(value)).fixed().filter(|&len| len <= MAX_SYMBOLIC_ELEMENTS as i64);
        let len = len.ok_or_else(|| format!("{} must have a small, fixed number of elements", self.ty(value)))?;
        let wide = self.cast(value, DType::I64)?;
        let vector = self.reshape(wide, &[len.into()])?;
        let names = Vec::from_iter((0..len << u8::from(signed)).map(|_| self.create_symbol("size")));
        let sizes = Vec::from_iter(names.iter().map(|name| Size::symbol(name)));
        self.apply(BindSizes { names, signed }, &[vector])?;
        Ok(if signed { sizes.chunks(2).map(|pair| &pair[0] - &pair[1]).collect() } else { sizes })
    }

    /// Returns `size`, or a symbol for it if its expression exceeds `MAX_EXPRESSION_COMPLEXITY`.
    pub fn limit_expression(&mut self, size: Size) -> ImportResult<Size> {
        if size.complexity() <= MAX_EXPRESSION_COMPLEXITY {
            return Ok(size);
        }
        if !self.size_aliases.contains_key(&size) {
            let value = self.apply(EvaluateSizes { shape: vec![1], values: vec![size.clone()] }, &[])?;
            let name = self.bind_runtime_sizes(value, !size.is_at_least(0))?.remove(0);
            self.size_aliases.insert(size.clone(), name);
        }
        Ok(self.size_aliases[&size].clone())
    }

    /// Converts `sizes` to dimensions.
    pub fn create_dims(&mut self, sizes: &[Size]) -> ImportResult<Vec<Dim>> {
        let dim = |size: &Size| {
            require!(size.fixed().is_none_or(|size| size >= 0), "the size {size} is negative");
            Ok(self.limit_expression(size.clone())?.to_dim())
        };
        sizes.iter().map(dim).collect()
    }

    /// Adds a tensor of `shape` whose elements are `values`.
    pub fn add_size_tensor(&mut self, shape: &[usize], mut values: Vec<Size>, dtype: DType) -> ImportResult<Value> {
        if dtype == DType::I32 {
            values = values.into_iter().map(|size| self.wrap_to_i32(size)).collect::<ImportResult<_>>()?;
        }
        if let Some(fixed) = values.iter().map(Size::fixed).collect::<Option<Vec<_>>>() {
            return Ok(self.add_constant(Tensor::new(shape, fixed).cast(dtype)));
        }
        let values = values.into_iter().map(|size| self.limit_expression(size)).collect::<ImportResult<_>>()?;
        let wide = self.apply(EvaluateSizes { shape: shape.into(), values }, &[])?;
        if dtype == DType::I64 { Ok(wide) } else { self.apply(Cast { to: dtype }, &[wide]) }
    }

    /// Wraps `size` to the range of an i32. Wrapping hides equalities between sizes, so an expression with small
    /// coefficients gets a range check instead.
    fn wrap_to_i32(&mut self, size: Size) -> ImportResult<Size> {
        let (min_value, modulus) = (i64::from(i32::MIN), 1_i64 << 32);
        let wraps = (&size - min_value).div_floor(modulus);
        if wraps.fixed().is_some() || size.max_coefficient() >= MIN_WRAPPING_COEFFICIENT {
            return Ok(size - wraps * modulus);
        }
        if self.i32_checked_sizes.insert(size.clone()) {
            self.add_assertion(wraps.equal_to(0), &format!("the size {size} does not fit in an int32"))?;
        }
        Ok(size)
    }

    /// Adds a scalar whose value is `size`.
    pub fn add_size_scalar(&mut self, size: impl Into<Size>, dtype: DType) -> ImportResult<Value> {
        self.add_size_tensor(&[], vec![size.into()], dtype)
    }

    /// Asserts that `condition` is nonzero: at import time if it is constant, and otherwise in each run.
    pub fn add_assertion(&mut self, condition: Size, reason: &str) -> ImportResult<()> {
        require!(condition.fixed() != Some(0), "{reason}");
        if !condition.is_at_least(1) {
            let is_satisfied = self.add_size_scalar(condition, DType::Bool)?;
            self.apply(Assert { reason: reason.into() }, &[is_satisfied])?;
        }
        Ok(())
    }

    /// Folds `node` into symbolic sizes, if all its inputs are symbolic sizes.
    pub(super) fn fold_sizes(&mut self, node: &Node) -> ImportResult<Option<Value>> {
        let (ty, shape) = (&node.types[0], node.types[0].fixed_shape().expect("the shape is fixed"));
        let is_supported_dtype = matches!(ty.dtype, DType::I64 | DType::I32 | DType::Bool);
        let is_cast_of_sizes =
            node.op::<Cast>().is_some() && self.graph.match_producer::<EvaluateSizes>(node.inputs()[0]).is_some();
        if !is_supported_dtype || is_cast_of_sizes || shape.iter().product::<usize>() > MAX_SYMBOLIC_ELEMENTS {
            return Ok(None);
        }
        let inputs: Option<Vec<_>> = node.inputs().iter().map(|&input| self.get_symbolic_elements(input)).collect();
        let Some(inputs) = inputs else { return Ok(None) };
        let values = match self.fold_layout_op(node, &inputs)? {
            None => self.fold_arithmetic_op(node, &inputs, &shape),
            folded => folded,
        };
        values.map(|values| self.add_size_tensor(&shape, values, ty.dtype)).transpose()
    }

    /// Folds an op that only rearranges elements, by evaluating it on their indices.
    fn fold_layout_op(&self, node: &Node, inputs: &[Vec<Size>]) -> ImportResult<Option<Vec<Size>>> {
        macro_rules! is_any {
            ($($op:ty),*) => { $(node.op::<$op>().is_some())||* };
        }
        if !is_any!(Reshape, Concat, Slice, Broadcast, Transpose, Gather) {
            return Ok(None);
        }
        let mut operands = Vec::new();
        for (index, &input) in node.inputs().iter().enumerate() {
            let first: usize = inputs[..index].iter().map(Vec::len).sum();
            operands.push(match (self.get_constant(input), self.ty(input).fixed_shape()) {
                (Some(indices), _) if index == 1 && is_any!(Gather) => indices.clone(),
                (_, Some(shape)) if index == 0 || !is_any!(Gather) => {
                    Tensor::from_fn(shape, |index| (first + index) as i64)
                }
                _ => return Ok(None),
            });
        }
        // A scratch graph infers the op's result type for the index tensors.
        let (mut scratch, op) = (Self::new(self.symbols), node.application().expect("the node is an op").op.clone());
        let operands = Vec::from_iter(operands.into_iter().map(|tensor| scratch.add_constant(tensor)));
        let probe = Source::Op(Application { op, inputs: operands, bodies: Vec::new() });
        let probe = scratch.graph.add(probe)?.value();
        let probe = scratch.fold_constants(vec![probe])?[0];
        let (all, Some(indices)) = (inputs.concat(), scratch.get_constant(probe)) else { return Ok(None) };
        Ok(Some(indices.as_slice::<i64>().iter().map(|&index| all[index as usize].clone()).collect()))
    }

    fn fold_arithmetic_op(&self, node: &Node, inputs: &[Vec<Size>], shape: &[usize]) -> Option<Vec<Size>> {
        let (len, is_boolean) = (shape.iter().product(), node.types[0].dtype == DType::Bool);
        if let (Some(reduce), 1) = (node.op::<Reduce>(), len) {
            let combine = match reduce.reduction {
                Reduction::Sum => Binary::Add,
                Reduction::Product => Binary::Mul,
                Reduction::Minimum => Binary::Min,
                Reduction::Max | Reduction::Maximum => Binary::Max,
                Reduction::Mean => return None,
            };
            let (first, rest) = inputs[0].split_first()?;
            return Some(vec![
                rest.iter()
                    .try_fold(first.clone(), |total, size| evaluate_binary(combine, &total, size, is_boolean))?,
            ]);
        }
        if inputs.iter().any(|input| input.len() != 1 && input.len() != len) {
            return None;
        }
        let element = |index: usize| {
            let operands = Vec::from_iter(inputs.iter().map(|input| &input[index % input.len()]));
            match (node.op::<Binary>(), node.op::<Unary>(), &operands[..]) {
                (Some(&op), _, [a, b]) => evaluate_binary(op, a, b, is_boolean),
                (_, Some(Unary::Neg), &[x]) => Some(-x),
                (_, Some(Unary::Abs), &[x]) => Some(x.max_with(-x)),
                (_, Some(Unary::Not), &[x]) if is_boolean => Some(-x + 1),
                (_, _, &[x]) if node.op::<Cast>().is_some() => Some(if is_boolean { to_boolean(x) } else { x.clone() }),
                (_, _, &[condition, a, b]) if node.op::<Where>().is_some() => Some(condition.select_if_positive(a, b)),
                _ => None,
            }
        };
        (0..len).map(element).collect()
    }
}

/// Evaluates to 1 if `size` is nonzero, and to 0 otherwise.
fn to_boolean(size: &Size) -> Size {
    if size.is_at_least(0) && (-size).is_at_least(-1) { size.clone() } else { -&size.equal_to(0) + 1 }
}

fn evaluate_binary(op: Binary, a: &Size, b: &Size, is_boolean: bool) -> Option<Size> {
    let toward_zero = || match b.is_at_least(0) {
        true => (-a).select_if_positive(a.div_ceil(b), a.div_floor(b)),
        false => (a * b).less_than(0).select_if_positive(a.div_ceil(b), a.div_floor(b)),
    };
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => toward_zero(),
        Binary::Mod => a - b * a.div_floor(b),
        Binary::Rem => a - b * toward_zero(),
        Binary::Min => a.min_with(b),
        Binary::Max => a.max_with(b),
        Binary::Equal => a.equal_to(b),
        Binary::Less => a.less_than(b),
        Binary::LessOrEqual => a.less_than(b + 1),
        Binary::And if is_boolean => a * b,
        Binary::Or if is_boolean => a.max_with(b),
        _ => return None,
    })
}
