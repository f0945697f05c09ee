//! The losses of training, as Marian defines them.

use tolka_graph::ops::{
    Activation, Binary, Broadcast, Concat, CrossEntropy, IdentityMatrix, Reduce, Reduction, RelabelBatch, Unary,
};
use tolka_graph::{DType, Graph, Type, Value};

use crate::error::Result;
use crate::settings::Settings;

/// Added to an attention weight before its logarithm is taken.
const ALIGNMENT_EPSILON: f32 = 1e-6;
/// Added to a count before dividing by it, so that a count of 0 gives a loss of 0.
const COUNT_EPSILON: f32 = 1e-20;

/// A loss summed over labels, and the label count. Both are scalars.
#[derive(Clone, Copy)]
pub struct Loss {
    pub sum: Value,
    pub count: Value,
}

/// How several losses are combined, as in Marian's `multi-loss-type`.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum MultiLossType {
    #[default]
    Sum,
    /// Each is rescaled to the count of the first.
    Scaled,
    /// The means are added, and count as one label.
    Mean,
}

/// The settings of the losses.
pub struct LossConfig {
    is_validation: bool,
    label_smoothing: f32,
    has_label_weights: bool,
    /// The weight of guided alignment, if there is any.
    pub guided_alignment_weight: Option<f32>,
    multi_loss_type: MultiLossType,
    margin: f32,
    normalizer: f32,
    /// Scales the dot products in the ranking loss. Those of unit vectors span too small a range to learn from.
    ranking_scale: f32,
}

impl LossConfig {
    pub fn new(settings: &Settings, is_validation: bool) -> Result<Self> {
        let smoothing = settings.get_f32("label-smoothing", 0.0)?;
        if !(0.0..=1.0).contains(&smoothing) {
            return Err(settings.make_invalid_error("label-smoothing", format!("{smoothing} is not between 0 and 1")));
        }
        let is_set = |key| settings.get_raw(key).is_some_and(|value| value != "" && value != "none" && value != false);
        let (key, mut ranking) = ("train-embedder-rank", [0.3, 0.0]);
        for (parameter, item) in ranking.iter_mut().zip(settings.get_list::<serde_json::Value>(key)?) {
            let declared = item.as_f64().or_else(|| item.as_str()?.parse().ok()).or((item == true).then_some(0.3));
            *parameter =
                declared.ok_or_else(|| settings.make_invalid_error(key, format!("{item} is not a number")))? as f32;
        }
        let guided_alignment_weight = settings.get_f32("guided-alignment-weight", 0.1)?;
        Ok(Self {
            is_validation,
            label_smoothing: if is_validation { 0.0 } else { smoothing },
            has_label_weights: !is_validation && is_set("data-weighting"),
            guided_alignment_weight: (!is_validation && is_set("guided-alignment")).then_some(guided_alignment_weight),
            multi_loss_type: settings.get("multi-loss-type")?.unwrap_or_default(),
            margin: ranking[0],
            normalizer: ranking[1],
            ranking_scale: settings.get_positive_f32("embedder-rank-scale", 1.0)?,
        })
    }

    /// Builds the cross-entropy of `logits` against a new graph input named `labels`.
    pub fn build_cross_entropy(&self, graph: &mut Graph, logits: Value, labels: &str) -> Result<Loss> {
        let rows = graph.ty(logits).dims[0].clone();
        let mut inputs = vec![logits, graph.input(labels, Type::new(DType::I32, [rows.clone()]))?];
        if self.has_label_weights && rows.sequences().is_some() {
            inputs.push(graph.input("label_weights", Type::new(DType::F32, [rows]))?);
        }
        let results = graph.apply_all(CrossEntropy { label_smoothing: self.label_smoothing }, &inputs, Vec::new())?;
        if self.is_validation {
            graph.output(&format!("count:{labels}"), results[1])?;
            graph.output(&format!("correct:{labels}"), results[2])?;
        }
        Ok(Loss { sum: results[0], count: results[1] })
    }

    /// Builds the guided alignment loss of `attention` against the alignment matrix, a new input named `links`. Each
    /// row's loss is the mean over its aligned source tokens.
    pub fn build_alignment_loss(graph: &mut Graph, attention: Value, weight: f32) -> Result<Loss> {
        let links = graph.input("links", graph.ty(attention).clone())?;
        let [count_epsilon, epsilon, weight] =
            [COUNT_EPSILON, ALIGNMENT_EPSILON, weight].map(|value| graph.scalar(value));
        let shifted = graph.plus(attention, epsilon)?;
        let logs = graph.apply(Unary::Log, &[shifted])?;
        let (aligned_logs, counts) = (dot_rows(graph, links, logs)?, reduce_rows(graph, Reduction::Sum, links)?);
        let divisors = graph.plus(counts, count_epsilon)?;
        let means = graph.apply(Binary::Div, &[aligned_logs, divisors])?;
        let (sum, count) = (graph.sum_all(means)?, graph.sum_all(counts)?);
        let sum = graph.apply(Unary::Neg, &[sum])?;
        Ok(Loss { sum: graph.times(sum, weight)?, count: graph.times(count, weight)? })
    }

