//! The passes that every backend runs.

use tolka_graph::layout::{self, Canonical, Policy};
use tolka_graph::ops::{Lstm, Precision};
use tolka_graph::{Dim, Graph, Registry, Tensor, passes, verify};

use crate::{PassObserver, Precisions, Result};

/// A pass with the name under which it is observed.
pub type NamedPass<'a> = (&'static str, &'a dyn Fn(&Graph) -> Result<Graph>);

/// Fuses matmuls, converts weights to the layouts that `policy` requires, and folds constants.
pub fn lower(graph: &Graph, precisions: &Precisions, policy: &dyn Policy) -> Result<Graph> {
    lower_observed(graph, precisions, policy, &mut |_, _| ())
}

/// Like [`lower`], but calls `observe` after each pass.
pub fn lower_observed(
    graph: &Graph,
    precisions: &Precisions,
    policy: &dyn Policy,
    observe: PassObserver<'_>,
) -> Result<Graph> {
    Lowering { precisions, policy, backend_passes: &[] }.run(graph, observe)
}

/// The backend-specific parameters of the common passes.
pub struct Lowering<'a> {
    /// The precision of each matmul.
    pub precisions: &'a Precisions,
    /// The layouts that the kernels require.
    pub policy: &'a dyn Policy,
    /// Passes that run on the primitive ops, before any fusion.
    pub backend_passes: &'a [NamedPass<'a>],
}

impl Lowering<'_> {
    /// Runs the passes on `graph`, and calls `observe` after each.
    pub fn run(&self, graph: &Graph, observe: PassObserver<'_>) -> Result<Graph> {
        let Self { precisions, policy, backend_passes } = *self;
        let is_low_precision = precisions.default_precision != Precision::F32;
        let simplify: &[NamedPass<'_>] = &[
            // Fusion discards the names of dimensions, so layouts are repaired first.
            ("repair_layouts", &repair_layouts),
            ("expand_foreign_ops", &|graph| Ok(passes::expand_foreign_ops(graph, &Registry::builtin())?)),
            ("expand_lstm", &|graph| Ok(passes::expand_composite::<Lstm>(graph)?)),
            ("remove_dead_code", &|graph| check_sizes(passes::remove_dead_code(graph)?)),
            ("cancel_transposes", &|graph| Ok(passes::cancel_transposes(graph)?)),
        ];
        let fuse: &[NamedPass<'_>] = &[
            ("hoist_from_scans", &|graph| Ok(passes::hoist_from_scans(graph)?)),
            ("lower_bodies", &|graph| passes::transform_bodies(graph, |body| self.run(body, &mut |_, _| ()))),
            ("merge_common_subexpressions", &|graph| Ok(passes::merge_common_subexpressions(graph)?)),
            ("fuse_linear_layers", &|graph| {
                Ok(passes::fuse_linear_layers(graph, |weights| precisions.get_precision(weights))?)
            }),
            ("merge_sibling_linears", &|graph| Ok(passes::merge_sibling_linears(graph)?)),
            ("convert_layouts", &|graph| Ok(passes::convert_layouts(graph, policy)?)),
            // Tied layers now convert the same weights several times.
            ("merge_conversions", &|graph| Ok(passes::merge_common_subexpressions(graph)?)),
            // Folding comes late, so that each weight is converted from its file to its final format in one step.
            ("fold_constants", &|graph| Ok(passes::fold_constants(&passes::remove_dead_code(graph)?)?)),
            ("convert_tables_to_f16", &|graph| {
                Ok(if is_low_precision { passes::convert_tables_to_f16(graph)? } else { graph.clone() })
            }),
        ];
        let mut pipeline = simplify.iter().chain(backend_passes).chain(fuse);
        pipeline.try_fold(graph.clone(), |graph, (name, pass)| pass(&graph).inspect(|after| observe(name, after)))
    }
}

/// Inserts transposes where dimension names disagree, and rejects layouts that no permutation reconciles. Encodings are
/// left to the backend.
fn repair_layouts(graph: &Graph) -> Result<Graph> {
    let repaired = passes::convert_layouts(graph, &Canonical)?;
    let is_plain = |layout: &layout::Layout| {
        layout.dimensions().iter().all(|dimension| dimension.custom_extensions().count() == 0)
    };
    if layout::infer(&repaired, &Canonical)
        .mismatches()
        .iter()
        .any(|edge| is_plain(&edge.actual) && is_plain(&edge.expected))
    {
        verify(&repaired, &Canonical)?;
    }
    Ok(repaired)
}

/// Rejects a value whose fixed sizes alone are too large, before constant folding tries to compute it.
fn check_sizes(graph: Graph) -> Result<Graph> {
    for ty in graph.nodes().iter().filter(|node| node.application().is_some()).flat_map(|node| &node.types) {
        Tensor::check_size(ty.dtype, &ty.dims.iter().filter_map(Dim::fixed).collect::<Vec<_>>())?;
    }
    Ok(graph)
}

/// Fuses the matmuls of a graph whose weights change from run to run.
pub fn lower_for_training(graph: &Graph, precision: Precision) -> Result<Graph> {
    let graph = passes::remove_dead_code(&passes::expand_composite::<Lstm>(graph)?)?;
    let graph = passes::transform_bodies(&graph, |body| lower_for_training(body, precision))?;
    let graph = passes::fuse_training_matmuls(&passes::merge_common_subexpressions(&graph)?, precision)?;
    Ok(passes::fold_constants(&graph)?)
}
