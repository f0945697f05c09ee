//! Layout ops. An identity adds no op, and consecutive reshapes or transposes are merged.

use tolka_graph::ops::{Broadcast, Concat, Gather, Iota, Reshape, Slice, SlicedAxis, Transpose};
use tolka_graph::{DType, Size, Value, require};

use super::{Builder, ImportResult, MAX_RANK};

impl Builder<'_> {
    pub fn reshape(&mut self, x: Value, sizes: &[Size]) -> ImportResult<Value> {
        let dims = self.create_dims(sizes)?;
        if self.ty(x).dims == dims {
            return Ok(x);
        }
        let x = self.skip_reshape(x);
        // PyTorch transposes the last two axes of a rank-4 tensor through a reshape to rank 3.
        if let Some((Transpose { order }, &[flat])) = self.graph.match_producer(x)
            && let (input, [0, 2, 1], [a, b, c, d]) = (self.skip_reshape(flat), &order[..], &dims[..])
            && self.ty(input).dims.iter().eq([a, b, d, c])
            && self.ty(flat).dims[1..].iter().eq([d, c])
        {
            return self.transpose(input, &[0, 1, 3, 2]);
        }
        if self.ty(x).dims == dims { Ok(x) } else { self.apply(Reshape { dims }, &[x]) }
    }

    fn skip_reshape(&self, x: Value) -> Value {
        let reshape = self.graph.match_producer::<Reshape>(x).filter(|_| !self.layer_reshapes.contains(&x));
        reshape.map_or(x, |(_, inputs)| inputs[0])
    }

    /// Gives `x` the shape `sizes`, which must equal its actual shape at run time.
    pub fn assert_shape(&mut self, x: Value, sizes: &[Size]) -> ImportResult<Value> {
        let (actual, reason) = (self.shape(x), format!("{} must have the shape {sizes:?}", self.ty(x)));
        require!(actual.len() == sizes.len(), "{reason}");
        let differing = Vec::from_iter(actual.iter().zip(sizes).filter(|(actual, expected)| actual != expected));
        // The reshape checks the element count, which covers the first differing size.
        for (actual, expected) in differing.iter().skip(1) {
            self.add_assertion(actual.equal_to(*expected), &reason)?;
        }
        if differing.is_empty() {
            Ok(x)
        } else {
            self.create_dims(sizes).and_then(|dims| self.apply(Reshape { dims }, &[x]))
        }
    }

    /// Dimension `i` of the result is dimension `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> ImportResult<Value> {
        let rank = self.rank(x);
        require!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            "{order:?} is not a permutation of {rank} axes"
        );
        let (x, order) = match self.graph.match_producer::<Transpose>(x) {
            Some((first, inputs)) => (inputs[0], order.iter().map(|&axis| first.order[axis]).collect()),
            None => (x, order.to_vec()),
        };
        if order.is_sorted() { Ok(x) } else { self.apply(Transpose { order }, &[x]) }
    }

    /// Transposes the axes `a` and `b` of `x`.
    pub fn swap_axes(&mut self, x: Value, a: usize, b: usize) -> ImportResult<Value> {
        let map_axis = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.transpose(x, &Vec::from_iter((0..self.rank(x)).map(map_axis)))
    }

    /// Broadcasts `x` to the shape `sizes`.
    pub fn expand(&mut self, x: Value, sizes: &[Size]) -> ImportResult<Value> {
        let dims = self.create_dims(sizes)?;
        if self.ty(x).dims == dims { Ok(x) } else { self.apply(Broadcast { dims }, &[x]) }
    }

    /// Creates a tensor of the shape `sizes`, filled with `value`.
    pub fn full(&mut self, sizes: &[Size], value: f64, dtype: DType) -> ImportResult<Value> {
        let value = self.add_scalar(value, dtype);
        self.expand(value, sizes)
    }

    /// Slices `len` elements from `start` along `axis`.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        len: impl Into<Size>,
    ) -> ImportResult<Value> {
        let mut slices = Vec::from_iter(self.shape(x).into_iter().map(|size| [0.into(), 1.into(), size]));
        *slices.get_mut(axis).ok_or_else(|| format!("{} has no axis {axis}", self.ty(x)))? =
            [start.into(), 1.into(), len.into()];
        self.strided_slice(x, &slices)
    }

    /// Reverses `x` along `axis`.
    pub fn reverse(&mut self, x: Value, axis: usize) -> ImportResult<Value> {
        let slice = |(index, size): (usize, Size)| {
            if index == axis { [&size - 1, (-1).into(), size] } else { [0.into(), 1.into(), size] }
        };
        self.strided_slice(x, &Vec::from_iter(self.shape(x).into_iter().enumerate().map(slice)))
    }

    /// Slices `x`. `slices` has a start, a step and a length for each axis.
    pub fn strided_slice(&mut self, x: Value, slices: &[[Size; 3]]) -> ImportResult<Value> {
        let shape = self.shape(x);
        let mut axes = Vec::new();
        for (axis, (slice @ [start, step, len], size)) in slices.iter().zip(shape).enumerate() {
            if *slice != [0.into(), 1.into(), size] {
                let len = self.create_dims(std::slice::from_ref(len))?.remove(0);
                axes.push(SlicedAxis { axis, start: start.clone(), step: step.clone(), len });
            }
        }
        if axes.is_empty() { Ok(x) } else { self.apply(Slice { axes }, &[x]) }
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> ImportResult<Value> {
        // The shape of a computed part is preferred, because a graph input has its own symbols, which would propagate
        // through the graph.
        let is_computed = |&&part: &&Value| self.graph.producer(part).application().is_some();
        let mut shape = self.shape(*parts.iter().rfind(is_computed).or(parts.last()).ok_or("concat has no inputs")?);
        require!(axis < shape.len() && parts.iter().all(|&part| self.rank(part) == shape.len()), "the ranks differ");
        for (index, size) in parts.iter().flat_map(|&part| self.shape(part).into_iter().enumerate()) {
            if size.fixed().is_some() {
                shape[index] = size;
            }
        }
        let mut conformed = Vec::new();
        for &part in parts {
            shape[axis] = self.shape(part).swap_remove(axis);
            conformed.push(self.assert_shape(part, &shape)?);
        }
        if let [only] = conformed[..] { Ok(only) } else { self.apply(Concat { axis }, &conformed) }
    }

    /// Gathers the slices of `x` at `indices` along `axis`.
    pub fn gather(&mut self, x: Value, axis: usize, indices: Value) -> ImportResult<Value> {
        require!(self.dtype(indices).is_integer(), "the indices must be integers");
        let indices = self.cast(indices, DType::I64)?;
        self.apply(Gather { axis }, &[x, indices])
    }

    /// Creates the sequence 0, 1, 2, … of length `len`, followed by `unit_dim_count` dimensions of size 1.
    pub fn iota(&mut self, len: &Size, unit_dim_count: usize) -> ImportResult<Value> {
        let dim = self.create_dims(std::slice::from_ref(len))?.remove(0);
        let vector = self.apply(Iota { len: dim }, &[])?;
        self.append_unit_dims(vector, unit_dim_count)
    }

    /// Appends `unit_dim_count` dimensions of size 1 to the shape of `x`.
    pub fn append_unit_dims(&mut self, x: Value, unit_dim_count: usize) -> ImportResult<Value> {
        self.reshape(x, &[self.shape(x), vec![1.into(); unit_dim_count]].concat())
    }

    /// Returns `rank` elements, which are 1 for each axis in `axes` and 0 otherwise.
    pub fn build_axis_mask(&mut self, axes: &[Size], rank: usize) -> ImportResult<Vec<Size>> {
        require!(axes.len() <= rank && rank <= MAX_RANK, "there are too many axes");
        let mut axis_mask = Vec::new();
        for index in 0..rank {
            let is_selected = axes
                .iter()
                .fold(Size::from(0), |is_selected, axis| is_selected.max_with(matches_axis(axis, index, rank)));
            axis_mask.push(self.limit_expression(is_selected)?);
        }
        let count = axis_mask.iter().fold(Size::from(0), |count, is_selected| count + is_selected);
        let reason = format!("the axes must differ, and be among {rank} dimensions");
        self.add_assertion(count.equal_to(axes.len()), &reason).map(|()| axis_mask)
    }

    /// Returns `rank` elements: `values[i]` at the axis `axes[i]`, and `default` elsewhere.
    pub fn expand_per_axis(
        &mut self,
        axes: &[Size],
        values: &[Size],
        rank: usize,
        default: i64,
    ) -> ImportResult<Vec<Size>> {
        require!(axes.len() == values.len(), "it has {} values for {} axes", values.len(), axes.len());
        let value = |index: usize| {
            let select_value =
                |rest: Size, (axis, value)| matches_axis(axis, index, rank).select_if_positive(value, rest);
            self.limit_expression(axes.iter().zip(values).fold(default.into(), select_value))
        };
        (0..rank).map(value).collect()
    }

    /// Removes the `count` dimensions of `x` where `axis_mask` is 1.
    pub fn squeeze(&mut self, x: Value, axis_mask: &[Size], count: usize) -> ImportResult<Value> {
        let (mut sizes, mut output_axis) = (vec![Size::from(0); axis_mask.len() - count], Size::from(0));
        for (size, is_selected) in self.shape(x).iter().zip(axis_mask) {
            for (index, kept) in sizes.iter_mut().enumerate() {
                *kept = self.limit_expression(
                    is_selected
                        .select_if_positive(&*kept, output_axis.equal_to(index).select_if_positive(size, &*kept)),
                )?;
            }
            output_axis = self.limit_expression(output_axis + 1 - is_selected)?;
        }
        self.reshape(x, &sizes)
    }

    /// Inserts dimensions of size 1 at `axes`, which index the result's shape.
    pub fn unsqueeze(&mut self, x: Value, axes: &[Size]) -> ImportResult<Value> {
        let (shape, mut sizes, mut input_axis) = (self.shape(x), Vec::new(), Size::from(0));
        for is_selected in self.build_axis_mask(axes, shape.len() + axes.len())? {
            let input_size = shape
                .iter()
                .enumerate()
                .fold(Size::from(1), |rest, (index, size)| input_axis.equal_to(index).select_if_positive(size, rest));
            sizes.push(is_selected.select_if_positive(1, input_size));
            input_axis = self.limit_expression(input_axis + 1 - is_selected)?;
        }
        self.reshape(x, &sizes)
    }
}

/// Evaluates to 1 if `axis`, which may be negative, refers to dimension `index` of `rank`, and to 0 otherwise.
fn matches_axis(axis: &Size, index: usize, rank: usize) -> Size {
    axis.equal_to(index) + (axis + rank).equal_to(index)
}
