//! Imports ONNX models into tolka's graphs.
//!
//! Each operator has a short converter function in `ops` that adds graph ops through a `Builder`. The builder folds
//! constants and shape arithmetic, and fuses norms, activations and attention when their last op is added.

mod budget;
mod builder;
mod error;
mod node;
mod ops;
mod proto;
mod scope;
mod tensor;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use prost::Message;
use tolka_formats::{Error, Result, map_file};
use tolka_graph::{Graph, passes, require};

use self::error::ImportError;
use self::proto::{ModelProto, NodeProto};
use self::scope::{ModelContext, Scope};

/// The versions of ONNX's operator set that can be imported.
pub const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;

/// The maximum rank of a tensor.
const MAX_RANK: usize = 32;

/// The result of importing part of a model.
type ImportResult<T> = std::result::Result<T, ImportError>;

/// The names of the operators that can be imported, in alphabetical order.
pub fn list_operators() -> Vec<&'static str> {
    ops::iter_names().collect::<BTreeSet<_>>().into_iter().collect()
}

/// Imports the graph of an `.onnx` file. Its weights stay memory-mapped where their alignment allows.
pub fn import(path: &Path) -> Result<Graph> {
    import_with_files(path).map(|(graph, _)| graph)
}

/// Like [`import`], but also returns the external data files that were read.
pub fn import_with_files(path: &Path) -> Result<(Graph, Vec<PathBuf>)> {
    let file = map_file(path)?;
    let proto = decode_model(path, file.clone())?;
    let import = || {
        let graph = proto.graph.as_ref().ok_or("not an ONNX model: it has no graph")?;
        let model = ModelContext::new(path, &proto);
        model.budget.add_file(file.len());
        let opset = scope::find_opset_version(&proto.opset_import)?;
        let mut missing = BTreeSet::new();
        let nodes = graph.node.iter().chain(proto.functions.iter().flat_map(|function| &function.node));
        nodes.for_each(|node| find_unsupported(node, &model, &mut missing));
        require!(missing.is_empty(), "these operators are not supported: {}", Vec::from_iter(missing).join(", "));
        let opset = opset.ok_or("truncated or corrupt: it declares no ONNX opset version")?;
        let graph = passes::remove_dead_code(&Scope::import_main_graph(&model, graph, opset)?);
        Ok((graph?, model.tensors.list_files()))
    };
    import().map_err(|reason: ImportError| Error::invalid(path, reason))
}

/// Lists the external data files of the main graph's initializers, relative to the model's directory.
pub fn list_data_locations(path: &Path) -> Result<BTreeSet<String>> {
    let tensors = decode_model(path, map_file(path)?)?.graph.map(|graph| graph.initializer).unwrap_or_default();
    let external = tensors.iter().filter(|tensor| tensor.data_location == 1);
    let locations = external.map(|proto| tensor::get_location(proto).map(String::from));
    locations.collect::<ImportResult<_>>().map_err(|reason| Error::invalid(path, reason))
}

fn decode_model(path: &Path, file: tolka_graph::Bytes) -> Result<ModelProto> {
    struct Owner(tolka_graph::Bytes);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    ModelProto::decode(prost::bytes::Bytes::from_owner(Owner(file)))
        .map_err(|error| Error::invalid(path, format_args!("truncated, corrupt or not an ONNX model: {error}")))
}

fn find_unsupported(node: &NodeProto, model: &ModelContext<'_>, missing: &mut BTreeSet<String>) {
    if ops::find_operator(node).is_none() && model.find_function(node).is_none() {
        let domain = if proto::is_standard_domain(&node.domain) { String::new() } else { format!("{}.", node.domain) };
        missing.insert(domain + &node.op_type);
    }
    node.iter_subgraphs().flat_map(|body| &body.node).for_each(|node| find_unsupported(node, model, missing));
}
