use std::collections::HashMap;

use crate::{Application, Graph, Node, Op, Result, Source, Value};

/// The result of a rewrite rule: the values of the new graph that replace a node's results, or `None` to keep the node.
pub type Replacement = Result<Option<Vec<Value>>>;

/// Builds a new graph from `graph` by applying `rule` to each node in order.
///
/// Nodes that a replacement leaves unused stay until [`remove_dead_code`](super::remove_dead_code).
pub fn rewrite<'a>(
    graph: &'a Graph,
    mut rule: impl FnMut(&mut Rewriter<'a>, &'a Node) -> Replacement,
) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    for node in graph.nodes() {
        if rewriter.results[node.index()].is_none() {
            match rule(&mut rewriter, node)? {
                Some(values) => rewriter.replace_node(node, values),
                None => rewriter.copy_node(node)?,
            }
        }
    }
    rewriter.finish()
}

/// A graph under construction from an old one. Patterns are matched in `old`, and replacements built in `new`.
pub struct Rewriter<'a> {
    /// The graph being read.
    pub old: &'a Graph,
    /// The graph being built.
    pub new: Graph,
    results: Vec<Option<Vec<Value>>>,
    use_counts: HashMap<Value, usize>,
}

impl<'a> Rewriter<'a> {
    /// Starts with an empty new graph.
    pub fn new(old: &'a Graph) -> Self {
        let mut use_counts = HashMap::new();
        let outputs = old.outputs().iter().map(|(_, value)| value);
        for &value in old.nodes().iter().flat_map(Node::inputs).chain(outputs) {
            *use_counts.entry(value).or_default() += 1;
        }
        Self { old, new: Graph::new(), results: vec![None; old.nodes().len()], use_counts }
    }

    /// Returns the op and the inputs that produce the old `value`, if the op is a `T` and `value` has exactly one use.
    pub fn match_single_use<T: Op>(&self, value: Value) -> Option<(&'a T, &'a [Value])> {
        self.old.match_producer(value).filter(|_| self.has_single_use(value))
    }

    /// Returns whether the old `value` has exactly one use.
    pub fn has_single_use(&self, value: Value) -> bool {
        self.use_counts.get(&value) == Some(&1)
    }

    /// Maps the old `value` to the new graph, first copying its producer and dependencies if they are missing there.
    pub fn import(&mut self, value: Value) -> Result<Value> {
        self.copy_node(self.old.producer(value))?;
        Ok(self.results[value.node()].as_ref().expect("the producer was just copied")[value.result()])
    }

    /// [`import`](Self::import) for several values.
    pub fn import_all(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&value| self.import(value)).collect()
    }

    /// [`import`](Self::import) into `graph`, which another rewriter is building. All imports of this rewriter must
    /// target that same graph.
    pub fn import_into(&mut self, graph: &mut Graph, value: Value) -> Result<Value> {
        std::mem::swap(&mut self.new, graph);
        let imported = self.import(value);
        std::mem::swap(&mut self.new, graph);
        imported
    }

    /// Returns a replacement for the current node: `op` applied to the old values `inputs`.
    pub fn apply(&mut self, op: impl Op, inputs: &[Value]) -> Replacement {
        let inputs = self.import_all(inputs)?;
        self.new.apply_all(op, &inputs, Vec::new()).map(Some)
    }

    /// Adds the op of `application` to the new graph, applied to the new values `inputs`.
    pub fn reapply(&mut self, application: &Application, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let application = Application { inputs, op: application.op.clone(), bodies: application.bodies.clone() };
        Ok(self.new.add(Source::Op(application))?.values().collect())
    }

    /// Maps the results of the old `node` to the new `values`.
    pub fn replace_node(&mut self, node: &Node, values: Vec<Value>) {
        self.results[node.index()] = Some(values);
    }

    /// Copies an old node unless it is already in the new graph.
    pub fn copy_node(&mut self, node: &Node) -> Result<()> {
        // Iterative, because a long dependency path would overflow the call stack.
        let (old, mut pending) = (self.old, vec![(node, false)]);
        while let Some((node, has_inputs)) = pending.pop() {
            let values = match &node.source {
                _ if self.results[node.index()].is_some() => continue,
                Source::Op(application) if has_inputs => {
                    let inputs = self.import_all(&application.inputs)?;
                    self.reapply(application, inputs)?
                }
                Source::Op(application) => {
                    pending.push((node, true));
                    pending.extend(application.inputs.iter().rev().map(|&input| (old.producer(input), false)));
                    continue;
                }
                leaf => self.new.add(leaf.clone())?.values().collect(),
            };
            self.replace_node(node, values);
        }
        Ok(())
    }

    /// Adds the old graph's outputs to the new graph, and returns it.
    pub fn finish(mut self) -> Result<Graph> {
        for (placeholder, value) in self.old.outputs() {
            let value = self.import(*value)?;
            self.new.output_to(placeholder.clone(), value)?;
        }
        Ok(self.new)
    }
}
