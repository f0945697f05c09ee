//! Process-level concerns of training: signal handling, and distributed jobs that `mpirun` starts.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use tolka::TrainerBuilder;
use tolka_train::Outcome;

/// The signals that stop training. SIGINT must be first.
pub const STOP_SIGNALS: [c_int; 2] = [SIGINT, SIGTERM];
/// The environment variables in which Open MPI, and MPICH and Slurm, pass the number of processes.
const WORLD_SIZE_VARIABLES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// A signal stopped training after a checkpoint was saved.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; the same command resumes from the checkpoint")]
pub struct Interrupted {
    /// The exit status: 128 plus the signal number, as in shells.
    pub status: u8,
}

/// Runs training, and returns its outcome on rank 0 only. Each of `signals` saves a checkpoint and stops training.
pub fn train(builder: TrainerBuilder, signals: &[c_int]) -> Result<Option<Outcome>> {
    let (stop, received_signal) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(SIGTERM as usize)));
    let run = |builder: TrainerBuilder| -> Result<Outcome> {
        // Before training starts there is no state to save, so a signal terminates the process immediately.
        let is_preparing = Arc::new(AtomicBool::new(true));
        for &signal in signals {
            signal_hook::flag::register_conditional_default(signal, is_preparing.clone())?;
            signal_hook::flag::register_usize(signal, received_signal.clone(), signal as usize)?;
            signal_hook::flag::register(signal, stop.clone())?;
        }
        Ok(builder
            .stop(stop.clone())
            .on_start(move || is_preparing.store(false, Ordering::Relaxed))
            .build()?
            .train()?)
    };
    let is_distributed = WORLD_SIZE_VARIABLES.iter().any(|name| std::env::var(name).is_ok_and(|size| size != "1"));
    let (outcome, is_rank_zero) = if is_distributed { run_distributed(builder, run)? } else { (run(builder)?, true) };
    if outcome.interrupted {
        return Err(Interrupted { status: 128 + received_signal.load(Ordering::Relaxed) as u8 }.into());
    }
    Ok(is_rank_zero.then_some(outcome))
}

#[cfg(feature = "mpi")]
fn run_distributed(
    builder: TrainerBuilder,
    run: impl Fn(TrainerBuilder) -> Result<Outcome>,
) -> Result<(Outcome, bool)> {
    use tolka_train::Transport;

    let job = tolka_mpi::Job::initialize()?;
    let is_rank_zero = job.create_transport().rank() == 0;
    let outcome = run(builder.transport(Arc::new(job.create_transport())))?;
    job.finalize();
    Ok((outcome, is_rank_zero))
}

#[cfg(not(feature = "mpi"))]
fn run_distributed(_: TrainerBuilder, _: impl Fn(TrainerBuilder) -> Result<Outcome>) -> Result<(Outcome, bool)> {
    anyhow::bail!(
        "this tolka was built without MPI, so its processes cannot train together; build it with --features mpi"
    )
}
