//! Matrix multiplication and Einsum.

use std::collections::BTreeMap;

use tolka_graph::ops::Reduction;
use tolka_graph::{Size, Value, require};

use super::super::node::require_attribute;
use super::{ImportResult, Node, OperatorTable, single_output};

pub const OPS: OperatorTable = &[
    ("Einsum", convert_einsum),
    ("Gemm", convert_gemm),
    ("MatMul", |node| node.get_inputs().and_then(|[a, b]| single_output(matmul(node, a, b)))),
];

/// Matrix multiplication with NumPy's semantics: a vector is a row on the left and a column on the right.
pub fn matmul(node: &mut Node, a: Value, b: Value) -> ImportResult<Value> {
    let [a_is_vector, b_is_vector] = [a, b].map(|x| node.rank(x) == 1);
    let a = if a_is_vector { node.unsqueeze(a, &[0.into()])? } else { a };
    let b = node.append_unit_dims(b, b_is_vector.into())?;
    let output = node.matmul(a, b)?;
    let mut shape = node.shape(output);
    if a_is_vector {
        shape.remove(shape.len() - 2);
    }
    shape.truncate(shape.len() - usize::from(b_is_vector));
    node.reshape(output, &shape)
}

fn convert_gemm(node: &mut Node) -> ImportResult<Vec<Value>> {
    let mut operands = node.get_inputs::<2>()?;
    require!(node.rank(operands[1]) == 2, "input B must be a matrix");
    for (operand, flag) in operands.iter_mut().zip(["transA", "transB"]) {
        if let (true, rank @ 2..) = (node.get_bool(flag, false)?, node.rank(*operand)) {
            *operand = node.swap_axes(*operand, rank - 2, rank - 1)?;
        }
    }
    let (alpha, beta) =
        (f64::from(node.get_float("alpha")?.unwrap_or(1.0)), f64::from(node.get_float("beta")?.unwrap_or(1.0)));
    let output = matmul(node, operands[0], operands[1])?;
    require!(
        node.dtype(output).is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0,
        "`alpha` and `beta` must be integers for integer inputs"
    );
    let output = node.mul(output, alpha)?;
    let Some(bias) = node.get_optional_input(2).filter(|_| beta != 0.0) else { return Ok(vec![output]) };
    // A single row is reshaped to a vector, so that it is fused into the matmul as its bias.
    let bias = match &node.shape(bias)[..] {
        [rows, width] if rows.fixed() == Some(1) => node.reshape(bias, std::slice::from_ref(width))?,
        _ => bias,
    };
    let bias = node.mul(bias, beta)?;
    single_output(node.add(output, bias))
}

/// A value with a label for each dimension. A letter's label is its ASCII code, and the labels of an ellipsis are
/// negative and end at -1.
#[derive(Clone)]
struct EinsumOperand {
    value: Value,
    labels: Vec<i32>,
}

fn parse_labels(term: &str, rank: Option<usize>, max_ellipsis_len: &mut usize) -> ImportResult<Vec<i32>> {
    let (before, after) = term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters = [before, after.unwrap_or_default()];
    require!(letters.concat().bytes().all(|byte| byte.is_ascii_alphabetic()), "`{term}` is not a valid term");
    let ellipsis_len = rank.map_or(*max_ellipsis_len, |rank| rank.saturating_sub(letters.concat().len()))
        * usize::from(after.is_some());
    *max_ellipsis_len = ellipsis_len.max(*max_ellipsis_len);
    let [before, after] = letters.map(|letters| letters.bytes().map(i32::from));
    let labels = Vec::from_iter(before.chain(-(ellipsis_len as i32)..0).chain(after));
    require!(rank.is_none_or(|rank| rank == labels.len()), "`{term}` does not match its operand's rank");
    Ok(labels)
}

