//! Assigns GPU memory to each value, and lists what the host must upload for a run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tolka_graph::ops::{CacheRead, CacheWrite, Positions, RelabelBatch, Slice};
use tolka_graph::passes::Rewriter;
use tolka_graph::{DType, Dim, Error, Graph, Node, Source, Type, Value};
use tolka_runtime::{Bindings, Result};

use super::lifetimes::Lifetimes;
use super::requirements::{DeviceLocation, MatrixView, RunRequirements, Section, SectionRole, split_matrix_dims};
use super::rounding::RoundToBf16;
use super::shared::{CacheLayout, ConstantLayout};
use super::uploads::{HostTensor, RaggedAxis, Upload};
use super::{ResidentTensors, build_unsupported_error, is_one_of};
use crate::packing::round_up_to_tile;

/// Assigns memory to the values of one graph, one node group at a time.
pub struct StoragePlanner<'a> {
    pub graph: &'a Graph,
    pub multiprocessor_count: usize,
    pub residents: &'a ResidentTensors,
    pub lifetimes: Lifetimes<'a>,
    pub requirements: RunRequirements,
    constants: &'a ConstantLayout,
    caches: &'a CacheLayout,
    /// For each enclosing ragged scan, its step dimension and the dimension that it runs along.
    scan_dims: Vec<(Dim, Dim)>,
    /// The results that an output is a view of.
    downloads: HashSet<Value>,
    views: HashMap<Value, MatrixView>,
    /// For each section, the last node that reads its current value.
    last_uses: Vec<usize>,
    group_start: usize,
}

impl<'a> StoragePlanner<'a> {
    pub fn new(
        graph: &'a Graph,
        multiprocessor_count: usize,
        shared: (&'a ConstantLayout, &'a CacheLayout),
        residents: &'a ResidentTensors,
    ) -> Self {
        let (lifetimes, (constants, caches)) = (Lifetimes::new(graph, false), shared);
        let (mut views, mut downloads) = (HashMap::new(), HashSet::new());
        for (input, value) in graph.inputs() {
            views.extend(residents.get(&input.name).map(|view| (*value, view.clone())));
        }
        for (output, value) in graph.outputs() {
            let base = lifetimes.get_base_value(*value);
            let is_full_tensor =
                graph.ty(base).width() == output.ty.width() && lifetimes.get_storage_dtype(base) == output.ty.dtype;
            match residents.get(&output.name) {
                // The producer's kernel writes directly to the resident tensor.
                Some(view) if is_full_tensor && graph.producer(base).application().is_some() => {
                    views.insert(base, view.clone());
                }
                Some(_) => {}
                None => _ = downloads.insert(base),
            }
        }
        let mut requirements = RunRequirements::default();
        let types = || graph.nodes().iter().flat_map(|node| &node.types);
        types().flat_map(|ty| &ty.dims).for_each(|dim| add_dynamic_dim(&mut requirements.dynamic_dims, dim));
        types().flat_map(|ty| ty.dims.first()).for_each(|dim| add_dynamic_dim(&mut requirements.paddable_dims, dim));
        let has_formulas = requirements.dynamic_dims.iter().any(|dim| matches!(dim, Dim::Formula(_)));
        if has_formulas
            || types().flat_map(|ty| ty.dims.iter().skip(1)).any(|dim| requirements.paddable_dims.contains(dim))
        {
            requirements.paddable_dims.clear();
        }
        let (scan_dims, last_uses, group_start) = Default::default();
        Self {
            graph,
            multiprocessor_count,
            residents,
            lifetimes,
            requirements,
            constants,
            caches,
            scan_dims,
            downloads,
            views,
            last_uses,
            group_start,
        }
    }

    /// Calls `build` with a planner for the scan body `body`, whose sections are not shared with any other graph.
    ///
    /// For a ragged scan, `step` holds its step dimension and the dimension that it runs along. `build` must call
    /// [`set_input_view`](Self::set_input_view) or [`allocate_result`](Self::allocate_result) for each body input.
    pub fn with_scan_body<T>(
        &mut self,
        body: &'a Graph,
        step: Option<(Dim, Dim)>,
        build: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut inner = Self {
            graph: body,
            lifetimes: Lifetimes::new(body, true),
            last_uses: vec![usize::MAX; self.requirements.sections.len()],
            requirements: std::mem::take(&mut self.requirements),
            scan_dims: self.scan_dims.iter().cloned().chain(step).collect(),
            downloads: HashSet::new(),
            views: HashMap::new(),
            group_start: 0,
            ..*self
        };
        for dim in body.nodes().iter().flat_map(|node| &node.types).flat_map(|ty| &ty.dims) {
            let dim = inner.get_max_dim(dim);
            add_dynamic_dim(&mut inner.requirements.dynamic_dims, &dim);
        }
        let built = build(&mut inner);
        self.requirements = inner.requirements;
        self.last_uses.resize(self.requirements.sections.len(), usize::MAX);
        built
    }

    pub fn set_input_view(&mut self, input: Value, view: MatrixView) {
        self.views.insert(input, view);
    }

