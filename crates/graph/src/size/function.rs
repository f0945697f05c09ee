//! The functions that size formulas can call, with their simplification rules.

use super::{Factor, Size, Term, compute_min_max};
use crate::{Error, Extents, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Function {
    Div,
    Min,
    Max,
    Broadcast,
    If,
    Overflow,
}

impl Size {
    /// The quotient, rounded down.
    pub fn div_floor(&self, divisor: impl Into<Self>) -> Self {
        let divisor: Self = divisor.into();
        let [(divisor_factors, divisor_coefficient @ 1..)] = divisor.terms() else {
            return match (self.as_constant(), divisor.as_constant()) {
                (Some(a), Some(b)) => floor_div(a, b).map_or_else(Self::overflow, Self::from_constant),
                _ => Function::Div.build_call(vec![self.clone(), divisor]),
            };
        };
        // Terms that the divisor divides are moved out of the `div` call.
        let divide = |(factors, coefficient): &Term| {
            let mut factors = factors.clone();
            for factor in divisor_factors {
                factors.remove(factors.iter().position(|other| other == factor)?);
            }
            (factors.is_empty() || coefficient % divisor_coefficient == 0)
                .then(|| (factors, Some(coefficient.div_euclid(*divisor_coefficient))))
        };
        let quotient = Self::from_terms(self.terms().iter().filter_map(divide));
        let remainder = self - &quotient * &divisor;
        if remainder.terms().is_empty() {
            quotient
        } else {
            quotient + Function::Div.build_call(vec![remainder, divisor])
        }
    }

    /// The quotient, rounded up.
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        match divisor.into() {
            divisor if divisor.is_at_least(1) => (self + &divisor - 1).div_floor(divisor),
            divisor => -&(-self).div_floor(divisor),
        }
    }

    /// The minimum of `self` and `other`.
    pub fn min_with(&self, other: impl Into<Self>) -> Self {
        self.build_min_or_max(Function::Min, other.into())
    }

    /// The maximum of `self` and `other`.
    pub fn max_with(&self, other: impl Into<Self>) -> Self {
        self.build_min_or_max(Function::Max, other.into())
    }

    /// `then` where this is positive, else `otherwise`.
    pub fn select_if_positive(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        match (self.0.range, then.into(), otherwise.into()) {
            ([(1..), _], then, _) => then,
            ([_, max], then, otherwise) if max <= 0 || then == otherwise => otherwise,
            (_, then, otherwise) => Function::If.build_call(vec![self.clone(), then, otherwise]),
        }
    }

    /// 1 where this is less than `other`, else 0.
    pub fn less_than(&self, other: impl Into<Self>) -> Self {
        (other.into() - self).select_if_positive(1, 0)
    }

    /// 1 where the two are equal, else 0.
    pub fn equal_to(&self, other: impl Into<Self>) -> Self {
        let difference = self - other;
        difference.select_if_positive(0, (-&difference).select_if_positive(0, 1))
    }

    /// The broadcast of `self` and `other` by NumPy's rule. If one is fixed, the op must check the other at run time.
    pub fn broadcast(&self, other: &Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (Some(1), _) => return other.clone(),
            (_, Some(1)) | (Some(_), _) => return self.clone(),
            (_, Some(_)) => return other.clone(),
            (None, None) => {}
        }
        let operands = |size: &Self| match size.terms() {
            [(factors, 1)] if let [Factor::Call(Function::Broadcast, operands)] = &factors[..] => operands.clone(),
            _ => vec![size.clone()],
        };
        let mut operands = [operands(self), operands(other)].concat();
        operands.sort();
        operands.dedup();
        if operands.len() == 1 { self.clone() } else { Function::Broadcast.build_call(operands) }
    }

    fn build_min_or_max(&self, function: Function, other: Self) -> Self {
        let mut pair = match (self - &other).0.range {
            [_, ..=0] => vec![self.clone(), other],
            [(0..), _] => vec![other, self.clone()],
            _ => return function.build_call(vec![self.clone().min(other.clone()), self.clone().max(other)]),
        };
        pair.swap_remove(usize::from(function == Function::Max))
    }
}

impl Function {
    pub const ALL: [Self; 6] = [Self::Div, Self::Min, Self::Max, Self::Broadcast, Self::If, Self::Overflow];

    pub fn name(self) -> &'static str {
        match self {
            Self::Div => "div",
            Self::Min => "min",
            Self::Max => "max",
            Self::Broadcast => "broadcast",
            Self::If => "if",
            Self::Overflow => "overflow",
        }
    }

    /// Builds the simplified call, or returns `None` if the number of `arguments` is wrong.
    pub fn apply(self, arguments: &[Size]) -> Option<Size> {
        Some(match (self, arguments) {
            (Self::Div, [a, b]) => a.div_floor(b),
            (Self::Min, [a, b]) => a.min_with(b),
            (Self::Max, [a, b]) => a.max_with(b),
            (Self::Broadcast, [_, ..]) => Size::reduce_balanced(arguments, Size::broadcast),
            (Self::If, [condition, then, otherwise]) => condition.select_if_positive(then, otherwise),
            (Self::Overflow, []) => Size::overflow(),
            _ => return None,
        })
    }

    pub(super) fn evaluate(self, arguments: &[Size], extents: &Extents) -> Result<i128> {
        let value = |index: usize| arguments[index].evaluate_i128(extents);
        match self {
            Self::Div => floor_div(value(0)?, value(1)?)
                .ok_or_else(|| Error::Size(format!("a size is divided by {}, which is 0", arguments[1]))),
            Self::Min => Ok(value(0)?.min(value(1)?)),
            Self::Max => Ok(value(0)?.max(value(1)?)),
            Self::If => value(if value(0)? > 0 { 1 } else { 2 }),
            Self::Overflow => Err(Error::Size("a size overflows".into())),
            Self::Broadcast => {
                let (mut source, mut size) = (0, 1);
                for index in 0..arguments.len() {
                    match value(index)? {
                        other if size == 1 => (source, size) = (index, other),
                        other if other == 1 || other == size => {}
                        other => {
                            let [a, b] = [&arguments[source], &arguments[index]];
                            return Err(Error::Size(format!("sizes {a} = {size} and {b} = {other} do not agree")));
                        }
                    }
                }
                Ok(size)
            }
        }
    }

    pub(super) fn compute_range(self, arguments: &[Size]) -> [i128; 2] {
        // Far enough from the limits of i128 that sums of these bounds remain valid.
        const UNBOUNDED: [i128; 2] = [-1 << 100, 1 << 100];
        let range = |index: usize| arguments[index].0.range;
        match self {
            Self::Div => match (range(0), range(1)) {
                ([a, b], [c @ (0..), d]) => {
                    compute_min_max([a, b].into_iter().flat_map(|x| [c.max(1), d.max(1)].map(|y| x.div_euclid(y))))
                }
                _ => UNBOUNDED,
            },
            Self::Min => [0, 1].map(|end| range(0)[end].min(range(1)[end])),
            Self::Max => [0, 1].map(|end| range(0)[end].max(range(1)[end])),
            Self::Broadcast => compute_min_max((0..arguments.len()).flat_map(range)),
            Self::If => compute_min_max((1..3).flat_map(range)),
            Self::Overflow => UNBOUNDED,
        }
    }

    fn build_call(self, arguments: Vec<Size>) -> Size {
        match self.compute_range(&arguments) {
            [min, max] if min == max => Size::from_constant(min),
            _ => Size::from_factor(Factor::Call(self, arguments)),
        }
    }
}

fn floor_div(a: i128, b: i128) -> Option<i128> {
    Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)))
}
