//! Graph transformations. Each pass is a function from a graph to a new graph that computes the same results.

mod additive_weights;
mod bodies;
mod common_subexpressions;
mod composites;
mod constant_folding;
mod dead_code;
mod early_pooling;
mod f16_tables;
mod foreign;
mod fusion;
mod incremental;
mod layout_conversion;
mod rewriter;
mod sibling_linears;
mod training_matmuls;
mod transposes;

pub use additive_weights::add_additive_weights_output;
pub(crate) use bodies::ScanNode;
pub use bodies::{expose_matmuls, hoist_from_scans, transform_bodies};
pub use common_subexpressions::merge_common_subexpressions;
pub use composites::expand_composite;
pub use constant_folding::{find_constant_nodes, fold_constants};
pub use dead_code::{mark_dependencies, remove_dead_code};
pub use early_pooling::hoist_pooling;
pub use f16_tables::convert_tables_to_f16;
pub use foreign::expand_foreign_ops;
pub use fusion::{find_weight_name, fuse_linear_layers};
pub use incremental::{Incremental, make_incremental};
pub use layout_conversion::convert_layouts;
pub use rewriter::{Replacement, Rewriter, rewrite};
pub use sibling_linears::merge_sibling_linears;
pub use training_matmuls::fuse_training_matmuls;
pub use transposes::cancel_transposes;