    pub fn into_requirements(self) -> RunRequirements {
        self.requirements
    }

    /// Frees the sections that no node from `first_node` on reads, so a group's results never overwrite its inputs.
    pub fn begin_group(&mut self, first_node: usize) {
        self.group_start = first_node;
    }

    /// Disables row padding for the whole graph, because a kernel needs exact sizes.
    pub fn disable_padding(&mut self) {
        self.requirements.paddable_dims.clear();
    }

    pub fn add_check(&mut self, check: impl Fn(&Bindings) -> Result<(), tolka_runtime::Error> + Send + Sync + 'static) {
        self.requirements.checks.push(Box::new(check));
    }

    /// Adds a check that the size of `rows` equals the size of `sequences`, as `node` requires.
    pub fn add_row_count_check(&mut self, node: &Node, [rows, sequences]: [Dim; 2]) {
        let op = node.application().expect("the node is an op").op.name();
        self.add_check(move |bindings| {
            match [bindings.extents.resolve_size(&rows)?, bindings.extents.resolve_size(&sequences)?] {
                [a, b] if a == b => Ok(()),
                [a, b] => Err(Error::Value { op, reason: format!("{a} rows do not match {b} sequences") }.into()),
            }
        });
    }

    /// Whether the results of `node` are available without a kernel: inputs, constants, host results and views.
    pub fn needs_no_launch(&self, node: &Node) -> bool {
        node.application().is_none()
            || self.lifetimes.is_host_computed(node)
            || self.lifetimes.get_view_source(node).is_some()
            || node.op::<CacheRead>().is_some()
            || self.is_weight_rounding(node)
    }

    fn is_weight_rounding(&self, node: &Node) -> bool {
        let is_weight = |x: &Value| {
            self.views.get(&self.lifetimes.get_base_value(*x)).is_some_and(|x| x.location == DeviceLocation::Weights)
        };
        node.op::<RoundToBf16>().is_some() && node.inputs().iter().all(is_weight)
    }

    /// Returns the view of an input, a constant, a history or an earlier result.
    pub fn get_view(&mut self, value: Value) -> Result<MatrixView> {
        let (node, ty) = (self.graph.producer(value), self.graph.ty(value));
        if let Some(view) = self.views.get(&value) {
            return Ok(view.clone());
        }
        let view = if is_one_of!(node, CacheWrite, CacheRead) {
            self.get_cache_view(node)
        } else if let Some(x) = self.lifetimes.get_view_source(node) {
            if node.op::<RelabelBatch>().is_some() {
                self.add_row_count_check(node, [self.graph.ty(x), ty].map(|ty| ty.dims[0].clone()));
            }
            let (view, column_offset) =
                (self.get_view(x)?, Slice::match_fixed_range(self.graph, node).map_or(0, |(_, range)| range.start));
            MatrixView { offset: view.offset + column_offset, columns: split_matrix_dims(ty).1, ..view }
        } else if self.is_weight_rounding(node) {
            MatrixView { location: DeviceLocation::Bf16Weights, dtype: DType::Bf16, ..self.get_view(node.inputs()[0])? }
        } else if let Source::Constant(constant) = &node.source {
            MatrixView::new_dense(self.constants.get_location(&constant.tensor), ty)
        } else {
            let host_tensor = self.get_host_tensor(node, value)?;
            self.add_upload(Upload::Tensor(host_tensor), ty)
        };
        self.views.insert(value, view.clone());
        Ok(view)
    }

    /// The columns of the cache that `node` reads or writes.
    pub fn get_cache_view(&mut self, node: &Node) -> MatrixView {
        let (table, view) = self.caches.get_view(node).expect("the op has a cache");
        if !self.requirements.cache_tables.contains(&table) {
            self.requirements.cache_tables.push(table);
        }
        view
    }

    /// Returns how the host obtains `value`, which `reader` requires on the host.
    pub fn get_host_tensor(&self, reader: &Node, value: Value) -> Result<HostTensor> {
        let node = self.graph.producer(value);
        match &node.source {
            _ if node.op::<Positions>().is_some() => {
                Ok(HostTensor::Positions(self.get_token_dim(node, &node.types[0].dims[0])?))
            }
            Source::Input(input) if !self.views.contains_key(&value) || self.lifetimes.is_host_computed(node) => {
                Ok(HostTensor::Input(input.clone()))
            }
            _ if self.lifetimes.is_host_computed(node) => {
                let mut subgraph = Rewriter::new(self.graph);
                let result = subgraph.import(value)?;
                subgraph.new.output("integers for the GPU", result)?;
                Ok(HostTensor::Computed(Arc::new(subgraph.new)))
            }
            _ => Err(build_unsupported_error(
                reader,
                "integer values must depend only on graph inputs, outside any scan",
            )),
        }
    }

    /// Classifies the ragged `dim` as a token dimension or as the step dimension of an enclosing scan.
    pub fn resolve_ragged_axis(&self, dim: &Dim) -> RaggedAxis {
        let step = self.scan_dims.iter().rfind(|(step, _)| step == dim);
        step.map_or_else(|| RaggedAxis::Tokens(dim.clone()), |(_, scanned)| RaggedAxis::ScanStep(scanned.clone()))
    }

