//! The CUDA backend of tolka. NVIDIA's libraries are loaded at run time, so it builds and starts without them.
//!
//! Each module uses only those before it in this list:
//!
//! - `driver` wraps NVIDIA's libraries, and `packing` defines the weight format.
//! - `plan` groups a graph's nodes and assigns memory to their values.
//! - `kernels` generates the CUDA source of each group.
//! - `program` runs those two stages on each graph. No step up to here needs a device.
//! - `executor` compiles the kernels and launches them, as one CUDA graph for each recurring batch size.
//! - `training_state` keeps a model's weights on the GPU and updates them there.
//! - `backend` implements the `Backend` trait.

mod backend;
mod driver;
mod executor;
mod kernels;
#[cfg(test)]
mod nvrtc_tests;
mod packing;
mod plan;
mod program;
mod training_state;

pub use backend::{CudaBackend, CudaOptions};
