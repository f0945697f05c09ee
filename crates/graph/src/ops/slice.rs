use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::indexing::{compute_strides, require_axis, to_dense_sizes};
use super::strided::copy_strided_signed;
use crate::{
    Backward, Call, DType, Dim, Graph, Inferred, LayoutRule, Node, Op, Operands, Result, Size, Sizing, Tensor, Type,
    require,
};

/// Takes evenly spaced elements along some axes, and all elements along the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// The sliced axes, in increasing order. They must be dense.
    pub axes: Vec<SlicedAxis>,
}

/// The indices `start + index · step` of one axis, for each `index` below `len`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct SlicedAxis {
    pub axis: usize,
    pub start: Size,
    /// The distance between indices, which may be negative.
    pub step: Size,
    /// The result's dimension.
    pub len: Dim,
}

impl SlicedAxis {
    /// Returns the indices, if they are constant and contiguous and that axis of `input` has a fixed size.
    fn get_fixed_range(&self, input: &Type) -> Option<Range<usize>> {
        let start = usize::try_from(self.start.fixed()?).ok()?;
        let range = start..start.checked_add(self.len.fixed()?)?;
        (self.step.fixed() == Some(1) && input.dims[self.axis].fixed().is_some()).then_some(range)
    }
}

impl Slice {
    /// Takes `range` of one axis.
    pub fn new(axis: usize, range: Range<usize>) -> Self {
        Self { axes: vec![SlicedAxis { axis, start: range.start.into(), step: 1.into(), len: range.len().into() }] }
    }

    /// Returns the axis and the indices if `node` slices a constant, contiguous range from one axis of fixed size.
    /// Backends can read such a slice in place.
    pub fn match_fixed_range(graph: &Graph, node: &Node) -> Option<(usize, Range<usize>)> {
        node.op::<Self>()?.get_fixed_range(graph.ty(node.inputs()[0]))
    }

    fn get_fixed_range(&self, input: &Type) -> Option<(usize, Range<usize>)> {
        let [sliced] = &self.axes[..] else { return None };
        Some((sliced.axis, sliced.get_fixed_range(input)?))
    }
}

impl Op for Slice {
    const NAME: &str = "slice";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque, "opaque tensors cannot be sliced");
        require!(self.axes.is_sorted_by(|a, b| a.axis < b.axis), "the axes must be increasing");
        let mut result = x.clone();
        for SlicedAxis { axis, len, .. } in &self.axes {
            require_axis(*axis, x.rank())?;
            to_dense_sizes(&[x.dims[*axis].clone(), len.clone()])?;
            result.dims[*axis] = len.clone();
        }
        if let Some((axis, range)) = self.get_fixed_range(x) {
            let size = &x.dims[axis];
            require!(size.fixed() >= Some(range.end), "{range:?} is not within {size}");
        }
        Ok(vec![result])
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        self.get_fixed_range(inputs[0]).is_none()
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (&call.inputs[0], call.result_shape()?);
        if shape.contains(&0) {
            return Ok(vec![Tensor::zeros(x.dtype(), shape)]);
        }
        let mut strides = Vec::from_iter(compute_strides(x.shape()).into_iter().map(usize::cast_signed));
        let mut first = 0;
        for &SlicedAxis { axis, ref start, ref step, .. } in &self.axes {
            let (start, size) = (start.evaluate(call.extents)?, x.shape()[axis] as i64);
            let step = if shape[axis] > 1 { step.evaluate(call.extents)? } else { 0 };
            let last = start.saturating_add(step.saturating_mul(shape[axis] as i64 - 1));
            if ![start, last].iter().all(|offset| (0..size).contains(offset)) {
                return Err(Self::make_error(format!("{start} to {last} is not within a dimension of {size}")));
            }
            first += start as usize * strides[axis] as usize;
            strides[axis] *= step as isize;
        }
        Ok(vec![copy_strided_signed(x, first, &shape, &strides)])
    }

    fn sizing(&self) -> Sizing {
        Sizing::from_sizes(self.axes.iter().flat_map(|sliced| [&sliced.start, &sliced.step]))
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        if let Some((axis, range)) = self.get_fixed_range(backward.graph.ty(backward.inputs[0])) {
            return backward.gradient().map(|dy| backward.accumulate_slice(axis, range.start, dy));
        }
        backward.differentiate_decomposition(|graph, inputs| {
            let slice_axis = |x, sliced: &SlicedAxis| match sliced.get_fixed_range(graph.ty(x)) {
                Some(range) => graph.apply(Self::new(sliced.axis, range), &[x]),
                None => Err(Self::make_error("only constant, contiguous ranges of fixed dimensions have a gradient")),
            };
            Ok(vec![self.axes.iter().try_fold(inputs[0], slice_axis)?])
        })
    }
}