fn convert_einsum(node: &mut Node) -> ImportResult<Vec<Value>> {
    let equation = require_attribute("equation", node.get_string("equation")?)?.replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    let (inputs, mut max_ellipsis_len, mut operands) = (node.get_inputs_from(0)?, 0, Vec::new());
    require!(terms.split(',').count() == inputs.len(), "the equation must have one term per input");
    for (term, value) in terms.split(',').zip(inputs) {
        operands
            .push(EinsumOperand { value, labels: parse_labels(term, Some(node.rank(value)), &mut max_ellipsis_len)? });
    }
    let mut counts = BTreeMap::<_, usize>::new();
    operands.iter().flat_map(|operand| &operand.labels).for_each(|&label| *counts.entry(label).or_default() += 1);
    let output_labels = match result {
        Some(term) => parse_labels(term, None, &mut max_ellipsis_len)?,
        None => counts.into_iter().filter(|&(label, count)| label < 0 || count == 1).map(|(label, _)| label).collect(),
    };
    let collect_used_labels = |rest: &[EinsumOperand]| {
        Vec::from_iter(rest.iter().flat_map(|operand| &operand.labels).chain(&output_labels).copied())
    };
    let mut total = operands[0].clone().reduce_labels(node, &collect_used_labels(&operands[1..]))?;
    for index in 1..operands.len() {
        let kept = collect_used_labels(&operands[index + 1..]);
        let next = operands[index].clone().reduce_labels(node, &[&kept[..], &total.labels].concat())?;
        total = total.contract(node, next, &kept)?;
    }
    single_output(total.permute(node, &output_labels))
}

impl EinsumOperand {
    /// Takes the diagonal where a label repeats, and sums over the labels that are not `kept`.
    fn reduce_labels(mut self, node: &mut Node, kept: &[i32]) -> ImportResult<Self> {
        let (shape, rank) = (node.shape(self.value), self.labels.len());
        let mut axis_mask = Vec::new();
        for (axis, label) in self.labels.iter().enumerate() {
            let first = self.labels[..axis].iter().position(|other| other == label);
            if let Some(first) = first {
                let (a, b) = (node.iota(&shape[first], rank - 1 - first)?, node.iota(&shape[axis], rank - 1 - axis)?);
                let is_diagonal = node.equal(a, b)?;
                self.value = node.select(is_diagonal, self.value, 0.0)?;
            }
            axis_mask.push(Size::from(usize::from(first.is_some() || !kept.contains(label))));
        }
        let labels = Vec::from_iter(
            self.labels
                .iter()
                .zip(&axis_mask)
                .filter(|(_, is_selected)| !is_selected.is_at_least(1))
                .map(|(&label, _)| label),
        );
        if labels.len() == rank {
            return Ok(self);
        }
        let sums = node.reduce(Reduction::Sum, self.value, &axis_mask)?;
        Ok(Self { value: node.squeeze(sums, &axis_mask, rank - labels.len())?, labels })
    }

    fn permute(&self, node: &mut Node, labels: &[i32]) -> ImportResult<Value> {
        let order = labels.iter().map(|label| self.labels.iter().position(|candidate| candidate == label));
        node.transpose(self.value, &order.collect::<Option<Vec<_>>>().ok_or("a label of the result is in no term")?)
    }

    /// Multiplies by `other`, and sums over the shared labels that are not in `kept`.
    fn contract(self, node: &mut Node, other: Self, kept: &[i32]) -> ImportResult<Self> {
        let (shared, rows): (Vec<i32>, Vec<i32>) = self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, inner): (Vec<i32>, Vec<i32>) = shared.iter().partition(|label| kept.contains(label));
        let columns = Vec::from_iter(other.labels.iter().copied().filter(|label| !shared.contains(label)));
        let mut matrices = |operand: &Self, [first, second]: [&[i32]; 2]| {
            let x = operand.permute(node, &[&batch, first, second].concat())?;
            let shape = node.shape(x);
            let (outer, rest) = shape.split_at(batch.len());
            let (first, second) = rest.split_at(first.len());
            let matrices = node.reshape(x, &[outer, &[first, second].map(Size::product)].concat())?;
            ImportResult::Ok((matrices, first.to_vec(), second.to_vec()))
        };
        let ((a, row_sizes, _), (b, _, column_sizes)) =
            (matrices(&self, [&rows, &inner])?, matrices(&other, [&inner, &columns])?);
        let output = node.matmul(a, b)?;
        let shape = [&node.shape(output)[..batch.len()], &row_sizes, &column_sizes].concat();
        Ok(Self { value: node.reshape(output, &shape)?, labels: [batch, rows, columns].concat() })
    }
}
