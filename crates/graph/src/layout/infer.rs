//! Layout inference: the layout of every value in a graph, and the edges whose producer and consumer disagree.

use super::{Canonical, Dimension, Layout, Policy};
use crate::ops::Transpose;
use crate::{Error, Graph, Result, Source, Type, Value};

/// How a node treats layouts. Only [`Fixed`](Self::Fixed) can accept or produce a custom extension.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LayoutRule {
    /// Accepts any dimension names. The results are unlabelled.
    Free,
    /// The op is elementwise, so passes may move a transpose across it. The operands' names must agree where they
    /// broadcast together, and the results inherit them.
    Elementwise,
    /// The names behave as under [`Elementwise`](Self::Elementwise), but the op refers to axes by index, so no
    /// transpose may move across it unchanged.
    Aligned,
    /// Accepts any names. Result `i` inherits the names of the operand whose index is entry `i`, which has the same
    /// axes. A result whose entry is `None` or missing is unlabelled.
    Inherit(Vec<Option<usize>>),
    /// Dimension `i` of the result has the name of dimension `order[i]` of the first operand.
    Permute(Vec<usize>),
    /// The op declares its layouts. An entry that is `None` or missing behaves as under [`Free`](Self::Free).
    Fixed {
        /// The required layout of each input.
        inputs: Vec<Option<Layout>>,
        /// The layout of each result.
        results: Vec<Option<Layout>>,
    },
}

impl LayoutRule {
    /// The rule under which each of the first `result_count` results inherits the names of the operand at the same
    /// index.
    pub fn inherit_leading(result_count: usize) -> Self {
        Self::Inherit((0..result_count).map(Some).collect())
    }
}

/// An input whose layout differs from the one that its node requires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutMismatch {
    /// The index of the node.
    pub node: usize,
    /// The index of the input.
    pub input: usize,
    /// The producer's layout.
    pub actual: Layout,
    /// The layout that the consumer requires.
    pub expected: Layout,
}

/// The result of [`infer`].
#[derive(Clone, Debug, Default)]
pub struct Layouts {
    results: Vec<Vec<Layout>>,
    mismatches: Vec<LayoutMismatch>,
}

impl Layouts {
    /// Returns the layout in which `value` is produced.
    pub fn get_layout(&self, value: Value) -> &Layout {
        &self.results[value.node()][value.result()]
    }

    /// The mismatched edges, ordered by node and input index.
    pub fn mismatches(&self) -> &[LayoutMismatch] {
        &self.mismatches
    }

    /// Infers the layouts of the nodes added to `graph` since the last call.
    pub(crate) fn update(&mut self, graph: &Graph, policy: &dyn Policy) {
        for node in &graph.nodes()[self.results.len()..] {
            let make_fixed_rule = |label: &Option<Layout>| {
                let layout = label.clone().unwrap_or_else(|| policy.default_layout(node.types[0].rank()));
                LayoutRule::Fixed { inputs: Vec::new(), results: vec![Some(layout)] }
            };
            let rule = match &node.source {
                Source::Input(placeholder) => make_fixed_rule(&placeholder.layout),
                Source::Constant(constant) => make_fixed_rule(&constant.layout),
                Source::Op(_) => policy.rule(graph, node),
            };
            let (required, produced) = self.resolve_rule(graph, rule, node.inputs(), &node.types);
            for (input, (&value, expected)) in node.inputs().iter().zip(required).enumerate() {
                if !policy.accepts(graph.ty(value), self.get_layout(value), &expected) {
                    self.mismatches.push(LayoutMismatch {
                        node: node.index(),
                        input,
                        actual: self.get_layout(value).clone(),
                        expected,
                    });
                }
            }
            self.results.push(produced);
        }
    }

    /// Returns the layouts that a node with `rule` requires of its `inputs` and assigns to its `results`.
    pub(crate) fn resolve_rule(
        &self,
        graph: &Graph,
        rule: LayoutRule,
        inputs: &[Value],
        results: &[Type],
    ) -> (Vec<Layout>, Vec<Layout>) {
        let operands = graph.types(inputs);
        let (required, produced) = match rule {
            LayoutRule::Free => (Vec::new(), Vec::new()),
            LayoutRule::Elementwise | LayoutRule::Aligned => {
                let rank = operands.iter().copied().chain(results).map(Type::rank).max().unwrap_or(0);
                let names = self.broadcast_names(graph, inputs, rank);
                let layout = |ty: &Type| Some(Layout::from_names(names[rank - ty.rank()..].iter().copied()));
                (operands.iter().copied().map(layout).collect(), results.iter().map(layout).collect())
            }
            LayoutRule::Inherit(sources) => {
                let inherit = |(source, result): (Option<usize>, &Type)| {
                    let &operand = inputs.get(source?)?;
                    (graph.ty(operand).rank() == result.rank()).then(|| self.get_layout(operand).strip_extensions())
                };
                (Vec::new(), sources.into_iter().zip(results).map(inherit).collect())
            }
            LayoutRule::Permute(order) => {
                (Vec::new(), vec![inputs.first().map(|&x| self.get_layout(x).permute_names(&order))])
            }
            LayoutRule::Fixed { inputs, results } => (inputs, results),
        };
        (fill_with_wildcards(required, operands), fill_with_wildcards(produced, results))
    }

    /// Aligns the dimensions of `inputs` from the last. Each takes the first name that is not a wildcard.
    fn broadcast_names(&self, graph: &Graph, inputs: &[Value], rank: usize) -> Vec<char> {
        let mut names = vec![Dimension::ANY; rank];
        for &value in inputs {
            let trailing_names = &mut names[rank - graph.ty(value).rank()..];
            for (name, dimension) in trailing_names.iter_mut().zip(self.get_layout(value).dimensions()) {
                if *name == Dimension::ANY {
                    *name = dimension.name();
                }
            }
        }
        names
    }
}

fn fill_with_wildcards<'a>(declared: Vec<Option<Layout>>, types: impl IntoIterator<Item = &'a Type>) -> Vec<Layout> {
    let mut declared = declared.into_iter();
    types.into_iter().map(|ty| declared.next().flatten().unwrap_or_else(|| Layout::any(ty.rank()))).collect()
}

/// Propagates layouts from the labels of inputs and constants through `graph`, without entering bodies.
pub fn infer(graph: &Graph, policy: &dyn Policy) -> Layouts {
    let mut layouts = Layouts::default();
    layouts.update(graph, policy);
    layouts
}

impl Graph {
    /// Returns `value` with its dimensions in the order of `expected`, adding a transpose if necessary.
    pub fn arrange(&mut self, value: Value, expected: &Layout) -> Result<Value> {
        let layouts = infer(self, &Canonical);
        let (actual, ty) = (layouts.get_layout(value), self.ty(value));
        if expected.accepts(ty, actual) {
            return Ok(value);
        }
        let reason = || format!("no order of {ty} in `{actual}` gives `{expected}`");
        let order =
            actual.find_permutation(expected).ok_or_else(|| Error::Pass { pass: "arranging", reason: reason() })?;
        self.apply(Transpose { order }, &[value])
    }
}
