//! Generates one fused kernel for a sequence of elementwise ops and at most one norm. Intermediate values stay in
//! registers.

use std::collections::HashMap;

use tolka_graph::ops::{CacheWrite, Dropout, Lookup, Norm, Sinusoids};
use tolka_graph::{DType, Dim, Node, Value};
use tolka_runtime::Result;

use super::builder::{KernelBuilder, format_f32_literal, get_fixed_width, get_numeric_view};
use super::elementwise::format_expression;
use super::{GridSize, Launch, THREADS, WARPS_PER_BLOCK};
use crate::plan::build_unsupported_error;
use crate::plan::groups::{BroadcastKind, get_iteration_value};
use crate::plan::requirements::{MatrixView, split_matrix_dims};
use crate::plan::storage::StoragePlanner;
use crate::plan::uploads::Upload;

const PARAMETERS: &str = "const Args& args, int row, int column, bool writes_results";

/// Builds a standalone kernel for the fused `nodes`.
pub fn build_launch(nodes: &[&Node], storage: &mut StoragePlanner<'_>) -> Result<Launch> {
    let (ty, mut source) = (storage.graph.ty(get_iteration_value(nodes[0])), KernelBuilder::default());
    let has_norm = nodes.iter().any(|node| node.op::<Norm>().is_some());
    let rows = if has_norm {
        WARPS_PER_BLOCK
    } else {
        (8 * THREADS).div_ceil(get_fixed_width(storage, get_iteration_value(nodes[0])))
    };
    source.define("ROWS_PER_BLOCK", rows);
    emit_fused_ops(nodes, None, storage, &mut source)?;
    Ok(source.build_launch(
        if has_norm { "fused_norm" } else { "fused_elementwise" },
        split_matrix_dims(ty).0,
        GridSize::one_per_rows(rows),
    ))
}

/// Emits the device function `run_fused_ops`. If it is the prologue of `linear` in the same kernel, that op's input is
/// stored to the matrix `X`.
pub fn emit_fused_ops(
    nodes: &[&Node],
    linear: Option<&Node>,
    storage: &mut StoragePlanner<'_>,
    source: &mut KernelBuilder,
) -> Result<()> {
    let ty = storage.graph.ty(get_iteration_value(nodes[0]));
    let last_node = linear.unwrap_or(nodes[nodes.len() - 1]);
    let x = linear.map(|linear| storage.lifetimes.get_base_value(linear.inputs()[0]));
    let (variables, code) = Default::default();
    let mut emitter = FusedEmitter { storage, source, dims: &ty.dims, variables, code, reads_bf16: false };
    let mut first_ops = None;
    for node in nodes {
        if let Some(norm) = node.op::<Norm>() {
            let x = emitter.emit_operand(node, node.inputs()[0])?;
            first_ops = Some(format!("{}return VECTOR_OF({x});", std::mem::take(&mut emitter.code)));
            emitter.emit_norm(norm, node)?;
        } else if node.op::<CacheWrite>().is_some() {
            emitter.emit_cache_write(node)?;
            continue;
        } else {
            let element = emitter.emit_element(node)?;
            emitter.emit_variable(node.value(), &format!("VECTOR_OF({element})"));
        }
        let name = &emitter.variables[&node.value()];
        if x == Some(node.value()) {
            emitter.code += &format!("X.store(row, column, {name});\n");
        }
        if emitter.storage.lifetimes.get_last_use(node.value()) > last_node.index() {
            let result = emitter.source.format_matrix(emitter.storage.allocate_result(node.value()));
            emitter.code += &format!("if (writes_results) {result}.store(row, column, {name});\n");
        }
    }

    let (FusedEmitter { code, reads_bf16, .. }, width) = (emitter, ty.width().expect("fused ops have a fixed width"));
    // 16-byte loads saturate the memory bandwidth.
    let vector_width = source.get_vector_width(width, if reads_bf16 { 8 } else { 4 });
    source
        .define("WIDTH", width)
        .define("VECTOR_WIDTH", vector_width)
        .define("HAS_NORM", u8::from(first_ops.is_some()));
    source.push_code(include_str!("elementwise.cu"));
    source.push_code(&match first_ops {
        Some(first_ops) => format!(
            "inline auto run_first_ops({PARAMETERS}) {{\n{first_ops}\n}}\n\
             inline void run_ops_after_norm({PARAMETERS}, Vector<f32, VECTOR_WIDTH> normalized) {{\n{code}}}"
        ),
        None => format!("inline void run_first_ops({PARAMETERS}) {{\n{code}}}"),
    });
    source.push_code(include_str!("fused_elementwise.cu"));
    Ok(())
}

struct FusedEmitter<'a, 'g> {
    storage: &'a mut StoragePlanner<'g>,
    source: &'a mut KernelBuilder,
    dims: &'g [Dim],
    /// The CUDA variable that holds each value emitted so far.
    variables: HashMap<Value, String>,
    code: String,
    reads_bf16: bool,
}

