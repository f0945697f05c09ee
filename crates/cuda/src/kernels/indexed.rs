//! The generic kernel, which computes each element of a result from a CUDA expression of its indices.
//!
//! An expression can use the element's flat `index`, its indices `i0`, `i1`, …, the inputs `X0`, `X1`, … and the
//! result `Y`.

use tolka_graph::{DType, Dim, Node};
use tolka_runtime::Result;

use super::builder::{KernelBuilder, get_numeric_view};
use super::{GridSize, Launch, MAX_THREADS, WARP_SIZE};
use crate::plan::build_unsupported_error;
use crate::plan::storage::StoragePlanner;

pub struct IndexedKernel {
    pub source: KernelBuilder,
    dims: Vec<Dim>,
    /// The number of threads that cooperate on one element.
    group_size: usize,
}

impl IndexedKernel {
    /// Creates a kernel that iterates over `dims`, with no matrices bound.
    pub fn from_dims(dims: &[Dim], storage: &mut StoragePlanner<'_>) -> Self {
        storage.disable_padding();
        Self { source: KernelBuilder::default(), dims: dims.into(), group_size: 1 }
    }

    /// Creates a kernel with the inputs and the result of `node` bound.
    pub fn from_node(node: &Node, storage: &mut StoragePlanner<'_>) -> Result<Self> {
        let (mut kernel, dtype) = (Self::from_dims(&node.types[0].dims, storage), node.types[0].dtype);
        if !matches!(dtype, DType::F32 | DType::F16 | DType::Bf16 | DType::I32 | DType::I64) {
            return Err(build_unsupported_error(node, format!("its kernel does not support {dtype} results")));
        }
        for (input_index, &input) in node.inputs().iter().enumerate() {
            kernel.source.define_matrix(&format!("X{input_index}"), get_numeric_view(storage, node, input)?);
        }
        kernel.source.define_matrix("Y", storage.allocate_result(node.value()));
        Ok(kernel)
    }

    pub fn get_index_names(&self) -> Vec<String> {
        (0..self.dims.len()).map(|axis| format!("i{axis}")).collect()
    }

    /// Returns an expression for the flat index of the element at `indices` in a tensor of `dims`.
    pub fn format_flat_index(&mut self, dims: &[Dim], indices: &[String]) -> String {
        let pairs = dims.chunks(1).zip(indices);
        pairs
            .fold("0ll".into(), |outer, (dim, index)| format!("({outer} * {} + {index})", self.source.format_size(dim)))
    }

    /// Like `format_flat_index`, for a tensor that is broadcast to `indices`.
    pub fn format_broadcast_index(&mut self, dims: &[Dim], indices: &[String]) -> String {
        let aligned_indices = dims.iter().zip(&indices[indices.len() - dims.len()..]);
        self.format_flat_index(
            dims,
            &Vec::from_iter(aligned_indices.map(|(dim, index)| if *dim == 1.into() { "0" } else { index }.into())),
        )
    }

    /// Returns expressions for the indices of the element at `flat_index` in a tensor of `dims`.
    pub fn unravel_index(&mut self, dims: &[Dim], flat_index: &str) -> Vec<String> {
        let index = |axis: usize| match (axis, self.source.format_size(&dims[axis + 1..])) {
            (0, inner) => format!("({flat_index} / {inner})"),
            (_, inner) => format!("({flat_index} / {inner} % {})", self.source.format_size(&dims[axis..=axis])),
        };
        (0..dims.len()).map(index).collect()
    }

    /// Chooses the number of threads per element for a reduction over `reduced_dims`.
    pub fn set_reduction_size(&mut self, reduced_dims: &[Dim]) {
        let is_short = reduced_dims
            .iter()
            .try_fold(1_usize, |product, dim| product.checked_mul(dim.fixed()?))
            .is_some_and(|n| n <= WARP_SIZE);
        self.group_size = match () {
            () if is_short => 1,
            () if self.dims.iter().all(|dim| *dim == 1.into()) => MAX_THREADS,
            () => WARP_SIZE,
        };
        self.source.threads_per_block = self.source.threads_per_block.max(self.group_size);
    }

    /// Builds the kernel that stores the expression `element`. It may call `reduce_sum`, `reduce_max` and
    /// `find_argmax` with the arguments `(start, end, TERM(…))`, where the term is an expression in `k`.
    pub fn build_from_expression(self, name: &'static str, element: &str) -> Launch {
        self.build_with_statements(name, "", element)
    }

    /// Like `build_from_expression`, but runs `statements` first.
    pub fn build_with_statements(self, name: &'static str, statements: &str, element: &str) -> Launch {
        self.build_from_statements(
            name,
            &format!("{statements}\nconst auto y = {element};\nif (threadIdx.x % GROUP_SIZE == 0) Y.set(index, y);"),
        )
    }

    /// Builds the kernel that runs `statements` for each element.
    pub fn build_from_statements(mut self, name: &'static str, statements: &str) -> Launch {
        let dims = self.dims.clone();
        let indices = self.unravel_index(&dims, "index").into_iter().enumerate();
        let indices: String = indices.map(|(axis, index)| format!("const i64 i{axis} = {index};\n")).collect();
        let Self { mut source, group_size, .. } = self;
        source.define("GROUP_SIZE", group_size).push_code(include_str!("indexed.cu"));
        source.push_code(&format!(
            "inline void compute_element(const Args& args, i64 index) {{\n{indices}{statements}\n}}"
        ));
        let grid_size = GridSize::one_per_rows(source.threads_per_block / group_size);
        source.build_launch(name, &dims, grid_size)
    }
}
