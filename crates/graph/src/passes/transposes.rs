//! Sinks transposes toward the outputs, so that inverse pairs become adjacent and cancel.

use std::collections::HashMap;

use super::constant_folding::find_constant_nodes;
use super::{Rewriter, remove_dead_code};
use crate::ops::{Concat, Reduce, Reshape, Slice, Transpose};
use crate::{Dim, Graph, LayoutRule, Node, Result, Value};

/// Sinks transposes through element-wise ops, slices, concatenations and reductions, composes adjacent transposes, and
/// removes identity permutations. The number of transposes never increases.
pub fn cancel_transposes(graph: &Graph) -> Result<Graph> {
    let original_count = count_transposes(graph);
    if original_count == 0 {
        return Ok(graph.clone());
    }
    let mut sinker = TransposeSinker {
        rewriter: Rewriter::new(graph),
        is_constant: find_constant_nodes(graph),
        deferred: HashMap::new(),
    };
    graph.nodes().iter().try_for_each(|node| sinker.rewrite_node(node))?;
    let sunk = remove_dead_code(&sinker.rewriter.finish()?)?;
    Ok(if count_transposes(&sunk) <= original_count { sunk } else { graph.clone() })
}

/// Counts the transposes that are computed at run time.
fn count_transposes(graph: &Graph) -> usize {
    let is_constant = find_constant_nodes(graph);
    graph.nodes().iter().filter(|node| node.op::<Transpose>().is_some() && !is_constant[node.index()]).count()
}

struct TransposeSinker<'a> {
    rewriter: Rewriter<'a>,
    is_constant: Vec<bool>,
    /// Maps an old value to a new value and the axis order whose transpose reproduces it. Each such transpose is also
    /// in the new graph, where it is dead code unless a consumer needs it.
    deferred: HashMap<Value, (Value, Vec<usize>)>,
}

impl TransposeSinker<'_> {
    fn rewrite_node(&mut self, node: &Node) -> Result<()> {
        let is_single = node.types.len() == 1 && !self.is_constant[node.index()] && !node.is_stateful();
        let Some((base, order)) = (if is_single { self.sink_through_node(node)? } else { None }) else {
            return self.rewriter.copy_node(node);
        };
        let mut result = base;
        if !order.is_sorted() {
            result = self.rewriter.new.apply(Transpose { order: order.clone() }, &[base])?;
            self.deferred.insert(node.value(), (base, order));
        }
        self.rewriter.replace_node(node, vec![result]);
        Ok(())
    }

    /// Returns the result of `node` before a deferred transpose, and the axis order of that transpose.
    fn sink_through_node(&mut self, node: &Node) -> Result<Option<(Value, Vec<usize>)>> {
        let Some(application) = node.application() else { return Ok(None) };
        if let Some(Transpose { order }) = node.op() {
            return Ok(Some(match self.deferred.get(&node.inputs()[0]) {
                Some((base, first)) => (*base, order.iter().map(|&axis| first[axis]).collect()),
                None => (self.rewriter.import(node.inputs()[0])?, order.clone()),
            }));
        }
        let mut deferred = node.inputs().iter().filter_map(|input| self.deferred.get(input));
        let Some((_, order)) = deferred.find(|(_, order)| order.len() == node.types[0].rank()).cloned() else {
            return Ok(None);
        };
        let is_elementwise = application.op.layout_rule() == LayoutRule::Elementwise;
        let slice = Slice::match_fixed_range(self.rewriter.old, node);
        // Reordering several reduced axes would change the order of the summation.
        let reduce = node.op::<Reduce>().filter(|reduce| reduce.axes.len() == 1);
        let has_axis = node.op::<Concat>().is_some() || slice.is_some() || reduce.is_some();
        if !(is_elementwise || has_axis) {
            return Ok(None);
        }
        let operands = node.inputs().iter().map(|&input| self.get_untransposed(input, &order, is_elementwise));
        let Some(operands) = operands.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let graph = &mut self.rewriter.new;
        let base = if let Some(&Concat { axis }) = node.op() {
            graph.apply(Concat { axis: order[axis] }, &operands)?
        } else if let Some((axis, range)) = slice {
            graph.apply(Slice::new(order[axis], range), &operands)?
        } else if let Some(mut reduce) = reduce.cloned() {
            reduce.axes[0].axis = order[reduce.axes[0].axis];
            graph.apply(reduce, &operands)?
        } else {
            self.rewriter.reapply(application, operands)?[0]
        };
        Ok(Some((base, order)))
    }

    /// Returns the new value whose transpose by `order` is the old `value`, if that needs no data movement at run time.
    fn get_untransposed(&mut self, value: Value, order: &[usize], broadcasts: bool) -> Result<Option<Value>> {
        if let Some((base, _)) = self.deferred.get(&value).filter(|(_, deferred_order)| deferred_order == order) {
            return Ok(Some(*base));
        }
        let (old, one) = (&self.rewriter.old.ty(value).dims, Dim::Fixed(1));
        let Some(missing_rank) = order.len().checked_sub(old.len()) else { return Ok(None) };
        let padded = [&vec![one.clone(); missing_rank][..], old].concat();
        let mut inverse: Vec<_> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        let mut imported = self.rewriter.import(value)?;
        if !inverse.iter().filter(|&&axis| padded[axis] != one).is_sorted() {
            if !self.is_constant[value.node()] {
                return Ok(None);
            }
            let reshaped = self.rewriter.new.apply(Reshape { dims: padded.clone() }, &[imported])?;
            imported = self.rewriter.new.apply(Transpose { order: inverse.clone() }, &[reshaped])?;
        }
        // Dropping leading dimensions of size 1 makes a per-channel bias a vector, which a linear layer can fuse.
        let dims: Vec<_> =
            inverse.iter().map(|&axis| padded[axis].clone()).skip_while(|dim| broadcasts && *dim == one).collect();
        let graph = &mut self.rewriter.new;
        if dims.is_empty() && old.is_empty() {
            Ok(Some(imported))
        } else {
            graph.apply(Reshape { dims }, &[imported]).map(Some)
        }
    }
}
