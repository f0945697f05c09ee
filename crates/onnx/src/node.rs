//! The context of an operator's converter: the node's inputs and attributes, and the builder.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use tolka_graph::{DType, Size, Tensor, Value, require};

use super::ImportResult;
use super::builder::Builder;
use super::ops::Operator;
use super::proto::{AttributeProto, GraphProto, NodeProto};
use super::scope::Scope;

/// One ONNX node. It dereferences to the [`Builder`] of its graph.
///
/// An attribute that the converter neither reads nor [ignores](Self::ignore_attributes) is rejected, since it may
/// change the result.
pub struct Node<'a, 'm> {
    pub scope: &'a mut Scope<'m>,
    pub proto: &'a NodeProto,
    /// The number of leading outputs that are cast back to a 16-bit float type, if the inputs were upcast from one.
    pub downcast_output_count: usize,
    inputs: Vec<Option<Value>>,
    is_read: Vec<Cell<bool>>,
}

/// The attribute types, with the values of ONNX's `AttributeType`.
#[derive(Clone, Copy, Debug)]
enum AttributeType {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

impl<'a, 'm> Node<'a, 'm> {
    /// Converts the node to graph ops with `operator`, and returns its outputs.
    pub fn convert(
        scope: &'a mut Scope<'m>,
        proto: &'a NodeProto,
        mut inputs: Vec<Option<Value>>,
        operator: Operator,
    ) -> ImportResult<Vec<Value>> {
        let mut half_dtype = None;
        for input in inputs.iter_mut().flatten().filter(|_| operator.upcasts_inputs) {
            if let dtype @ (DType::F16 | DType::Bf16) = scope.builder.dtype(*input) {
                half_dtype.get_or_insert(dtype);
                let unrounded = scope.builder.unrounded.get(input).copied().filter(|_| !operator.is_discontinuous);
                *input = unrounded.map_or_else(|| scope.builder.cast(*input, DType::F32), Ok)?;
            }
        }
        let is_read = vec![Cell::new(false); proto.attribute.len()];
        let mut node = Self { scope, proto, downcast_output_count: usize::MAX, inputs, is_read };
        let mut results = (operator.converter)(&mut node)?;
        if let Some(unread) = node.is_read.iter().position(|is_read| !is_read.get()) {
            return Err(format!("attribute `{}` is not supported", proto.attribute[unread].name).into());
        }
        for result in results.iter_mut().take(node.downcast_output_count) {
            if let Some(half_dtype) = half_dtype.filter(|_| node.dtype(*result) == DType::F32) {
                let unrounded = *result;
                *result = node.cast(unrounded, half_dtype)?;
                node.unrounded.insert(*result, unrounded);
            }
        }
        Ok(results)
    }

    /// The ONNX opset version.
    pub fn opset(&self) -> i64 {
        self.scope.opset
    }

    pub fn get_input(&self, index: usize) -> ImportResult<Value> {
        self.get_optional_input(index).ok_or_else(|| format!("input {index} is missing").into())
    }

