//! The verifier. In a graph and all its bodies, it checks that:
//!
//! - each op's type rule still returns its node's types, and its attributes can be serialized;
//! - each value's layout fits its type, and has only extensions that the policy accepts;
//! - each node input and each graph output has the required layout;
//! - all rows of a cache have the same width.

use std::collections::HashMap;
use std::fmt;

use crate::attribute::AttributeError;
use crate::layout::{self, Dimension, Policy};
use crate::ops::{CacheRead, CacheWrite};
use crate::{Application, Error, Graph, Layout, Node, Operands, Type, text};

/// All diagnostics for a graph. It displays each one under its line of the graph's text form.
#[derive(Debug, thiserror::Error)]
pub struct VerificationError(Vec<Diagnostic>);

/// One verification failure and its location.
#[derive(Debug)]
pub struct Diagnostic {
    /// The path to the enclosing body, outermost first, as pairs of node index and body index.
    pub body_path: Vec<(usize, usize)>,
    /// The text of the node or output.
    pub line: String,
    /// The cause.
    pub kind: DiagnosticKind,
}

/// The kinds of [`Diagnostic`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum DiagnosticKind {
    #[error(transparent)]
    InvalidOperands(Error),
    #[error("the op's type rule disagrees with the node's types")]
    TypeMismatch(Vec<Type>),
    #[error("the op cannot be saved: {0}")]
    Attributes(AttributeError),
    #[error("layout `{layout}` does not fit a dense {ty}")]
    InvalidLayout { layout: Layout, ty: Type },
    #[error("the extension `[{extension}]` is malformed: {reason}")]
    Extension { extension: String, reason: String },
    #[error("input {input} must be in layout `{expected}`, which {ty} in `{actual}` is not")]
    InputLayout { input: usize, ty: Type, actual: Layout, expected: Layout },
    #[error("the output must be in layout `{expected}`, which {ty} in `{actual}` is not")]
    OutputLayout { ty: Type, actual: Layout, expected: Layout },
    #[error("cache `{cache}` has rows of {width} here, but of {previous_width} before")]
    CacheWidth { cache: String, width: usize, previous_width: usize },
}

/// Checks `graph` under a backend's layout `policy`, and collects all diagnostics. It does not modify the graph.
pub fn verify(graph: &Graph, policy: &dyn Policy) -> Result<(), VerificationError> {
    let mut verifier = Verifier { policy, cache_widths: HashMap::new(), diagnostics: Vec::new() };
    verifier.check_graph(graph, &[]);
    if verifier.diagnostics.is_empty() { Ok(()) } else { Err(VerificationError(verifier.diagnostics)) }
}

struct Verifier<'a> {
    policy: &'a dyn Policy,
    cache_widths: HashMap<&'a str, usize>,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Verifier<'a> {
    fn check_graph(&mut self, graph: &'a Graph, body_path: &[(usize, usize)]) {
        let layouts = layout::infer(graph, self.policy);
        let mut mismatches = layouts.mismatches().iter().peekable();
        let lines = std::cell::LazyCell::new(|| text::format_statements(graph));
        let make_diagnostic =
            |index: usize, kind| Diagnostic { body_path: body_path.to_vec(), line: lines[index].clone(), kind };

        for node in graph.nodes() {
            let mut kinds = node.application().map_or_else(Vec::new, |application| check_op(graph, node, application));
            while let Some(edge) = mismatches.next_if(|edge| edge.node == node.index()) {
                let ty = graph.ty(node.inputs()[edge.input]).clone();
                kinds.push(DiagnosticKind::InputLayout {
                    input: edge.input,
                    ty,
                    actual: edge.actual.clone(),
                    expected: edge.expected.clone(),
                });
            }
            let labels: Vec<_> = node.values().map(|value| (layouts.get_layout(value), graph.ty(value))).collect();
            let dimensions = labels.iter().flat_map(|(layout, _)| layout.dimensions());
            kinds.extend(dimensions.flat_map(Dimension::custom_extensions).filter_map(|extension| {
                let reason = self.policy.check_extension(extension).err()?;
                Some(DiagnosticKind::Extension { extension: extension.into(), reason })
            }));
            let invalid = labels.into_iter().filter(|(layout, ty)| !layout.fits(ty));
            kinds.extend(
                invalid.map(|(layout, ty)| DiagnosticKind::InvalidLayout { layout: layout.clone(), ty: ty.clone() }),
            );
            kinds.extend(self.check_cache_width(node));
            self.diagnostics.extend(kinds.into_iter().map(|kind| make_diagnostic(node.index(), kind)));

            for (index, body) in node.application().into_iter().flat_map(|application| &application.bodies).enumerate()
            {
                self.check_graph(body, &[body_path, &[(node.index(), index)]].concat());
            }
        }
        for (index, (output, value)) in graph.outputs().iter().enumerate() {
            let (ty, actual) = (&output.ty, layouts.get_layout(*value));
            let expected = output.layout.clone().unwrap_or_else(|| Layout::any(ty.rank()));
            if !self.policy.accepts(ty, actual, &expected) {
                let kind = DiagnosticKind::OutputLayout { ty: ty.clone(), actual: actual.clone(), expected };
                self.diagnostics.push(make_diagnostic(graph.nodes().len() + index, kind));
            }
        }
    }

    fn check_cache_width(&mut self, node: &'a Node) -> Option<DiagnosticKind> {
        let cache = node.op::<CacheWrite>().map(|op| &op.cache).or(node.op::<CacheRead>().map(|op| &op.cache))?;
        let width = node.types[0].width()?;
        let previous_width = *self.cache_widths.entry(cache).or_insert(width);
        (width != previous_width).then(|| DiagnosticKind::CacheWidth { cache: cache.clone(), width, previous_width })
    }
}

fn check_op(graph: &Graph, node: &Node, Application { op, inputs, bodies }: &Application) -> Vec<DiagnosticKind> {
    let typing = match op.infer_types(Operands { types: &graph.types(inputs), bodies }) {
        Ok(types) => (types != node.types).then_some(DiagnosticKind::TypeMismatch(types)),
        Err(error) => Some(DiagnosticKind::InvalidOperands(error)),
    };
    typing.into_iter().chain(op.attributes().err().map(DiagnosticKind::Attributes)).collect()
}

impl VerificationError {
    /// The diagnostics, in the order of the graph's text form. There is at least one.
    pub fn as_slice(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl fmt::Display for VerificationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the graph is not valid:")?;
        for line_diagnostics in self.0.chunk_by(|a, b| a.body_path == b.body_path && a.line == b.line) {
            let Diagnostic { body_path, line, .. } = &line_diagnostics[0];
            f.write_str("\n  ")?;
            body_path.iter().try_for_each(|(node, body)| write!(f, "in body {body} of %{node}: "))?;
            f.write_str(line)?;
            line_diagnostics.iter().try_for_each(|diagnostic| write!(f, "\n    ^ {}", diagnostic.kind))?;
        }
        Ok(())
    }
}
