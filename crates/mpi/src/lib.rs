//! The MPI transport for distributed training under `mpirun`. Building it needs MPI's headers and libclang.

use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use tolka_train::{Error, Result, Transport};

/// The maximum number of values per all-reduce. It bounds the size of the send buffer, and MPI counts are 32-bit.
const MAX_MESSAGE_LEN: usize = 1 << 20;

/// This process's MPI environment. Only the thread that initialized it may finalize it.
///
/// If the process exits without [`Job::finalize`], `mpirun` terminates all other processes and fails.
pub struct Job(std::mem::ManuallyDrop<Universe>);

impl Job {
    /// Initializes MPI and waits for the other processes. It succeeds at most once per process.
    pub fn initialize() -> Result<Self> {
        // A second thread all-reduces gradients while the first one computes.
        match mpi::initialize_with_threading(Threading::Serialized) {
            Some((universe, level)) if level >= Threading::Serialized => {
                Ok(Self(std::mem::ManuallyDrop::new(universe)))
            }
            Some(_) => Err(Error::Other("this MPI library cannot be called from two threads".into())),
            None => Err(Error::Other("MPI is already initialized".into())),
        }
    }

    /// Finalizes MPI, which blocks until all other processes do so too.
    pub fn finalize(self) {
        drop(std::mem::ManuallyDrop::into_inner(self.0));
    }

    /// Creates the transport, which is valid until the job is finalized.
    pub fn create_transport(&self) -> MpiTransport {
        let world = self.0.world();
        MpiTransport { rank: world.rank() as usize, world_size: world.size() as usize }
    }
}

/// The collective operations over all processes of a [`Job`].
pub struct MpiTransport {
    rank: usize,
    world_size: usize,
}

impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.world_size
    }

    fn sum(&self, values: &mut [f32]) {
        let world = SimpleCommunicator::world();
        for chunk in values.chunks_mut(MAX_MESSAGE_LEN) {
            let send_buffer = chunk.to_vec();
            world.all_reduce_into(&send_buffer[..], chunk, SystemOperation::sum());
        }
    }

    fn broadcast(&self, bytes: &mut Vec<u8>) {
        let (world, mut len) = (SimpleCommunicator::world(), bytes.len() as u64);
        let root = world.process_at_rank(0);
        root.broadcast_into(&mut len);
        bytes.resize(len as usize, 0);
        root.broadcast_into(&mut bytes[..]);
    }
}
