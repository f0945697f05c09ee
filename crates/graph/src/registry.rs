use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::attribute::{AttributeError, Attributes, from_attributes};
use crate::migration::Migration;
use crate::{AnyOp, Op, OpRef, ops};

/// Creates ops of one type from their attributes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Constructor {
    name: &'static str,
    pub version: u32,
    op_type: TypeId,
    construct: fn(&Attributes) -> Result<OpRef, AttributeError>,
}

impl Constructor {
    pub const fn new<T: Op>() -> Self {
        Self {
            name: T::NAME,
            version: T::VERSION,
            op_type: TypeId::of::<T>(),
            construct: |attributes| Ok(Arc::new(from_attributes::<T>(attributes)?)),
        }
    }
}

/// Constructs ops from their name, version and attributes.
#[derive(Clone, Debug, Default)]
pub struct Registry(BTreeMap<&'static str, BTreeMap<u32, Constructor>>);

/// An error from a [`Registry`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum RegistryError {
    #[error("version {version} of op `{name}` is already registered")]
    DuplicateOp { name: &'static str, version: u32 },
    #[error("there is no version {version} of op `{name}`; the known versions are {known:?}")]
    UnknownOp { name: String, version: u32, known: Vec<u32> },
    #[error("op `{name}`: {error}")]
    Attribute { name: String, error: AttributeError },
}

impl Registry {
    /// Creates an empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// A registry of everything in [`ops`].
    pub fn builtin() -> Self {
        let mut registry = Self::new();
        ops::register_all(&mut registry);
        registry
    }

    /// Adds `T` under its name and version.
    pub fn register<T: Op>(&mut self) -> Result<(), RegistryError> {
        if self.contains(T::NAME, T::VERSION) {
            return Err(RegistryError::DuplicateOp { name: T::NAME, version: T::VERSION });
        }
        self.0.entry(T::NAME).or_default().insert(T::VERSION, Constructor::new::<T>());
        Ok(())
    }

    /// Adds the ops of `other` that are not yet registered.
    pub fn merge(&mut self, other: &Self) {
        for (name, versions) in &other.0 {
            for (&version, &constructor) in versions {
                self.0.entry(name).or_default().entry(version).or_insert(constructor);
            }
        }
    }

    /// The names of its ops, sorted.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// Whether exactly that version of the op is known.
    pub fn contains(&self, name: &str, version: u32) -> bool {
        self.find_constructor(name, version).is_some()
    }

    /// Whether the type of `op` is registered, as opposed to another type of the same name.
    pub fn contains_op(&self, op: &dyn AnyOp) -> bool {
        let op_type = (op as &dyn Any).type_id();
        self.find_constructor(op.name(), op.version()).is_some_and(|constructor| constructor.op_type == op_type)
    }

    /// Constructs an op. The version must match exactly.
    ///
    /// The names and attributes under which earlier releases stored a built-in op are converted, unless `name` is
    /// registered for another op.
    pub fn create(&self, name: &str, version: u32, attributes: &Attributes) -> Result<OpRef, RegistryError> {
        let registered = self.find_constructor(name, version);
        let migration = Migration::find(name, version).filter(|Migration { target, .. }| match registered {
            Some(registered) => registered.op_type == target.op_type,
            None => self.contains(target.name, version),
        });
        let op = match (migration, registered) {
            (Some(row), _) => row.convert_attributes(attributes).and_then(|current| (row.target.construct)(&current)),
            (None, Some(registered)) => (registered.construct)(attributes),
            (None, None) => {
                let known = self.0.get(name).into_iter().flat_map(BTreeMap::keys).copied().collect();
                return Err(RegistryError::UnknownOp { name: name.into(), version, known });
            }
        };
        op.map_err(|error| RegistryError::Attribute { name: name.into(), error })
    }

    fn find_constructor(&self, name: &str, version: u32) -> Option<&Constructor> {
        self.0.get(name)?.get(&version)
    }
}