    /// Returns the ragged `dim` along which `node` operates. Fails if it is the step dimension of a scan.
    pub fn get_token_dim(&self, node: &Node, dim: &Dim) -> Result<Dim> {
        match self.resolve_ragged_axis(dim) {
            RaggedAxis::Tokens(dim) => Ok(dim),
            RaggedAxis::ScanStep(_) => {
                Err(build_unsupported_error(node, "its kernel does not support the step dimension of a scan"))
            }
        }
    }

    pub fn add_upload(&mut self, upload: Upload, ty: &Type) -> MatrixView {
        let section = self.build_section(SectionRole::Upload(upload), ty.dtype, &ty.dims);
        let existing = self.requirements.sections.iter().position(|other| *other == section);
        MatrixView::new_dense(self.occupy_section(existing, section, usize::MAX), ty)
    }

    /// Adds an i32 upload of the shape `[rows, columns]`.
    pub fn add_integer_upload(&mut self, upload: Upload, rows: &Dim, columns: usize) -> MatrixView {
        self.add_upload(upload, &Type::new(DType::I32, [rows.clone(), columns.into()]))
    }

    /// Allocates the view of a result of the current group.
    pub fn allocate_result(&mut self, value: Value) -> MatrixView {
        if let Some(view) = self.views.get(&value) {
            return view.clone();
        }
        let role = if self.downloads.contains(&value) { SectionRole::Download } else { SectionRole::Scratch };
        let ty = Type { dtype: self.lifetimes.get_storage_dtype(value), ..self.graph.ty(value).clone() };
        let view = self.allocate_or_reuse(role, &ty, self.lifetimes.get_last_use(value));
        self.views.insert(value, view.clone());
        view
    }

    /// Returns the view from which an output that is now in `view` is downloaded.
    pub fn allocate_download(&mut self, view: &MatrixView, ty: &Type) -> MatrixView {
        if let DeviceLocation::Section(index) = view.location
            && self.requirements.sections[index].role == SectionRole::Download
            && view.dtype == ty.dtype
        {
            view.clone()
        } else {
            self.allocate_or_reuse(SectionRole::Download, ty, usize::MAX)
        }
    }

    /// Allocates f32 scratch memory that only `node` uses.
    pub fn allocate_scratch(&mut self, node: &Node, dims: impl IntoIterator<Item = Dim>) -> MatrixView {
        self.allocate_or_reuse(SectionRole::Scratch, &Type::new(DType::F32, dims), node.index())
    }

    /// Allocates a section for `ty`, or reuses a free one. Rows of a fixed width are padded to whole tiles.
    fn allocate_or_reuse(&mut self, role: SectionRole, ty: &Type, last_use: usize) -> MatrixView {
        let (rows, columns) = split_matrix_dims(ty);
        let stride = ty.width().map_or_else(|| columns.clone(), |width| round_up_to_tile(width).into());
        let section = self.build_section(role, ty.dtype, &[rows, std::slice::from_ref(&stride)].concat());
        let mut sections = self.requirements.sections.iter().zip(&self.last_uses);
        let free = sections.position(|(other, &last_use)| last_use < self.group_start && *other == section);
        MatrixView { stride, ..MatrixView::new_dense(self.occupy_section(free, section, last_use), ty) }
    }

    fn build_section(&mut self, role: SectionRole, dtype: DType, dims: &[Dim]) -> Section {
        let dims: Vec<_> = dims.iter().map(|dim| self.get_max_dim(dim)).collect();
        dims.iter().for_each(|dim| add_dynamic_dim(&mut self.requirements.dynamic_dims, dim));
        Section { role, dtype, dims }
    }

    /// Returns an upper bound of `dim`: the batch dimension for a scan's step dimension, and otherwise `dim` itself.
    fn get_max_dim(&self, dim: &Dim) -> Dim {
        match self.resolve_ragged_axis(dim) {
            RaggedAxis::ScanStep(scanned) => to_batch_dim(&scanned),
            RaggedAxis::Tokens(dim) => dim,
        }
    }

    fn occupy_section(&mut self, existing: Option<usize>, section: Section, last_use: usize) -> DeviceLocation {
        let index = existing.unwrap_or_else(|| {
            self.requirements.sections.push(section);
            self.last_uses.push(0);
            self.last_uses.len() - 1
        });
        self.last_uses[index] = last_use;
        DeviceLocation::Section(index)
    }
}

/// The dimension that has a row for each sequence of a ragged one.
pub fn to_batch_dim(dim: &Dim) -> Dim {
    Dim::Batch(dim.sequences().expect("the dimension is ragged").clone())
}

/// Adds `dim` to `dims` if its size is resolved at run time. History dimensions are skipped, since they size no section
/// or launch.
fn add_dynamic_dim(dims: &mut Vec<Dim>, dim: &Dim) {
    if !matches!(dim, Dim::Fixed(_) | Dim::History(_)) && !dims.contains(dim) {
        dims.push(dim.clone());
    }
}
