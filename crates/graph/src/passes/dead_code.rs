use super::rewrite;
use crate::{Graph, Node, Result, Source};

/// Removes the nodes on which no output and no state depends. Inputs are kept, because callers bind them.
pub fn remove_dead_code(graph: &Graph) -> Result<Graph> {
    let kept = graph.nodes().iter().filter(|node| node.is_pinned() || matches!(node.source, Source::Input(_)));
    let outputs = graph.outputs().iter().map(|(_, value)| value.node());
    let live = mark_dependencies(graph, kept.map(Node::index).chain(outputs));
    rewrite(graph, |_, node| Ok((!live[node.index()]).then(Vec::new)))
}

/// Returns, for each node, whether its index is in `roots` or it is a transitive dependency of such a node.
pub fn mark_dependencies(graph: &Graph, roots: impl IntoIterator<Item = usize>) -> Vec<bool> {
    let mut is_marked = vec![false; graph.nodes().len()];
    roots.into_iter().for_each(|root| is_marked[root] = true);
    for node in graph.nodes().iter().rev() {
        if is_marked[node.index()] {
            node.inputs().iter().for_each(|input| is_marked[input.node()] = true);
        }
    }
    is_marked
}
