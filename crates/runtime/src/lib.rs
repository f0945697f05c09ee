//! Turns graphs into plans and runs them: the [`Backend`] trait, lowering, memory planning and bindings.

mod backend;
pub mod bindings;
mod error;
mod learner;
mod lock;
mod lowering;
pub mod memory;
pub mod optimizer;
pub mod pool;
mod slots;
pub mod training_state;

pub use backend::{Backend, DeviceCapacity, Executor, OutputCallback, PassObserver, Plan, Precisions};
pub use bindings::{BindingError, Bindings};
pub use error::{Error, ErrorKind, Result};
pub use learner::{Batch, BatchLoss, Learner, Step, lower_training_graphs};
pub use lock::lock;
pub use lowering::{Lowering, NamedPass, lower, lower_for_training, lower_observed};
pub use pool::TensorPool;
pub use slots::{CacheAllocator, CacheSlot};
