use tolka_graph::{DType, Tensor, Type};

use super::Bindings;

/// The first way in which two [`Bindings`] differ.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Difference {
    #[error("`{name}` is bound on one side only")]
    Missing { name: String },
    #[error("`{name}` is {left} on one side and {right} on the other")]
    Type { name: String, left: Type, right: Type },
    /// `index` counts elements in row-major order.
    #[error("`{name}` differs at element {index}")]
    Element { name: String, index: usize },
}

impl Bindings {
    /// Checks that both bind the same names to tensors of the same types, whose elements differ by at most `tolerance`.
    ///
    /// A NaN matches nothing, and an infinity only itself. Opaque tensors must be identical.
    pub fn compare(&self, other: &Self, tolerance: f64) -> Result<(), Difference> {
        for (placeholder, left) in self.iter() {
            let name = placeholder.name.clone();
            let Some((_, right)) = other.find(&name) else { return Err(Difference::Missing { name }) };
            if Type::from_tensor(left) != Type::from_tensor(right) {
                return Err(Difference::Type { name, left: Type::from_tensor(left), right: Type::from_tensor(right) });
            }
            if let Some(index) = find_first_difference(left, right, tolerance) {
                return Err(Difference::Element { name, index });
            }
        }
        let extra = other.tensors.keys().find(|placeholder| self.find(&placeholder.name).is_none());
        extra.map_or(Ok(()), |placeholder| Err(Difference::Missing { name: placeholder.name.clone() }))
    }
}

fn find_first_difference(left: &Tensor, right: &Tensor, tolerance: f64) -> Option<usize> {
    if left.dtype() == DType::Opaque {
        return (left != right).then(|| left.bytes().iter().zip(right.bytes()).take_while(|(a, b)| a == b).count());
    }
    if left.dtype() == DType::I64 {
        let mut pairs = left.as_slice::<i64>().iter().zip(right.as_slice());
        return pairs.position(|(a, &b)| a.abs_diff(b) as f64 > tolerance);
    }
    let [left, right] = [left, right].map(|tensor| tensor.cast(DType::F64));
    let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance;
    left.as_slice().iter().zip(right.as_slice()).position(|pair| !is_close(pair))
}
