//! The precision of each layer, as chosen by the precision probe.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tolka_graph::ops::Precision;

use super::op_count::{get_precision, iter_packed_weights};
use super::{Compilation, collect_all_nodes, table};

/// The linear layers, in execution order.
///
/// It prints the totals and the layers that were promoted to a higher precision, or every layer with `{:#}`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layers {
    /// The default precision.
    pub usual: Precision,
    /// All layers.
    pub layers: Vec<Layer>,
}

/// One of the [`Layers`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The name of its weights. The names of merged matmuls are joined by `+`.
    pub name: String,
    /// The shape of its weights: output features, then input features.
    pub shape: Vec<usize>,
    /// Its matmul precision.
    pub precision: Precision,
}

impl Compilation {
    /// The precision of each layer.
    pub fn layers(&self) -> Layers {
        let mut layers = Vec::new();
        for (graph, node) in collect_all_nodes(self.runner.graph()) {
            let Some(precision) = get_precision(node) else { continue };
            layers.extend(iter_packed_weights(graph, node).map(|weights| Layer {
                name: weights.name.clone(),
                shape: weights.tensor.shape().into(),
                precision,
            }));
        }
        Layers { usual: self.precisions.default_precision, layers }
    }
}

impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        self.layers.iter().for_each(|layer| *counts.entry(layer.precision).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(precision, count)| format!("{count} in {precision}")).collect();
        writeln!(f, "layers: {}", if counts.is_empty() { "none with weights".into() } else { counts.join(", ") })?;
        let shown: Vec<_> = self.layers.iter().filter(|layer| f.alternate() || layer.precision != self.usual).collect();
        if shown.is_empty() {
            return Ok(());
        }
        let format_row =
            |layer: &Layer| [layer.precision.to_string(), format!("{:?}", layer.shape), layer.name.clone()];
        let title = if f.alternate() { "layer" } else { "layer that the precision probe raised" };
        writeln!(f)?;
        table::write_table(f, ["precision", "shape", title], shown.into_iter().map(format_row))
    }
}
