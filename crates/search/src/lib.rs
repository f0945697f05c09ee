//! Decoding strategies, logits processors and scoring, which run on an [`Engine`](tolka_engine::Engine).
//!
//! The config of a [`Request`] selects greedy search, sampling, or beam search with the semantics of either Marian or
//! transformers. Requests with different strategies share a batch. On the CPU, no result depends on the other sequences
//! in the batch.

mod backpointers;
mod decoder;
mod encoder_input;
mod error;
mod hypotheses;
mod logits_processor;
mod request;
mod runner;
mod scoring;
mod selection;
mod step_input;
mod strategies;
mod streaming;

pub use decoder::DecoderPlan;
pub use encoder_input::EncoderInput;
pub use error::{Error, Result};
pub use request::{Hypothesis, Request, StopCriteria, TokenCallback};
pub use scoring::{ScoringPlan, ScoringRequest};
pub use selection::{AlignmentConfig, add_selection};
pub use tolka_generation::GenerationConfig;
