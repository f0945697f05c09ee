//! Inserts conversions on the edges whose layouts mismatch.

use super::{Rewriter, remove_dead_code, rewrite};
use crate::layout::{self, Canonical, Layouts, Policy};
use crate::ops::Transpose;
use crate::{Application, Declaration, Graph, Layout, Node, Result, Source, Value};

/// Inserts a transpose, the conversion op of `policy`, or both, on each edge whose layouts mismatch, and removes pairs
/// of inverse conversions. Constant folding later evaluates the remaining conversions of weights.
///
/// If `policy` requires a node's operands in a different axis order than its op does, the results are transposed back
/// to the op's order. An edge that cannot be converted is left for the verifier to report.
pub fn convert_layouts(graph: &Graph, policy: &dyn Policy) -> Result<Graph> {
    let mut converter = LayoutConverter { rewriter: Rewriter::new(graph), layouts: Layouts::default(), policy };
    let canonical_layouts = layout::infer(graph, &Canonical);
    graph.nodes().iter().try_for_each(|node| converter.convert_node(node, &canonical_layouts))?;
    for (output, value) in graph.outputs() {
        let value = converter.rewriter.import(*value)?;
        let value =
            converter.convert_edge(value, &output.layout.clone().unwrap_or_else(|| Layout::any(output.ty.rank())))?.0;
        let ty = converter.rewriter.new.ty(value).clone();
        let output = if ty == output.ty { output.clone() } else { Declaration { ty, ..(**output).clone() }.into() };
        converter.rewriter.new.output_to(output, value)?;
    }
    converter.layouts.update(&converter.rewriter.new, policy);
    cancel_conversions(&converter.rewriter.new, &converter.layouts, policy)
}

struct LayoutConverter<'a> {
    rewriter: Rewriter<'a>,
    /// The layouts of the new graph.
    layouts: Layouts,
    policy: &'a dyn Policy,
}

impl LayoutConverter<'_> {
    fn convert_node(&mut self, node: &Node, canonical_layouts: &Layouts) -> Result<()> {
        let Some(application) = node.application() else { return self.rewriter.copy_node(node) };
        let (mut inputs, mut is_reordered) = (self.rewriter.import_all(&application.inputs)?, false);
        self.layouts.update(&self.rewriter.new, self.policy);
        let rule = self.policy.rule(self.rewriter.old, node);
        let (required_layouts, _) = self.layouts.resolve_rule(&self.rewriter.new, rule, &inputs, &node.types);
        for (input, required) in inputs.iter_mut().zip(required_layouts) {
            let (converted, is_transposed) = self.convert_edge(*input, &required)?;
            (*input, is_reordered) = (converted, is_reordered || is_transposed);
        }
        let mut results = self.rewriter.reapply(application, inputs)?;
        for (result, old) in results.iter_mut().zip(node.values()).filter(|_| is_reordered) {
            *result = self.convert_edge(*result, canonical_layouts.get_layout(old))?.0;
        }
        self.rewriter.replace_node(node, results);
        Ok(())
    }

    /// Returns `value` converted to the layout `required`, or unchanged if that is impossible, and whether it was
    /// transposed.
    fn convert_edge(&mut self, value: Value, required: &Layout) -> Result<(Value, bool)> {
        if let Some(converted) = self.convert_encoding(value, required)? {
            return Ok((converted, false));
        }
        // Only the plain encoding can be transposed.
        let names = self.layouts.get_layout(value).strip_extensions();
        let Some(order) = names.find_permutation(required) else { return Ok((value, false)) };
        let Some(plain) = self.convert_encoding(value, &names)? else { return Ok((value, false)) };
        let transposed = self.rewriter.new.apply(Transpose { order }, &[plain])?;
        Ok(self.convert_encoding(transposed, required)?.map_or((value, false), |converted| (converted, true)))
    }

    /// Returns `value` if the policy accepts it as `required`, and otherwise the policy's conversion of it, if any.
    fn convert_encoding(&mut self, value: Value, required: &Layout) -> Result<Option<Value>> {
        let graph = &mut self.rewriter.new;
        self.layouts.update(graph, self.policy);
        let actual = self.layouts.get_layout(value);
        if self.policy.accepts(graph.ty(value), actual, required) {
            return Ok(Some(value));
        }
        let Some(op) = self.policy.conversion(actual, required) else { return Ok(None) };
        Ok(Some(graph.add(Source::Op(Application { op, inputs: vec![value], bodies: Vec::new() }))?.value()))
    }
}

fn cancel_conversions(graph: &Graph, layouts: &Layouts, policy: &dyn Policy) -> Result<Graph> {
    let get_conversion_input = |value: Value| {
        let Application { op, inputs, .. } = graph.producer(value).application()?;
        let &[input] = &inputs[..] else { return None };
        let conversion = policy.conversion(layouts.get_layout(input), layouts.get_layout(value))?;
        (conversion.name() == op.name() && conversion.attributes() == op.attributes()).then_some(input)
    };
    let canceled = rewrite(graph, |rewriter, node| {
        let Some(result) = node.values().next() else { return Ok(None) };
        let is_same = |&first: &Value| {
            graph.ty(first) == graph.ty(result) && layouts.get_layout(first) == layouts.get_layout(result)
        };
        let original = get_conversion_input(result).and_then(get_conversion_input).filter(is_same);
        original.map(|original| rewriter.import_all(&[original])).transpose()
    });
    remove_dead_code(&canceled?)
}
