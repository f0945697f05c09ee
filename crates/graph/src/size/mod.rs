//! Integer formulas over the symbolic sizes of a graph.
//!
//! A formula is a polynomial whose factors are symbols or calls of a few functions. It is stored in a normal form
//! together with its value range, so that most equivalent sizes compare equal.

mod function;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub(crate) use function::Function;

use crate::{Dim, Error, Extents, Result, Symbol};

/// An integer expression over symbolic sizes, such as `past + 1` or `div(n + 1, 2)`. It may be negative.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(Arc<Polynomial>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Polynomial {
    terms: Vec<Term>,
    complexity: usize,
    /// The minimum and maximum possible value.
    range: [i128; 2],
}

/// Sorted factors, and a coefficient other than 0.
pub(crate) type Term = (Vec<Factor>, i128);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Factor {
    Symbol(Symbol),
    Call(Function, Vec<Size>),
}

impl Size {
    /// The upper bound of every symbolic size.
    pub const LIMIT: i64 = 1 << 40;
    /// A formula of higher [`complexity`](Self::complexity) becomes `overflow()`, which fails to evaluate.
    pub const MAX_COMPLEXITY: usize = 1 << 13;

    /// The symbolic size called `name`.
    pub fn symbol(name: &str) -> Self {
        Self::from_factor(Factor::Symbol(name.into()))
    }

    /// Returns the size of `dim`, or `None` if it is a ragged, history or batch dimension.
    pub fn from_dim(dim: &Dim) -> Option<Self> {
        match dim {
            Dim::Fixed(size) => Some(Self::from_constant(*size as i128)),
            Dim::Symbolic(name) => Some(Self::from_factor(Factor::Symbol(name.clone()))),
            Dim::Formula(size) => Some(size.clone()),
            Dim::Ragged(_) | Dim::History(_) | Dim::Batch(_) => None,
        }
    }

    /// Converts the size to the simplest equivalent dimension. A run in which it is negative fails.
    pub fn to_dim(&self) -> Dim {
        if let [(factors, 1)] = self.terms()
            && let [Factor::Symbol(name)] = &factors[..]
        {
            return Dim::Symbolic(name.clone());
        }
        self.fixed().and_then(|size| size.try_into().ok()).map_or_else(|| Dim::Formula(self.clone()), Dim::Fixed)
    }

    /// Its value, if that is the same in every run.
    pub fn fixed(&self) -> Option<i64> {
        self.as_constant()?.try_into().ok()
    }

    /// Whether it is at least `bound` in every run.
    pub fn is_at_least(&self, bound: i64) -> bool {
        self.0.range[0] >= bound.into()
    }

    /// Whether it is one symbol or one call, and no multiple, product or sum of them.
    pub fn is_single_factor(&self) -> bool {
        matches!(self.terms(), [(factors, 1)] if factors.len() == 1)
    }

    /// The maximum absolute coefficient of its terms: 5 for `2 * n - 5`.
    pub fn max_coefficient(&self) -> u128 {
        self.terms().iter().map(|(_, coefficient)| coefficient.unsigned_abs()).max().unwrap_or(0)
    }

    /// The total number of terms, symbols and calls in the formula.
    pub fn complexity(&self) -> usize {
        self.0.complexity
    }

