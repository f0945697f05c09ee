//! The context that a kernel receives in a run.

use std::collections::HashMap;
use std::sync::Mutex;

use tolka_graph::{Dim, Extents, Graph, Node, Op, Tensor, Value};
use tolka_kernels::{ComputeContext, Cpu, KvCache, Matrix, MatrixMut};
use tolka_runtime::memory::{Location, MemoryPlan};

use super::kernels::{BranchState, PackedOperands, RowMajorCache, ScanState};
use super::program::Program;

/// Provides the tensors of a graph's inputs in a run.
pub trait InputProvider: Sync {
    fn get_tensor(&self, input: usize) -> &Tensor;

    /// Whether an input of a scan's body is the same in all its steps.
    fn is_captured(&self, _input: usize) -> bool {
        false
    }
}

/// The values computed so far.
#[derive(Clone, Copy)]
pub struct RunValues<'a> {
    pub graph: &'a Graph,
    pub memory: &'a MemoryPlan,
    pub inputs: &'a dyn InputProvider,
    pub extents: &'a Extents,
    /// The arena. The buffers that the running kernel writes are missing from it.
    pub buffers: &'a [Option<Tensor>],
}

impl<'a> RunValues<'a> {
    pub fn extents(self) -> &'a Extents {
        self.extents
    }

    /// Returns the first dimension of `value`.
    pub fn get_row_dim(self, value: Value) -> &'a Dim {
        &self.graph.ty(value).dims[0]
    }

    /// Returns the tensor of `value`, which must not be a view or a cache.
    pub fn get_tensor(self, value: Value) -> &'a Tensor {
        let tensor = match self.memory.get_location(value) {
            Location::Input(input) => Some(self.inputs.get_tensor(*input)),
            Location::Constant => self.graph.as_constant(value).map(|constant| &constant.tensor),
            Location::Buffer(buffer) => self.buffers[*buffer].as_ref(),
            Location::Columns { .. } | Location::Cache(_) => None,
        };
        tensor.expect("loading checked that only kernels which can read views and caches are given them")
    }

    pub fn get_f32_slice(self, value: Value) -> &'a [f32] {
        self.get_tensor(value).as_slice()
    }

    /// Returns `value` as a row-major matrix over its last dimension.
    pub fn get_matrix(self, value: Value) -> Matrix<'a> {
        if let &Location::Columns { base, start } = self.memory.get_location(value) {
            let ((rows, stride), width) = (get_matrix_shape(self.get_tensor(base)), self.graph.ty(value).width());
            let data = self.get_f32_slice(base).get(start..).unwrap_or_default();
            return Matrix::strided(data, rows, width.expect("a slice has a fixed width"), stride);
        }
        let (rows, columns) = get_matrix_shape(self.get_tensor(value));
        Matrix::new(self.get_f32_slice(value), rows, columns)
    }
}

/// Returns `tensor` as a mutable row-major matrix over its last dimension.
pub fn as_matrix_mut(tensor: &mut Tensor) -> MatrixMut<'_> {
    let (rows, columns) = get_matrix_shape(tensor);
    MatrixMut::new(tensor.as_mut_slice(), rows, columns)
}

pub fn get_matrix_shape(tensor: &Tensor) -> (usize, usize) {
    tensor.shape().split_last().map_or((1, 1), |(&columns, outer)| (outer.iter().product(), columns))
}

/// What an executor keeps from run to run, apart from the arena.
pub struct Workspace {
    pub cpu: Cpu,
    pub compute: ComputeContext,
    pub caches: HashMap<String, KvCache>,
    pub has_f16_caches: bool,
    /// The sinusoids computed so far, by `width` and `exponent_divisor`.
    pub sinusoids: HashMap<(usize, usize), Vec<f32>>,
    pub row_ids: Vec<u32>,
    pub row_major_cache: RowMajorCache,
    /// The rows that [`StateWrite`](tolka_graph::ops::StateWrite) stored, by cache and id.
    pub states: HashMap<String, Vec<Vec<f32>>>,
    /// Reusable memory for scans. A running scan takes its entry out.
    pub scan_pool: Vec<ScanState>,
    /// Reusable memory for the bodies of conditionals and loops. A running body takes its entry out.
    pub body_pool: Vec<super::kernels::BodyState>,
    /// The packed right operand of the running batched matmul.
    pub panels: tolka_kernels::PackedOperand,
    pub packed_operands: PackedOperands,
    pub branches: Vec<Mutex<BranchState>>,
}

impl Workspace {
    pub fn new(cpu: Cpu, has_f16_caches: bool, row_major_cache: RowMajorCache) -> Self {
        Self {
            cpu,
            compute: ComputeContext::new(cpu),
            caches: HashMap::new(),
            has_f16_caches,
            sinusoids: HashMap::new(),
            row_ids: Vec::new(),
            row_major_cache,
            states: HashMap::new(),
            scan_pool: Vec::new(),
            body_pool: Vec::new(),
            panels: Default::default(),
            packed_operands: PackedOperands::default(),
            branches: Vec::new(),
        }
    }
}

/// The operands, results and workspace for running one node.
pub struct KernelContext<'a> {
    pub node: &'a Node,
    pub values: RunValues<'a>,
    /// The result tensors, already resized to their shapes.
    pub results: &'a mut [Tensor],
    /// A program for each of the node's bodies.
    pub bodies: &'a [Program],
    pub workspace: &'a mut Workspace,
}

impl<'a> KernelContext<'a> {
    /// Returns the node's op and inputs.
    pub fn get_op_and_inputs<T: Op>(&self) -> (&'a T, &'a [Value]) {
        (self.node.op().expect("the kernel was chosen for this op"), self.node.inputs())
    }
}
