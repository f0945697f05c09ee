//! Emits the macro definitions that specialize a kernel.
//!
//! Addresses are kernel arguments and never part of the source text, so the layers of a model share their kernels.

use std::fmt::Display;
use std::sync::OnceLock;

use tolka_graph::ops::Dropout;
use tolka_graph::{DType, Dim, Node, Value};
use tolka_runtime::Result;

use super::{ANY_ROWS, GridSize, Kernel, KernelArgument, Launch, LaunchKind, THREADS};
use crate::driver::KernelSource;
use crate::plan::build_unsupported_error;
use crate::plan::requirements::{DeviceLocation, MatrixView};
use crate::plan::storage::StoragePlanner;

pub struct KernelBuilder {
    text: String,
    arguments: Vec<KernelArgument>,
    pub shared_bytes: usize,
    pub threads_per_block: usize,
}

impl Default for KernelBuilder {
    fn default() -> Self {
        Self { text: String::new(), arguments: Vec::new(), shared_bytes: 0, threads_per_block: THREADS }
    }
}

impl KernelBuilder {
    pub fn push_code(&mut self, code: &str) -> &mut Self {
        self.text.extend([code, "\n"]);
        self
    }

    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.push_code(&format!("#define {name} ({value})"))
    }

    /// Defines `name` as a `Matrix` over the view.
    pub fn define_matrix(&mut self, name: &str, view: MatrixView) -> &mut Self {
        let matrix = self.format_matrix(view);
        self.define(name, matrix)
    }

    /// Defines `name` as the product of the sizes of `dims`.
    pub fn define_size(&mut self, name: &str, dims: &[Dim]) -> &mut Self {
        let size = self.format_size(dims);
        self.define(name, size)
    }

    /// Adds a kernel argument and returns the expression that reads it.
    pub fn add_argument(&mut self, argument: KernelArgument) -> String {
        self.arguments.push(argument);
        format!("args.values[{}]", self.arguments.len() - 1)
    }

    /// Returns an expression for the product of the sizes of `dims`, which is a constant if all are fixed.
    pub fn format_size(&mut self, dims: &[Dim]) -> String {
        let fixed = dims.iter().filter_map(Dim::fixed).fold(1, usize::saturating_mul);
        let dynamic_dims = dims.iter().filter(|dim| dim.fixed().is_none());
        dynamic_dims.fold(format!("{fixed}ll"), |size, dim| {
            format!("({size} * {})", self.add_argument(KernelArgument::Size(dim.clone())))
        })
    }

    /// Returns an expression for a CUDA `Matrix` over `view`.
    pub fn format_matrix(&mut self, view: MatrixView) -> String {
        let [columns, stride] = [&view.columns, &view.stride].map(|dim| self.format_size(std::slice::from_ref(dim)));
        format!(
            "Matrix<{}>({}, {columns}, {stride})",
            view.dtype.clone(),
            self.add_argument(KernelArgument::Address(view))
        )
    }

    /// Returns an expression for the CUDA `DropoutMask` of `dropout`, with the random key in `key`.
    pub fn format_dropout_mask(&mut self, dropout: &Dropout, key: MatrixView) -> String {
        let mask = dropout.make_mask(&Dropout::make_key_tensor(0));
        let [key, stream] = [KernelArgument::Address(key), KernelArgument::Constant(dropout.stream.into())]
            .map(|argument| self.add_argument(argument));
        format!("DropoutMask({key}, {stream}, {}u, {})", mask.threshold, format_f32_literal(mask.scale))
    }

    /// Returns the largest vector width, up to `max_width`, that is aligned for rows of `width` elements in every float
    /// view added so far.
    pub fn get_vector_width(&self, width: usize, max_width: usize) -> usize {
        // Scalars and column vectors are read one element at a time.
        let rows = self.iter_views().filter(|view| view.dtype.is_float() && (width <= 1 || view.columns != 1.into()));
        let bits = rows.fold(width | max_width, |bits, view| bits | view.offset | view.stride.fixed().unwrap_or(1));
        1 << bits.trailing_zeros()
    }

    pub fn iter_views(&self) -> impl Iterator<Item = &MatrixView> {
        self.arguments
            .iter()
            .filter_map(|argument| if let KernelArgument::Address(view) = argument { Some(view) } else { None })
    }

    /// Builds the launch. The kernel function is called `name`, which profilers show.
    pub fn build_launch(self, name: &'static str, row_dims: &[Dim], grid_size: GridSize) -> Launch {
        let Self { text, arguments, shared_bytes, threads_per_block } = self;
        let (argument_count, common) = (arguments.len(), include_str!("common.cu"));
        let text = format!(
            "#define KERNEL_NAME {name}\n#define BLOCK_SIZE {threads_per_block}\n\
             #define ARGUMENT_COUNT {argument_count}\n{common}{text}"
        );
        let kernel = Kernel {
            source: KernelSource { text, name, shared_bytes },
            function: OnceLock::new(),
            arguments,
            grid_size,
            threads_per_block,
        };
        Launch { row_dims: row_dims.to_vec(), row_range: ANY_ROWS, kind: LaunchKind::Kernel(kernel) }
    }
}

/// Returns a bit-exact CUDA expression for `value`, which may be infinite or NaN.
pub fn format_f32_literal(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

/// Returns the view of `value`, an input of `node`. Fails if it is a cache or has an unsupported dtype.
pub fn get_numeric_view(storage: &mut StoragePlanner<'_>, node: &Node, value: Value) -> Result<MatrixView> {
    let view = storage.get_view(value)?;
    if matches!(view.location, DeviceLocation::CacheTable(_)) {
        return Err(build_unsupported_error(node, "a cache can only be read as the keys and values of an attention"));
    }
    if !matches!(view.dtype, DType::F32 | DType::F16 | DType::Bf16 | DType::I32 | DType::I64) {
        return Err(build_unsupported_error(node, format!("its kernel does not support {} inputs", view.dtype)));
    }
    Ok(view)
}

/// Returns the width of `value`, which the op's type rule requires to be fixed.
pub fn get_fixed_width(storage: &StoragePlanner<'_>, value: Value) -> usize {
    storage.graph.ty(value).width().expect("the type rule fixes the width")
}
