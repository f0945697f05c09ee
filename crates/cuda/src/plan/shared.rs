//! What the graphs of a plan share: their constants, and the layout of their caches.

use std::collections::HashMap;

use tolka_graph::ops::{CacheRead, CacheWrite, Precision, StateRead, StateWrite};
use tolka_graph::{DType, Dim, Graph, Node, Source, Symbol, Tensor};
use tolka_runtime::Result;

use super::build_unsupported_error;
use super::requirements::{ALIGNMENT, DeviceLocation, MatrixView};
use crate::packing::round_up_to_tile;

/// The offsets of the constants in one buffer. Zeros follow each up to a multiple of [`ALIGNMENT`], which pads a bias
/// to whole tiles.
#[derive(Default)]
pub struct ConstantLayout {
    /// Keyed by the host address and length of a tensor's bytes, which its clones in different graphs share.
    entries: HashMap<(usize, usize), (usize, Tensor)>,
    /// The size of the buffer in bytes.
    pub len: usize,
}

impl ConstantLayout {
    pub fn new(graphs: &[Graph]) -> Self {
        let mut layout = Self::default();
        for (_, node) in collect_nodes(graphs) {
            let Source::Constant(constant) = &node.source else { continue };
            layout.entries.entry(get_tensor_key(&constant.tensor)).or_insert_with(|| {
                let offset = layout.len;
                layout.len += constant.tensor.bytes().len().next_multiple_of(ALIGNMENT);
                (offset, constant.tensor.clone())
            });
        }
        layout
    }

    pub fn get_location(&self, tensor: &Tensor) -> DeviceLocation {
        DeviceLocation::Constant(self.entries[&get_tensor_key(tensor)].0)
    }

    /// Iterates over the byte offset and the bytes of each constant.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.entries.values().map(|(offset, tensor)| (*offset, tensor.bytes()))
    }
}

fn get_tensor_key(tensor: &Tensor) -> (usize, usize) {
    (tensor.bytes().as_ptr().addr(), tensor.bytes().len())
}

/// The nodes of `graphs` and of their bodies, each with the graph that holds it.
fn collect_nodes(graphs: &[Graph]) -> Vec<(&Graph, &Node)> {
    let mut nodes = Vec::new();
    for graph in graphs {
        for node in graph.nodes() {
            nodes.push((graph, node));
            nodes.extend(node.application().into_iter().flat_map(|application| collect_nodes(&application.bodies)));
        }
    }
    nodes
}

/// The caches along one ragged dimension share their row ids, so those of one dtype are adjacent columns of one table.
pub struct CacheLayout {
    tables: Vec<CacheTable>,
    /// Each cache's table, first column and width.
    columns: HashMap<String, [usize; 3]>,
}

#[derive(Clone)]
pub struct CacheTable {
    /// The history dimension whose sequences list the table's row ids.
    pub dim: Dim,
    dtype: DType,
    width: usize,
}

impl CacheTable {
    pub fn row_bytes(&self) -> usize {
        self.width * self.dtype.size()
    }
}

impl CacheLayout {
    pub fn new(graphs: &[Graph], precision: Precision) -> Result<Self> {
        let (mut tables, mut columns) = (Vec::<CacheTable>::new(), HashMap::new());
        for (graph, node) in collect_nodes(graphs) {
            let Some((name, sequences)) = get_cache_names(node) else { continue };
            let is_state = node.op::<StateWrite>().is_some() || node.op::<StateRead>().is_some();
            let dtype = if is_state || precision == Precision::F32 { DType::F32 } else { DType::F16 };
            let rows = graph.ty(node.inputs().first().copied().unwrap_or(node.value()));
            let (dim, width) = (Dim::History(sequences.clone()), rows.width().expect("a cache has a fixed width"));
            let table = tables.iter().position(|table| table.dim == dim && table.dtype == dtype);
            let table = table.unwrap_or_else(|| {
                tables.push(CacheTable { dim, dtype, width: 0 });
                tables.len() - 1
            });
            let &mut [existing_table, _, existing_width] = columns.entry(name.to_owned()).or_insert_with(|| {
                tables[table].width += round_up_to_tile(width);
                [table, tables[table].width - round_up_to_tile(width), width]
            });
            if [existing_table, existing_width] != [table, width] {
                return Err(build_unsupported_error(node, format!("cache `{name}` is used with two different types")));
            }
        }
        Ok(Self { tables, columns })
    }

    /// The table and the columns of the cache that `node` reads or writes, if it has one.
    pub fn get_view(&self, node: &Node) -> Option<(usize, MatrixView)> {
        let [table, start, width] = self.columns[get_cache_names(node)?.0];
        let CacheTable { dtype, width: stride, .. } = self.tables[table];
        Some((
            table,
            MatrixView {
                location: DeviceLocation::CacheTable(table),
                dtype,
                offset: start,
                columns: width.into(),
                stride: stride.into(),
            },
        ))
    }

    pub fn into_tables(self) -> Vec<CacheTable> {
        self.tables
    }
}

/// Returns the name of the cache that `node` accesses, and that of the sequences whose tokens have rows in it.
fn get_cache_names(node: &Node) -> Option<(&str, &Symbol)> {
    let cache_write = node.op().and_then(|CacheWrite { cache }| Some((cache, node.types[0].dims[0].sequences()?)));
    let cache_read = node.op().map(|CacheRead { cache, sequences, .. }| (cache, sequences));
    let state_write = node.op().map(|StateWrite { cache, sequences }| (cache, sequences));
    let state_read = node.op().map(|StateRead { cache, sequences }| (cache, sequences));
    cache_write.or(cache_read).or(state_write).or(state_read).map(|(cache, sequences)| (cache.as_str(), sequences))
}
