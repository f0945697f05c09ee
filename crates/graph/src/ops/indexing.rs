//! Shape arithmetic that several ops share.

use crate::tensor::with_element;
use crate::{
    DType, Dim, Element, Inferred, Op, Operands, Result, Size, Tensor, Type, TypeError, check_memory, require,
};

/// The dimensions that `a` and `b` broadcast to by NumPy's rule. A dense size that is not fixed may be 1 at run time.
pub fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>, TypeError> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = long.to_vec();
    for (dim, other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        if *dim == Dim::Fixed(1) {
            *dim = other.clone();
        } else if dim != other && *other != Dim::Fixed(1) {
            let sizes = Size::from_dim(dim).zip(Size::from_dim(other)).filter(|_| dim.may_equal(other));
            let (size, other) = sizes.ok_or_else(|| TypeError::Broadcast(dim.clone(), other.clone()))?;
            *dim = size.broadcast(&other).to_dim();
        }
    }
    Ok(dims)
}

/// Whether `a` and `b` broadcast with each other in every run, and along the same axes.
pub fn is_static_broadcast(a: &[Dim], b: &[Dim]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(a, b)| a == b || [a, b].contains(&&Dim::Fixed(1)))
}

/// Whether `from` broadcasts to `to` in some run.
pub fn can_broadcast(from: &[Dim], to: &[Dim]) -> bool {
    let mut pairs = from.iter().rev().zip(to.iter().rev());
    from.len() <= to.len() && pairs.all(|(from, to)| *from == Dim::Fixed(1) || from.may_equal(to))
}

/// Whether `from`, which [can broadcast](can_broadcast) to `to`, does so in every run.
pub fn always_broadcasts(from: &[Dim], to: &[Dim]) -> bool {
    from.iter().rev().zip(to.iter().rev()).all(|(from, to)| *from == Dim::Fixed(1) || from == to)
}

/// Computes the row-major strides of `shape`, in elements.
pub fn compute_strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// Creates a tensor of `shape` whose element at each index is the one at `start + index · strides` in `tensor`.
pub fn copy_strided(tensor: &Tensor, start: usize, shape: &[usize], strides: &[usize]) -> Tensor {
    super::strided::copy_strided_signed(
        tensor,
        start,
        shape,
        &Vec::from_iter(strides.iter().map(|&step| step as isize)),
    )
}

/// Applies `function` to each element, in double precision.
pub fn map_elements(tensor: &Tensor, function: impl Fn(f64) -> f64) -> Tensor {
    with_element!(tensor.dtype(), T => {
        let elements = tensor.as_slice::<T>();
        Tensor::from_fn(tensor.shape(), |index| <T as Element>::from_f64(function(Element::to_f64(elements[index]))))
    })
}

/// Rejects dtypes that do not support arithmetic.
pub fn require_numeric_dtype(dtype: DType) -> Result<(), TypeError> {
    if matches!(dtype, DType::Bool | DType::Opaque) { Err(TypeError::NotNumeric(dtype)) } else { Ok(()) }
}

/// Rejects operands whose dtypes differ.
pub fn require_same_dtype(a: &Type, b: &Type) -> Result<(), TypeError> {
    if a.dtype == b.dtype { Ok(()) } else { Err(TypeError::DTypeMismatch(a.dtype, b.dtype)) }
}

/// Rejects an `axis` that is not below `rank`.
pub fn require_axis(axis: usize, rank: usize) -> Result<(), TypeError> {
    if axis < rank { Ok(()) } else { Err(TypeError::AxisOutOfRange { axis, rank }) }
}

/// The type rule of a gradient op that takes the inputs of `op` and then the gradient of its result. Returns the input
/// types.
pub fn infer_gradient_types(op: &impl Op, operands: Operands<'_>) -> Inferred {
    let (&dy, types) = operands.types.split_last().ok_or("too few inputs")?;
    let result = op.infer(Operands { types, ..operands })?.remove(0);
    require!(*dy == result && dy.dtype == DType::F32, "the gradient must be {result}, in f32");
    Ok(types.iter().map(|&ty| ty.clone()).collect())
}

/// Converts `dims` to sizes. Returns an error if one is not dense.
pub fn to_dense_sizes(dims: &[Dim]) -> Result<Vec<Size>, TypeError> {
    dims.iter().map(|dim| Size::from_dim(dim).ok_or_else(|| TypeError::NotDense(dim.clone()))).collect()
}

/// Returns the sizes of `ty`, or an error if it is opaque or not dense.
pub fn require_dense(ty: &Type) -> Result<Vec<Size>, TypeError> {
    require!(ty.dtype != DType::Opaque, "opaque tensors have no elements");
    to_dense_sizes(&ty.dims)
}

/// Converts the i64 elements of `wide` to `dtype` by keeping their low bits.
pub fn truncate_integers(wide: Tensor, dtype: DType) -> Tensor {
    let (shape, elements) = (wide.shape(), wide.as_slice::<i64>());
    match dtype {
        DType::I32 => Tensor::from_fn(shape, |index| elements[index] as i32),
        DType::I16 => Tensor::from_fn(shape, |index| elements[index] as i16),
        DType::I8 => Tensor::from_fn(shape, |index| elements[index] as i8),
        DType::U8 => Tensor::from_fn(shape, |index| elements[index] as u8),
        _ => wide.cast(dtype),
    }
}

/// Returns the product of the sizes before `axis`, the size of `axis`, and the product of the sizes after it.
pub fn split_shape_at(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// Resolves negative `indices`, and checks that all are within a dimension of `size`.
pub fn normalize_indices<T: Op>(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let normalize = |&index: &i64| match usize::try_from(if index < 0 { index + size as i64 } else { index }) {
        Ok(normalized) if normalized < size => Ok(normalized),
        _ => Err(T::make_error(format!("index {index} is outside a dimension of {size}"))),
    };
    check_memory(indices.bytes().len())?;
    indices.as_slice().iter().map(normalize).collect()
}
