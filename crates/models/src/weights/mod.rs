//! How a weight is identified. A layer requests a [`Name`] with a [`WeightRole`], and the [`NameTable`] of the model's
//! format or family maps it to a tensor in the file.

mod name;
mod role;
mod table;

pub use name::Name;
pub use role::{Block, Component, ProcessSite, WeightRole};
pub use table::{NameRow, NameTable, WeightStorage};
