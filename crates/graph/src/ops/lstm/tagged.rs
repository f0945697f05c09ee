//! Builds an [`Lstm`] from a table of tagged tensors, as OpenHarmony's Neural Network Runtime describes operations.

use super::Lstm;
use crate::{DType, Element, Op, Operands, Tensor, Type, TypeError};

/// The parameters of an LSTM. The discriminants are the runtime's tag values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LstmTag {
    Bidirectional = 93,
    HasBias,
    InputSize,
    HiddenSize,
    NumLayers,
    NumDirections,
    Dropout,
    ZoneoutCell,
    ZoneoutHidden,
    ProjSize,
}

impl LstmTag {
    /// Every tag, in ascending order.
    pub const ALL: [Self; 10] = [
        Self::Bidirectional,
        Self::HasBias,
        Self::InputSize,
        Self::HiddenSize,
        Self::NumLayers,
        Self::NumDirections,
        Self::Dropout,
        Self::ZoneoutCell,
        Self::ZoneoutHidden,
        Self::ProjSize,
    ];

    /// The dtype of the parameter's tensor.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bidirectional | Self::HasBias => DType::Bool,
            Self::Dropout | Self::ZoneoutCell | Self::ZoneoutHidden => DType::F32,
            _ => DType::I64,
        }
    }
}

/// An entry of a model's table of tensors.
#[derive(Clone, Debug)]
pub struct TaggedTensor {
    /// Which parameter it is, or [`DATA`](Self::DATA).
    pub tag: u32,
    /// The declared type.
    pub ty: Type,
    /// Its little-endian bytes, which only parameters need.
    pub buffer: Option<Vec<u8>>,
}

impl TaggedTensor {
    /// The tag of inputs and outputs.
    pub const DATA: u32 = 0;

    /// An input or an output.
    pub fn data(ty: Type) -> Self {
        Self { tag: Self::DATA, ty, buffer: None }
    }

    /// A parameter with its value.
    pub fn parameter(tag: LstmTag, value: &Tensor) -> Self {
        Self { tag: tag as u32, ty: Type::from_tensor(value), buffer: Some(value.bytes().to_vec()) }
    }
}

/// An error from a [`TaggedLstmBuilder`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TaggedError {
    #[error("the LSTM has already been built")]
    OperationForbidden,
    #[error(transparent)]
    InvalidParameter(#[from] InvalidParameter),
}

impl TaggedError {
    /// The runtime's return code.
    pub fn code(&self) -> u32 {
        match self {
            Self::OperationForbidden => 4,
            Self::InvalidParameter(_) => 2,
        }
    }
}

/// The causes of [`TaggedError::InvalidParameter`], in the order in which they are checked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum InvalidParameter {
    #[error("an LSTM has 6 inputs, or 7 with a projection, not {0}")]
    InputCount(usize),
    #[error("an LSTM has 3 outputs, not {0}")]
    OutputCount(usize),
    #[error("the {list} name tensor {index}, but there are only {tensors}")]
    IndexOutOfRange { list: &'static str, index: u32, tensors: usize },
    #[error("an LSTM has at most 10 parameters, not {0}")]
    ParameterCount(usize),
    #[error("tag {0} is not an LSTM parameter")]
    ForeignTag(u32),
    #[error("{tag:?} must be {}, not {found}", tag.dtype())]
    WrongType { tag: LstmTag, found: DType },
    #[error("{0:?} must have exactly one element")]
    NotScalar(LstmTag),
    #[error("{0:?} has no buffer of one element")]
    MissingBuffer(LstmTag),
    #[error("{0:?} is given twice")]
    RepeatedTag(LstmTag),
    #[error("{tag:?} is {value}, which is not a valid size")]
    OutOfRange { tag: LstmTag, value: i64 },
    #[error("tensor {0} is a parameter, but is used as an input or an output")]
    ParameterAsData(u32),
    #[error("tensor {0} is an output, but also an input or another output")]
    OutputReused(u32),
    /// The parameters' values, the inputs and the outputs disagree.
    #[error("{0}")]
    Operands(TypeError),
}

/// Validates the description of one LSTM. It can succeed only once. A failed build changes nothing and can be retried.
#[derive(Clone, Debug, Default)]
pub struct TaggedLstmBuilder {
    op: Option<Lstm>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
}

