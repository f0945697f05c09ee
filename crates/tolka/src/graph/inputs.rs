//! Binding a runner's inputs by name.

use std::collections::BTreeMap;
use std::fmt::Display;

use tolka_graph::{Dim, Error as GraphError, Placeholder, Sequences, Tensor, Type};
use tolka_runtime::{BindingError, Bindings};

use super::Runner;
use crate::{Error, Result};

/// The value of one input.
#[derive(Clone, Debug)]
pub enum Input {
    /// Sequences of ids, of any lengths. The rows of the outputs are concatenated in the same order, without padding.
    Ids(Vec<Vec<i32>>),
    /// A tensor, which is not copied. To a ragged input it is one sequence, or with one more dimension, several of
    /// the same length.
    Tensor(Tensor),
    /// For a ragged input: the concatenated rows of several sequences, and the length of each.
    Ragged(Tensor, Vec<usize>),
}

impl From<Tensor> for Input {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl Input {
    /// The tensor for an input of type `ty`, and the lengths of its sequences if it has any.
    fn into_rows(self, ty: &Type) -> (Tensor, Option<Vec<usize>>) {
        match self {
            Self::Ids(lines) => {
                let ids = lines.concat();
                (Tensor::new([ids.len()], ids), Some(lines.iter().map(Vec::len).collect()))
            }
            Self::Ragged(rows, lengths) => (rows, Some(lengths)),
            Self::Tensor(tensor) => match (ty.dims.first(), tensor.shape()) {
                (Some(Dim::Ragged(_)), &[count, length, ref rest @ ..])
                    if rest.len() + 1 == ty.rank() && tensor.dtype() == ty.dtype && !tensor.is_empty() =>
                {
                    let shape = [&[count * length], rest].concat();
                    (tensor.into_shape(shape), Some(vec![length; count]))
                }
                (Some(Dim::Ragged(_)), &[length, ..]) => (tensor, Some(vec![length])),
                _ => (tensor, None),
            },
        }
    }
}

impl Runner {
    /// Finds the input called `name`.
    pub fn input(&self, name: &str) -> Result<&Placeholder> {
        self.inputs().find(|input| input.name == name).ok_or_else(|| self.create_input_error(name, "is unknown"))
    }

    /// Bindings that are ready to [`run`](Self::run), from a value for each input's name.
    pub fn bind(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>) -> Result<Bindings> {
        let (mut bindings, mut ragged) = (Bindings::default(), BTreeMap::new());
        for (name, value) in inputs {
            let (name, input) = (name.as_ref(), self.input(name.as_ref())?);
            let (tensor, lengths) = value.into().into_rows(&input.ty);
            let row_count = tensor.shape().first().copied();
            bindings.insert(input, tensor).map_err(|error| self.convert_binding_error(error))?;
            let Some(lengths) = lengths else { continue };
            let Some(Dim::Ragged(dim_name)) = input.ty.dims.first() else {
                return Err(self.create_input_error(name, "takes a tensor, not sequences"));
            };
            let total = lengths.iter().try_fold(0_u32, |total, &length| total.checked_add(length.try_into().ok()?));
            if total.map(|total| total as usize) != row_count {
                return Err(self.create_input_error(name, "has lengths that do not add up to its rows"));
            }
            let sequences = Sequences::from_lengths(lengths);
            let (first, expected) = ragged.entry(dim_name).or_insert_with(|| (&input.name, sequences.clone()));
            if *expected != sequences {
                return Err(self.create_input_error(name, format_args!("needs the lengths of {first:?}")));
            }
            *bindings.extents.sequences_mut(dim_name) = sequences;
        }
        match bindings.learn_extents(self.graph().inputs()) {
            // The run derives some extents, and the caller may set others.
            Ok(()) | Err(BindingError::Graph(GraphError::UnknownExtent(_))) => Ok(bindings),
            Err(error) => Err(self.convert_binding_error(error)),
        }
    }

    fn convert_binding_error(&self, error: BindingError) -> Error {
        match error {
            BindingError::Unbound(name) => self.create_input_error(&name, "is missing"),
            BindingError::AlreadyBound(name) => self.create_input_error(&name, "is given twice"),
            BindingError::TypeMismatch { name, expected, actual: found }
            | BindingError::Graph(GraphError::InputMismatch { name, expected, found }) => {
                self.create_input_error(&name, format_args!("should be {expected}, but is {found}"))
            }
            other => other.into(),
        }
    }

    fn create_input_error(&self, name: &str, reason: impl Display) -> Error {
        let inputs: Vec<_> = self.inputs().map(|input| format!("{:?}: {}", input.name, input.ty)).collect();
        let inputs = if inputs.is_empty() { "no input".into() } else { inputs.join(", ") };
        Error::Input { name: name.into(), reason: reason.to_string(), inputs }
    }
}
