//! Marian's recurrent models, and the recurrent blocks that replace a transformer's self-attention.
//!
//! No other format stores these architectures, so their weights have literal names instead of roles.

mod blocks;
mod cell;
mod characters;
mod decoder;
mod encoder;
mod projection;
mod recurrence;
mod types;

pub use types::{TYPES, create_autoregressive_block};
