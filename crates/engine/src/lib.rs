//! The scheduler, which serves the requests of many clients in shared batches. It knows no model and no search rule.
//!
//! An [`Engine`] runs a worker on each core. A worker holds many sequences in one batch, and admits a waiting request
//! whenever one of them finishes. Each [`Client`] gets a fair share of the batches, and dropping a [`PendingResponse`]
//! cancels its request.
//!
//! A model plugs in as a [`StepRunner`] for incremental decoding, or as a [`BatchRunner`] for a single forward pass.

mod callbacks;
mod client;
mod client_queues;
mod decode_loop;
mod engine;
mod error;
pub mod fork;
mod job;
mod pending;
mod permit;
mod queue;
mod shares;
mod single_pass;
#[cfg(test)]
mod tests;

pub use client::Client;
pub use decode_loop::{DecodeRequest, SequenceState, StepRunner};
pub use engine::{Engine, EngineLimits};
pub use error::{Error, Result};
pub use job::{CompletionCallback, EngineRequest};
pub use pending::{PendingResponse, block_on};
pub use permit::{Permit, REQUEST_BYTES};
pub use single_pass::BatchRunner;