    pub fn get_optional_input(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    /// The first `N` inputs.
    pub fn get_inputs<const N: usize>(&self) -> ImportResult<[Value; N]> {
        Ok((0..N)
            .map(|index| self.get_input(index))
            .collect::<ImportResult<Vec<_>>>()?
            .try_into()
            .expect("N inputs were collected"))
    }

    /// All the inputs from `first` on.
    pub fn get_inputs_from(&self, first: usize) -> ImportResult<Vec<Value>> {
        (first..self.inputs.len()).map(|index| self.get_input(index)).collect()
    }

    /// Whether the node declares the output at `output_index`.
    pub fn has_output(&self, output_index: usize) -> bool {
        self.proto.output.get(output_index).is_some_and(|name| !name.is_empty())
    }

    pub fn get_int(&self, name: &str) -> ImportResult<Option<i64>> {
        Ok(self.find_attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    /// Reads an integer attribute as a boolean.
    pub fn get_bool(&self, name: &str, default: bool) -> ImportResult<bool> {
        Ok(self.get_int(name)?.map_or(default, |value| value != 0))
    }

    /// Reads the `axis` attribute, normalized for a tensor of rank `rank`.
    pub fn get_axis(&self, default: i64, rank: usize) -> ImportResult<usize> {
        normalize_axis(self.get_int("axis")?.unwrap_or(default), rank)
    }

    pub fn get_ints(&self, name: &str) -> ImportResult<Option<&'a [i64]>> {
        Ok(self.find_attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn get_float(&self, name: &str) -> ImportResult<Option<f32>> {
        Ok(self.find_attribute(name, AttributeType::Float)?.map(|attribute| attribute.f))
    }

    pub fn get_floats(&self, name: &str) -> ImportResult<Option<&'a [f32]>> {
        Ok(self.find_attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn get_string(&self, name: &str) -> ImportResult<Option<&'a str>> {
        self.find_attribute(name, AttributeType::String)?.map(|attribute| decode_utf8(&attribute.s)).transpose()
    }

    pub fn get_strings(&self, name: &str) -> ImportResult<Option<Vec<&'a str>>> {
        let attribute = self.find_attribute(name, AttributeType::Strings)?;
        attribute.map(|attribute| attribute.strings.iter().map(|bytes| decode_utf8(bytes)).collect()).transpose()
    }

    pub fn get_tensor(&self, name: &str) -> ImportResult<Option<Tensor>> {
        let proto = self.find_attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref());
        proto.map(|proto| self.scope.model.read_tensor(proto)).transpose()
    }

    pub fn get_subgraph(&self, name: &str) -> ImportResult<&'a GraphProto> {
        require_attribute(
            name,
            self.find_attribute(name, AttributeType::Graph)?.and_then(|attribute| attribute.g.as_deref()),
        )
    }

    /// Reads a list of integers that is the attribute `name` in older opsets, and the input at index `input` in newer
    /// ones.
    pub fn get_int_list(&mut self, name: &str, input: usize) -> ImportResult<Option<Vec<Size>>> {
        match (self.get_ints(name)?, self.get_optional_input(input)) {
            (Some(ints), _) => Ok(Some(ints.iter().map(|&int| int.into()).collect())),
            (None, input) => input.map(|input| self.read_sizes(input)).transpose(),
        }
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore_attributes(&self, names: &[&str]) {
        let attributes = self.proto.attribute.iter().zip(&self.is_read);
        attributes.filter(|(attribute, _)| names.contains(&&*attribute.name)).for_each(|(_, read)| read.set(true));
    }

    fn find_attribute(&self, name: &str, kind: AttributeType) -> ImportResult<Option<&'a AttributeProto>> {
        let Some(index) = self.proto.attribute.iter().position(|attribute| attribute.name == name) else {
            return Ok(None);
        };
        self.is_read[index].set(true);
        require!(self.proto.attribute[index].kind == kind as i32, "attribute `{name}` must be of type {kind:?}");
        Ok(Some(&self.proto.attribute[index]))
    }
}

/// Unwraps the `value` of the required attribute `name`.
pub fn require_attribute<T>(name: &str, value: Option<T>) -> ImportResult<T> {
    value.ok_or_else(|| format!("`{name}` is missing").into())
}

/// Converts `axis` to an index in `0..rank`. A negative value counts from the end.
pub fn normalize_axis(axis: i64, rank: usize) -> ImportResult<usize> {
    let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    index.filter(|&index| index < rank).ok_or_else(|| format!("axis {axis} is out of range for rank {rank}").into())
}

fn decode_utf8(bytes: &[u8]) -> ImportResult<&str> {
    str::from_utf8(bytes).map_err(|_| "an attribute is not UTF-8".into())
}

impl<'m> Deref for Node<'_, 'm> {
    type Target = Builder<'m>;

    fn deref(&self) -> &Builder<'m> {
        &self.scope.builder
    }
}

impl<'m> DerefMut for Node<'_, 'm> {
    fn deref_mut(&mut self) -> &mut Builder<'m> {
        &mut self.scope.builder
    }
}