    /// The product of `sizes`.
    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product, size| product * size)
    }

    /// Reduces one or more `sizes` with `join` as a balanced tree. A left fold would take quadratic time.
    pub(crate) fn reduce_balanced(sizes: &[Self], join: fn(&Self, &Self) -> Self) -> Self {
        match sizes.split_at(sizes.len() / 2) {
            ([], only) => only[0].clone(),
            (first, second) => join(&Self::reduce_balanced(first, join), &Self::reduce_balanced(second, join)),
        }
    }

    /// Its value in a run.
    pub fn evaluate(&self, extents: &Extents) -> Result<i64> {
        self.evaluate_i128(extents)?.try_into().map_err(|_| Error::Size(format!("the size {self} overflows")))
    }

    fn evaluate_i128(&self, extents: &Extents) -> Result<i128> {
        let overflow = || Error::Size(format!("the size {self} overflows"));
        let mut sum = 0_i128;
        for (factors, coefficient) in self.terms() {
            let mut product = *coefficient;
            for factor in factors {
                let value = match factor {
                    Factor::Symbol(name) => extents.resolve_symbol(name)? as i128,
                    Factor::Call(function, arguments) => function.evaluate(arguments, extents)?,
                };
                product = product.checked_mul(value).ok_or_else(overflow)?;
            }
            sum = sum.checked_add(product).ok_or_else(overflow)?;
        }
        Ok(sum)
    }

    pub(crate) fn terms(&self) -> &[Term] {
        &self.0.terms
    }

    pub(crate) fn from_constant(value: i128) -> Self {
        Self::from_terms([(Vec::new(), Some(value))])
    }

    fn as_constant(&self) -> Option<i128> {
        match self.terms() {
            [] => Some(0),
            [(factors, value)] if factors.is_empty() => Some(*value),
            _ => None,
        }
    }

    fn from_factor(factor: Factor) -> Self {
        Self::from_terms([(vec![factor], Some(1))])
    }

    fn overflow() -> Self {
        Self::from_factor(Factor::Call(Function::Overflow, Vec::new()))
    }

    /// The sum of `terms`. A coefficient of `None` marks an overflow.
    fn from_terms(terms: impl IntoIterator<Item = (Vec<Factor>, Option<i128>)>) -> Self {
        let mut sums = BTreeMap::<_, i128>::new();
        for (factors, coefficient) in terms {
            // Two overflowed values must not cancel.
            let has_overflow = factors.iter().any(|factor| matches!(factor, Factor::Call(Function::Overflow, _)));
            if has_overflow && (factors.len(), coefficient) != (1, Some(1)) {
                return Self::overflow();
            }
            let sum = sums.entry(factors).or_default();
            let Some(next) = coefficient.and_then(|term| sum.checked_add(term)) else { return Self::overflow() };
            *sum = next;
        }
        let terms: Vec<_> = sums.into_iter().filter(|(_, coefficient)| *coefficient != 0).collect();
        let (mut complexity, mut range) = (terms.len(), [0_i128; 2]);
        for (factors, coefficient) in &terms {
            complexity += factors.iter().map(Factor::complexity).sum::<usize>();
            let [min, max] = factors.iter().map(Factor::compute_range).fold([*coefficient; 2], |[a, b], [c, d]| {
                compute_min_max([a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)])
            });
            range = [range[0].saturating_add(min), range[1].saturating_add(max)];
        }
        if complexity > Self::MAX_COMPLEXITY {
            Self::overflow()
        } else {
            Self(Arc::new(Polynomial { terms, complexity, range }))
        }
    }

    fn plus(&self, other: &Self) -> Self {
        Self::from_terms(
            self.terms()
                .iter()
                .chain(other.terms())
                .map(|(factors, coefficient)| (factors.clone(), Some(*coefficient))),
        )
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(&Self::from_constant(-1)))
    }

    fn times(&self, other: &Self) -> Self {
        if self.terms().len() * other.terms().len() > Self::MAX_COMPLEXITY {
            return Self::overflow();
        }
        let pairs = self.terms().iter().flat_map(|a| other.terms().iter().map(move |b| (a, b)));
        Self::from_terms(pairs.map(|((a, a_coefficient), (b, b_coefficient))| {
            let mut factors = [&a[..], b].concat();
            factors.sort();
            (factors, a_coefficient.checked_mul(*b_coefficient))
        }))
    }
}

impl Factor {
    fn complexity(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Call(_, arguments) => 1 + arguments.iter().map(Size::complexity).sum::<usize>(),
        }
    }

    fn compute_range(&self) -> [i128; 2] {
        match self {
            Self::Symbol(_) => [0, Size::LIMIT.into()],
            Self::Call(function, arguments) => function.compute_range(arguments),
        }
    }
}

/// Returns the minimum and maximum of `values`.
fn compute_min_max(values: impl IntoIterator<Item = i128>) -> [i128; 2] {
    values.into_iter().fold([i128::MAX, i128::MIN], |[min, max], value| [min.min(value), max.max(value)])
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Size {
            fn from(value: $type) -> Self {
                Self::from_constant(value as i128)
            }
        }
    )*};
}
numbers!(i32, i64, usize);

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $inner:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$inner(&other.into())
            }
        }
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$inner(&other.into())
            }
        }
    )*};
}
operators!(Add add plus, Sub sub minus, Mul mul times);

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self.times(&Size::from_constant(-1))
    }
}