impl FusedEmitter<'_, '_> {
    /// Returns an expression for element `i` of the node's result.
    fn emit_element(&mut self, node: &Node) -> Result<String> {
        let inputs = node.inputs();
        if node.op::<Lookup>().is_some() {
            return self.emit_lookup(node);
        }
        if let Some(Sinusoids { width, exponent_divisor }) = node.op() {
            let positions = self.source.format_matrix(self.storage.get_view(inputs[0])?);
            return Ok(format!("compute_sinusoid<{width}, {exponent_divisor}>({positions}[row], column + i)"));
        }
        let x = self.emit_operand(node, inputs[0])?;
        if let Some(dropout) = node.op::<Dropout>() {
            let (mask, name) =
                (self.source.format_dropout_mask(dropout, self.storage.get_view(inputs[1])?), self.variables.len());
            self.code += &format!("const auto mask{name} = {mask};\n");
            return Ok(format!("{x} * mask{name}.get_factor(unsigned(row) * WIDTH + column + i)"));
        }
        let second = inputs.get(1).map(|&input| self.emit_operand(node, input)).transpose()?;
        Ok(format_expression(node, &x, &second.unwrap_or_default()))
    }

    /// Returns an expression for element `i` of `value`, and emits a load unless it is already in a variable.
    fn emit_operand(&mut self, node: &Node, value: Value) -> Result<String> {
        if !self.variables.contains_key(&value) {
            let view = get_numeric_view(self.storage, node, value)?;
            self.reads_bf16 |= view.dtype == DType::Bf16;
            let (view, load) = match BroadcastKind::from_operand(self.storage.graph.ty(value), self.dims)
                .expect("the op is fusible")
            {
                BroadcastKind::Scalar => return Ok(format!("{}.get(0, 0)", self.source.format_matrix(view))),
                BroadcastKind::Column => return Ok(format!("{}.get(row, 0)", self.source.format_matrix(view))),
                BroadcastKind::Row => (view.into_broadcast_row(), "load<VECTOR_WIDTH>(0, column)"),
                BroadcastKind::Full => (view, "load<VECTOR_WIDTH>(row, column)"),
            };
            let matrix = self.source.format_matrix(view);
            self.emit_variable(value, &format!("{matrix}.{load}"));
        }
        Ok(format!("{}[i]", self.variables[&value]))
    }

    fn emit_variable(&mut self, value: Value, expression: &str) {
        let name = format!("v{}", self.variables.len());
        self.code += &format!("const auto {name} = {expression};\n");
        self.variables.insert(value, name);
    }

    fn emit_lookup(&mut self, node: &Node) -> Result<String> {
        let &[table, ids] = node.inputs() else { unreachable!("a lookup has two inputs") };
        let ids = get_checked_ids(self.storage, node, ids, self.storage.graph.ty(table).dims[0].clone())?;
        let (ids, table) =
            (self.source.format_matrix(ids), self.source.format_matrix(get_numeric_view(self.storage, node, table)?));
        let name = format!("t{}", self.variables.len());
        self.code += &format!("const auto {name} = {table}.load<VECTOR_WIDTH>(max({ids}[row], 0), column);\n");
        Ok(format!("{ids}[row] < 0 ? 0.f : {name}[i]"))
    }

    fn emit_cache_write(&mut self, node: &Node) -> Result<()> {
        let x = self.emit_operand(node, node.inputs()[0])?;
        let ids = self.storage.add_integer_upload(
            Upload::NewCacheRows(self.storage.get_token_dim(node, &self.dims[0])?),
            &self.dims[0],
            1,
        );
        let ids = self.source.format_matrix(ids);
        let cache = self.source.format_matrix(self.storage.get_view(node.value())?);
        self.code += &format!(
            "if (int id = {ids}[row]; writes_results && id >= 0) {cache}.store(id, column, VECTOR_OF({x}));\n"
        );
        Ok(())
    }

    /// Emits the norm, which ends the device function `run_first_ops`. Its variables are out of scope after the
    /// norm.
    fn emit_norm(&mut self, norm: &Norm, node: &Node) -> Result<()> {
        self.source.define("CENTER", norm.center).define("EPSILON", format_f32_literal(norm.epsilon));
        for (name, input) in [("NORM_SCALE", 1), ("NORM_BIAS", 2)] {
            let view = node
                .inputs()
                .get(input)
                .map(|&value| get_numeric_view(self.storage, node, value))
                .transpose()?
                .map(MatrixView::into_broadcast_row);
            let load = view.map(|view| format!("{}.load<VECTOR_WIDTH>(0, column)", self.source.format_matrix(view)));
            self.source.define(name, load.as_deref().unwrap_or("VECTOR_OF(0.f)"));
        }
        self.variables.clear();
        self.emit_variable(node.value(), "normalized");
        Ok(())
    }
}

/// Returns the view of the `ids` that `node` reads, and adds a host check that they are below `rows`.
pub fn get_checked_ids(storage: &mut StoragePlanner<'_>, node: &Node, ids: Value, rows: Dim) -> Result<MatrixView> {
    if rows == 0.into() {
        return Err(build_unsupported_error(node, "its table is empty"));
    }
    let host_tensor = storage.get_host_tensor(node, ids)?;
    storage.add_check(move |bindings| {
        let max_id = host_tensor.evaluate(bindings)?.as_slice::<i32>().iter().copied().max();
        Ok(Lookup::resolve_row(max_id.unwrap_or(-1), bindings.extents.resolve_size(&rows)?).map(drop)?)
    });
    storage.get_view(ids)
}