impl TaggedLstmBuilder {
    /// Takes three lists of indices into `tensors`. The parameters may come in any order, and all are optional.
    ///
    /// As in the runtime, a missing parameter is false or 0. Without [`LstmTag::HasBias`], the bias is ignored.
    pub fn build(
        &mut self,
        parameters: &[u32],
        inputs: &[u32],
        outputs: &[u32],
        tensors: &[TaggedTensor],
    ) -> Result<(), TaggedError> {
        if self.op.is_some() {
            return Err(TaggedError::OperationForbidden);
        }
        ensure(matches!(inputs.len(), 6 | 7), InvalidParameter::InputCount(inputs.len()))?;
        ensure(outputs.len() == 3, InvalidParameter::OutputCount(outputs.len()))?;
        let (input_tensors, output_tensors) =
            (look_up_tensors("inputs", inputs, tensors)?, look_up_tensors("outputs", outputs, tensors)?);
        ensure(parameters.len() <= LstmTag::ALL.len(), InvalidParameter::ParameterCount(parameters.len()))?;
        let op = from_parameters(&look_up_tensors("parameters", parameters, tensors)?)?;

        for (&index, tensor) in inputs.iter().chain(outputs).zip(input_tensors.iter().chain(&output_tensors)) {
            ensure(tensor.tag == TaggedTensor::DATA, InvalidParameter::ParameterAsData(index))?;
        }
        for (position, index) in outputs.iter().enumerate() {
            ensure(
                !inputs.contains(index) && !outputs[..position].contains(index),
                InvalidParameter::OutputReused(*index),
            )?;
        }
        let types: Vec<_> = input_tensors.iter().map(|tensor| &tensor.ty).collect();
        let results = op.infer(Operands { types: &types, bodies: &[] }).map_err(InvalidParameter::Operands)?;
        for (position, (result, TaggedTensor { ty, .. })) in results.iter().zip(output_tensors).enumerate() {
            ensure(
                result == ty,
                InvalidParameter::Operands(format!("output {position} must be {result}, not {ty}").into()),
            )?;
        }
        *self = Self { op: Some(op), inputs: inputs.to_vec(), outputs: outputs.to_vec() };
        Ok(())
    }

    /// "LSTM" once it is built.
    pub fn name(&self) -> Option<&'static str> {
        self.op.map(|_| "LSTM")
    }

    /// The op, once it is built, for [`Graph::apply_all`](crate::Graph::apply_all).
    pub fn primitive(&self) -> Option<Lstm> {
        self.op
    }

    /// The indices of the op's inputs.
    pub fn inputs(&self) -> &[u32] {
        &self.inputs
    }

    /// The indices of its outputs.
    pub fn outputs(&self) -> &[u32] {
        &self.outputs
    }
}

type ValidationResult<T> = Result<T, InvalidParameter>;

fn ensure(condition: bool, cause: InvalidParameter) -> ValidationResult<()> {
    if condition { Ok(()) } else { Err(cause) }
}

fn look_up_tensors<'a>(
    list: &'static str,
    indices: &[u32],
    tensors: &'a [TaggedTensor],
) -> ValidationResult<Vec<&'a TaggedTensor>> {
    let missing = |index| InvalidParameter::IndexOutOfRange { list, index, tensors: tensors.len() };
    indices.iter().map(|&index| tensors.get(index as usize).ok_or(missing(index))).collect()
}

fn from_parameters(parameters: &[&TaggedTensor]) -> ValidationResult<Lstm> {
    let mut buffers = ParameterBuffers(Vec::new());
    for &TaggedTensor { tag, ty, buffer } in parameters {
        let known = LstmTag::ALL.into_iter().find(|known| *known as u32 == *tag);
        let tag = known.ok_or(InvalidParameter::ForeignTag(*tag))?;
        ensure(ty.dtype == tag.dtype(), InvalidParameter::WrongType { tag, found: ty.dtype })?;
        ensure(ty.dims.iter().all(|dim| dim.fixed() == Some(1)), InvalidParameter::NotScalar(tag))?;
        let buffer = buffer.as_deref().filter(|buffer| buffer.len() == ty.dtype.size());
        let buffer = buffer.ok_or(InvalidParameter::MissingBuffer(tag))?;
        ensure(buffers.0.iter().all(|&(earlier, _)| earlier != tag), InvalidParameter::RepeatedTag(tag))?;
        buffers.0.push((tag, buffer));
    }
    let size = |tag| {
        let value: i64 = buffers.read_value(tag);
        usize::try_from(value).map_err(|_| InvalidParameter::OutOfRange { tag, value })
    };
    Ok(Lstm {
        bidirectional: buffers.read_value::<u8>(LstmTag::Bidirectional) != 0,
        has_bias: buffers.read_value::<u8>(LstmTag::HasBias) != 0,
        input_size: size(LstmTag::InputSize)?,
        hidden_size: size(LstmTag::HiddenSize)?,
        num_layers: size(LstmTag::NumLayers)?,
        num_directions: size(LstmTag::NumDirections)?,
        dropout: buffers.read_value(LstmTag::Dropout),
        zoneout_cell: buffers.read_value(LstmTag::ZoneoutCell),
        zoneout_hidden: buffers.read_value(LstmTag::ZoneoutHidden),
        proj_size: size(LstmTag::ProjSize)?,
        training: None,
    })
}

/// The parameters that were given, each with the bytes of one element.
struct ParameterBuffers<'a>(Vec<(LstmTag, &'a [u8])>);

impl ParameterBuffers<'_> {
    /// Reads the value of the parameter `tag`, or zero if it is absent.
    fn read_value<T: Element>(&self, tag: LstmTag) -> T {
        let found = self.0.iter().find(|&&(candidate, _)| candidate == tag);
        found.map_or(T::zeroed(), |(_, bytes)| bytemuck::pod_read_unaligned(bytes))
    }
}
