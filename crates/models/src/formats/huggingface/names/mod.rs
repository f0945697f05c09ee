//! The name table of each model family.
//!
//! A table's optional prefix is the base model's module name, which only a model that was saved with a head has.

mod bart;
mod bert;
mod gpt2;
mod t5;

pub use bart::{BART, MARIAN_MT};
pub use bert::{BERT, DISTILBERT, MPNET, ROBERTA};
pub use gpt2::GPT2;
pub use t5::T5;
