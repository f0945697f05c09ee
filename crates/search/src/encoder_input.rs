//! The inputs of an encoder, and how they are checked against a graph and bound to it.

use tolka_graph::{DType, Placeholder, Tensor, Type};
use tolka_runtime::Bindings;

use crate::{Error, Result};

/// The input of one of a model's encoders.
#[derive(Clone, Debug, PartialEq)]
pub enum EncoderInput {
    /// Token ids, including any prefix and EOS token that the model expects.
    Tokens(Vec<u32>),
    /// A float tensor with one row for each position, such as the log-mel frames of speech.
    Features(Tensor),
}

impl EncoderInput {
    /// The number of positions: tokens, or rows of features.
    pub fn len(&self) -> usize {
        match self {
            Self::Tokens(ids) => ids.len(),
            Self::Features(features) => features.shape().first().copied().unwrap_or(0),
        }
    }

    /// Whether it has no position.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The token ids, or `None` for features.
    pub fn as_tokens(&self) -> Option<&[u32]> {
        match self {
            Self::Tokens(ids) => Some(ids),
            Self::Features(_) => None,
        }
    }

    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Tokens(ids) => bytemuck::cast_slice(ids),
            Self::Features(features) => features.bytes(),
        }
    }
}

/// Rejects `inputs` unless they match the count and the types of `placeholders`.
pub(crate) fn check_encoder_inputs(inputs: &[EncoderInput], placeholders: &[Placeholder]) -> Result<()> {
    if inputs.len() != placeholders.len() {
        return Err(Error::EncoderInputCount { expected: placeholders.len(), actual: inputs.len() });
    }
    for (index, (input, ty)) in inputs.iter().zip(placeholders.iter().map(|placeholder| &placeholder.ty)).enumerate() {
        let actual = match input {
            EncoderInput::Tokens(_) if ty.dtype == DType::I32 && ty.rank() == 1 => continue,
            EncoderInput::Features(features) if ty.matches_tensor(features) => continue,
            EncoderInput::Tokens(ids) => Type::new(DType::I32, [ids.len()]),
            EncoderInput::Features(features) => Type::from_tensor(features),
        };
        return Err(Error::EncoderInputType { index, expected: ty.clone(), actual });
    }
    Ok(())
}

/// Binds `placeholder` to the concatenation of checked `inputs`. The extents must already hold their lengths.
pub(crate) fn bind_encoder_inputs<'a>(
    bindings: &mut Bindings,
    placeholder: &Placeholder,
    inputs: impl Iterator<Item = &'a EncoderInput>,
) -> tolka_runtime::Result<()> {
    let (destination, mut offset) = (bindings.prepare(placeholder)?.bytes_mut(), 0);
    for bytes in inputs.map(EncoderInput::as_bytes) {
        destination[offset..][..bytes.len()].copy_from_slice(bytes);
        offset += bytes.len();
    }
    Ok(())
}
