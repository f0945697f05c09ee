//! A model's inputs, outputs and parameters.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;
use tolka_graph::{Constant, DType, Graph, Placeholder, Source, Value};
use tolka_models::Usage;
use tolka_text::Vocabulary;

use super::{Inspection, collect_all_nodes, table};

/// A model's inputs, outputs and size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The usage for which the graph was built.
    pub usage: Usage,
    /// The inputs, in the graph's order.
    pub inputs: Vec<Port>,
    /// The outputs, in the graph's order.
    pub outputs: Vec<Port>,
    /// The total element count of its [`Parameters`].
    pub parameters: usize,
    /// Their size as they are stored.
    pub bytes: usize,
    /// The number of tokens in the vocabulary of each source, and then of the target.
    pub vocabularies: Vec<usize>,
    /// How many times each op occurs, in bodies too.
    pub ops: BTreeMap<&'static str, usize>,
}

/// An input or an output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Port {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub layout: Option<String>,
}

/// A graph's constants other than scalars, each once, in the order of their first use.
#[derive(Clone, Debug, Serialize)]
pub struct Parameters(pub Vec<Parameter>);

/// One of the [`Parameters`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Parameter {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

impl Inspection {
    /// Its inputs, outputs and totals.
    pub fn summary(&self) -> Summary {
        let (model, Parameters(parameters)) = (&self.model, self.parameters());
        let port = |(port, _): &(Placeholder, Value)| Port {
            name: port.name.clone(),
            ty: port.ty.to_string(),
            layout: port.layout.as_ref().map(ToString::to_string),
        };
        let mut ops = BTreeMap::new();
        for application in collect_all_nodes(&model.graph).into_iter().filter_map(|(_, node)| node.application()) {
            *ops.entry(application.op.name()).or_default() += 1;
        }
        Summary {
            usage: self.usage,
            inputs: model.graph.inputs().iter().map(port).collect(),
            outputs: model.graph.outputs().iter().map(port).collect(),
            parameters: parameters.iter().map(|parameter| parameter.shape.iter().product::<usize>()).sum(),
            bytes: parameters.iter().map(|parameter| parameter.bytes).sum(),
            vocabularies: model.sources.iter().chain(&model.target).map(Vocabulary::len).collect(),
            ops,
        }
    }

    /// Each of its weights.
    pub fn parameters(&self) -> Parameters {
        Parameters::from_graph(&self.model.graph)
    }
}

impl Parameters {
    pub(super) fn from_graph(graph: &Graph) -> Self {
        let mut seen = HashSet::new();
        let parameter = |(_, node): (_, &tolka_graph::Node)| {
            let Source::Constant(Constant { name, tensor, .. }) = &node.source else { return None };
            let (dtype, shape, bytes) = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes());
            let is_new = !shape.is_empty() && seen.insert((name.clone(), bytes.as_ptr_range()));
            is_new.then(|| Parameter { name: name.clone(), dtype, shape, bytes: bytes.len() })
        };
        Self(collect_all_nodes(graph).into_iter().filter_map(parameter).collect())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "usage: {}\nparameters: {} ({})", self.usage, self.parameters, table::format_bytes(self.bytes))?;
        if !self.vocabularies.is_empty() {
            let sizes: Vec<_> = self.vocabularies.iter().map(usize::to_string).collect();
            writeln!(f, "vocabularies: {} tokens", sizes.join(" and "))?;
        }
        let ops: Vec<_> = self.ops.iter().map(|(op, count)| format!("{count} {op}")).collect();
        writeln!(f, "ops: {}", if ops.is_empty() { "none".into() } else { ops.join(", ") })?;
        let format_row = |port: &Port| {
            let label = port.layout.as_ref().map(|layout| format!(" layout {layout}")).unwrap_or_default();
            [port.name.clone(), port.ty.clone() + &label]
        };
        [("input", &self.inputs), ("output", &self.outputs)].into_iter().try_for_each(|(title, ports)| {
            writeln!(f)?;
            table::write_table(f, [title, "type"], ports.iter().map(format_row))
        })
    }
}

impl fmt::Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_row = |parameter: &Parameter| {
            [
                parameter.name.clone(),
                format!("{}{:?}", parameter.dtype, parameter.shape),
                table::format_bytes(parameter.bytes),
            ]
        };
        table::write_table(f, ["parameter", "type", ">size"], self.0.iter().map(format_row))
    }
}