    /// Builds the ranking loss. `vectors` has the anchors, the positives and any negatives. Without explicit negatives,
    /// it uses in-batch negatives.
    pub fn build_ranking_loss(&self, graph: &mut Graph, vectors: &[Value]) -> Result<Loss> {
        let rows = graph.ty(vectors[0]).dims[0].clone();
        let factor = graph.scalar(self.ranking_scale.sqrt());
        let realigned = vectors.iter().map(|&vectors| {
            let vectors = graph.apply(RelabelBatch { rows: rows.clone() }, &[vectors])?;
            graph.times(vectors, factor)
        });
        let vectors = realigned.collect::<tolka_graph::Result<Vec<_>>>()?;
        let (positive_scores, margin) = (dot_rows(graph, vectors[0], vectors[1])?, graph.scalar(self.margin));
        let positive = graph.apply(Binary::Sub, &[positive_scores, margin])?;
        let mut losses = [positive; 2];
        for (side, loss) in losses.iter_mut().enumerate() {
            let negatives = if vectors.len() == 2 {
                let columns = graph.transpose_matrix(vectors[1])?;
                let (all_scores, diagonal) =
                    (graph.matmul(vectors[0], columns)?, graph.apply(IdentityMatrix { size: rows.clone() }, &[])?);
                let diagonal_scores = graph.times(all_scores, diagonal)?;
                graph.apply(Binary::Sub, &[all_scores, diagonal_scores])?
            } else {
                let columns =
                    vectors[2..].iter().map(|&negative_vectors| dot_rows(graph, vectors[side], negative_vectors));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                graph.apply(Concat { axis: 1 }, &columns)?
            };
            *loss = self.build_contrastive_loss(graph, positive, negatives)?;
        }
        let (both, one) = (graph.plus(losses[0], losses[1])?, graph.scalar(1.0));
        let ones = graph.apply(Broadcast { dims: vec![rows] }, &[one])?;
        Ok(Loss { sum: graph.sum_all(both)?, count: graph.sum_all(ones)? })
    }

    /// Computes `log(1 + Σ exp(negative - positive))` for each row.
    fn build_contrastive_loss(&self, graph: &mut Graph, positive: Value, negatives: Value) -> Result<Value> {
        let differences = graph.apply(Binary::Sub, &[negatives, positive])?;
        // Subtracting the maximum exponent prevents overflow.
        let max_difference = reduce_rows(graph, Reduction::Max, differences)?;
        let max_difference = graph.apply(Activation::Relu, &[max_difference])?;
        let (shifted, positive_term) =
            (graph.apply(Binary::Sub, &[differences, max_difference])?, graph.apply(Unary::Neg, &[max_difference])?);
        let (exponentials, positive_term) =
            (graph.apply(Unary::Exp, &[shifted])?, graph.apply(Unary::Exp, &[positive_term])?);
        let (reduction, factor) =
            if self.normalizer == 0.0 { (Reduction::Sum, 1.0) } else { (Reduction::Mean, self.normalizer) };
        let (exponentials, factor) = (reduce_rows(graph, reduction, exponentials)?, graph.scalar(factor));
        let exponentials = graph.times(exponentials, factor)?;
        let total = graph.plus(exponentials, positive_term)?;
        let log = graph.apply(Unary::Log, &[total])?;
        Ok(graph.plus(log, max_difference)?)
    }

    /// Combines `losses`, which must not be empty, into the outputs `loss` and `count`.
    pub fn combine_losses(&self, graph: &mut Graph, losses: &[Loss]) -> Result<()> {
        let rescale = |graph: &mut Graph, loss: Loss, label_count: Value| -> Result<Value> {
            let count_epsilon = graph.scalar(COUNT_EPSILON);
            let count = graph.plus(loss.count, count_epsilon)?;
            let factor = graph.apply(Binary::Div, &[label_count, count])?;
            Ok(graph.times(loss.sum, factor)?)
        };
        let mut total = losses[0];
        if let MultiLossType::Mean = self.multi_loss_type {
            let count = graph.scalar(1.0);
            total = Loss { sum: rescale(graph, total, count)?, count };
        }
        for &loss in &losses[1..] {
            let (term, count) = match self.multi_loss_type {
                MultiLossType::Sum => (loss.sum, graph.plus(total.count, loss.count)?),
                MultiLossType::Scaled | MultiLossType::Mean => (rescale(graph, loss, total.count)?, total.count),
            };
            total = Loss { sum: graph.plus(total.sum, term)?, count };
        }
        graph.output("loss", total.sum)?;
        graph.output("count", total.count)?;
        Ok(())
    }
}

fn reduce_rows(graph: &mut Graph, reduction: Reduction, rows: Value) -> Result<Value> {
    Ok(graph.apply(Reduce::new(reduction, 1), &[rows])?)
}

fn dot_rows(graph: &mut Graph, a: Value, b: Value) -> Result<Value> {
    let products = graph.times(a, b)?;
    reduce_rows(graph, Reduction::Sum, products)
}
