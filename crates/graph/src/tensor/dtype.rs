use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The data type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DType {
    F32,
    F16,
    Bf16,
    F64,
    I8,
    U8,
    I16,
    I32,
    I64,
    /// One byte, 0 or 1.
    Bool,
    /// A backend-specific encoding, named by the value's layout. The shape is logical and does not determine the byte
    /// length.
    Opaque,
}

impl DType {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::Opaque => 1,
            Self::F16 | Self::Bf16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether this is an integer dtype.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a floating-point dtype.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A Rust type that tensors can hold.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The corresponding dtype.
    const DTYPE: DType;
    /// Converts the value to f64.
    fn to_f64(self) -> f64;
    /// The nearest float, or the integer toward zero, saturating.
    fn from_f64(value: f64) -> Self;
}

macro_rules! element {
    ($($type:ty => $dtype:ident),*; $($half:ty => $half_dtype:ident),*) => {
        $(impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            fn to_f64(self) -> f64 { self as f64 }
            fn from_f64(value: f64) -> Self { value as Self }
        })*
        $(impl Element for $half {
            const DTYPE: DType = DType::$half_dtype;
            fn to_f64(self) -> f64 { self.into() }
            fn from_f64(value: f64) -> Self { <$half>::from_f64(value) }
        })*
    };
}
element!(f32 => F32, f64 => F64, i8 => I8, u8 => U8, i16 => I16, i32 => I32, i64 => I64; f16 => F16, bf16 => Bf16);

/// Evaluates `$body` with `$T` as the Rust type that stores `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_element!(@arms $dtype, $T, $body; F32 f32, F64 f64, F16 half::f16, Bf16 half::bf16,
            I8 i8, U8 u8, Bool u8, Opaque u8, I16 i16, I32 i32, I64 i64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($kind:ident $type:ty),*) => {
        match $dtype { $($crate::DType::$kind => { type $T = $type; $body })* }
    };
}
pub(crate) use with_element;
