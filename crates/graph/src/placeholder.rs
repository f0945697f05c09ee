use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::{Layout, Type};

/// The properties of a [`Placeholder`]'s tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// Unique among the placeholders of a graph.
    pub name: String,
    /// The tensor's type.
    pub ty: Type,
    /// The tensor's layout, if it is labelled.
    pub layout: Option<Layout>,
    /// Whether training updates it.
    pub trainable: bool,
}

impl Declaration {
    /// An unlabelled tensor that is not trained.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, layout: None, trainable: false }
    }
}

/// An input or output of a graph, to which each run binds a tensor.
///
/// Placeholders are compared by identity, which clones and passes preserve.
#[derive(Clone, Debug)]
pub struct Placeholder(Arc<Declaration>);

impl Placeholder {
    /// A new placeholder, unlabelled and not trained. Convert a [`Declaration`] for the other kinds.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Declaration::new(name, ty).into()
    }
}

impl From<Declaration> for Placeholder {
    fn from(declaration: Declaration) -> Self {
        Self(Arc::new(declaration))
    }
}

impl Deref for Placeholder {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        &self.0
    }
}

impl PartialEq for Placeholder {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Placeholder {}

impl Hash for Placeholder {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
