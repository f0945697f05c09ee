//! The identifiers by which parts request weights.

use std::fmt;

use super::{Component, WeightRole};

/// Identifies a weight, or a scope that contains weights.
///
/// [`Self::with_role`] identifies a weight in any format. [`Self::join`] builds a literal tensor name, for a weight
/// that has no role: `Name::ENCODER.with_layer(0).join("gate")` is the tensor `encoder_l1_gate`, and
/// `Name::SHARED.join("head.weight")` is the tensor `head.weight`.
#[derive(Clone, Debug)]
pub struct Name {
    /// Such as `encoder` or `decoder`. `None` for a weight that several stacks share.
    pub stack: Option<&'static str>,
    /// The 0-based layer index.
    pub layer: Option<usize>,
    pub(crate) role: Option<WeightRole>,
    pub(crate) component: Component,
    /// The 0-based index of a dense layer within its feed-forward block.
    pub(crate) dense_index: usize,
    /// If there is no role, the part of the literal name that follows the stack and the layer.
    suffix: String,
}

impl Name {
    /// The scope of the only encoder.
    pub const ENCODER: Self = Self::new(Some("encoder"));
    /// The scope of the decoder.
    pub const DECODER: Self = Self::new(Some("decoder"));
    /// The scope of weights that belong to no stack.
    pub const SHARED: Self = Self::new(None);

    const fn new(stack: Option<&'static str>) -> Self {
        Self { stack, layer: None, role: None, component: Component::Weight, dense_index: 0, suffix: String::new() }
    }

    /// The scope of a whole part, such as `encoder2`.
    pub fn from_stack(stack: &'static str) -> Self {
        Self::new(Some(stack))
    }

    /// Returns this name within the layer with index `layer`.
    pub fn with_layer(&self, layer: usize) -> Self {
        Self { layer: Some(layer), ..self.clone() }
    }

    /// Returns the [`Component::Weight`] of `role` in this stack and layer.
    pub fn with_role(&self, role: WeightRole) -> Self {
        Self { layer: self.layer, role: Some(role), ..Self::new(self.stack) }
    }

    /// Returns another tensor of the same role, such as its bias. A literal name is unaffected.
    pub fn with_component(&self, component: Component) -> Self {
        Self { component, ..self.clone() }
    }

    /// Returns this scope or literal name, followed by an underscore and `part`.
    pub fn join(&self, part: impl fmt::Display) -> Self {
        let separator = if self.suffix.is_empty() { "" } else { "_" };
        Self { layer: self.layer, suffix: format!("{}{separator}{part}", self.suffix), ..Self::new(self.stack) }
    }

    /// The name of this stack's token embeddings, or of the shared ones if `shared`.
    pub fn embeddings(&self, shared: bool) -> Self {
        match (shared, self.is_decoder()) {
            (true, _) => Self::SHARED.with_role(WeightRole::SharedEmbedding),
            (false, true) => self.with_role(WeightRole::TargetEmbedding),
            (false, false) => self.with_role(WeightRole::SourceEmbedding),
        }
    }

    pub(crate) fn with_dense_index(self, dense_index: usize) -> Self {
        Self { dense_index, ..self }
    }

    pub(crate) fn is_decoder(&self) -> bool {
        self.stack == Self::DECODER.stack
    }
}

/// Displays a literal name as it is stored, and a role by its variant and component.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stack.map_or(Ok(()), |stack| write!(f, "{stack}_"))?;
        self.layer.map_or(Ok(()), |layer| write!(f, "l{}_", layer + 1))?;
        match self.role {
            Some(role) => write!(f, "{role:?}_{:?}", self.component),
            None => f.write_str(&self.suffix),
        }
    }
}
