//! Derives the graphs that apply logits processors and output alignments from a lowered graph with plain top-k
//! selection.
//!
//! The derived graphs share its weights, so one loaded model serves every option. A step in which no row needs them
//! runs the plain graph.

use tolka_graph::ops::{
    Attention, AttentionWeights, LinearSampleTokens, LinearTopK, SampleTokens, SamplingRules, TopK,
};
use tolka_graph::passes::{Rewriter, add_additive_weights_output, mark_dependencies, remove_dead_code};
use tolka_graph::{DType, Dim, Graph, Node, Placeholder, Source, Type, Value};
use tolka_runtime::{Bindings, Result};

pub(crate) const TARGET: &str = "target";
pub(crate) const TOP_K_DIM: &str = "max_top_k";
pub(crate) const MAX_SOURCE_LENGTH_DIM: &str = "longest_source";
const TOKEN_LISTS_DIM: &str = "listed_ids";
/// The outputs of the cross-attention layers that align a step's input token.
const INPUT_ALIGNMENT_OUTPUTS: [&str; 2] = ["input_alignment_0", "input_alignment_1"];

/// Replaces the output `logits` of a graph over `target` ids with a top-k selection that excludes `banned`.
pub fn add_selection(graph: &mut Graph, banned: &[u32]) -> Result<()> {
    let logits = graph.take_output("logits")?;
    let top_k_values = graph.input("counts", Type::new(DType::I32, [Dim::ragged(TARGET)]))?;
    let select = TopK { max_top_k: Dim::symbolic(TOP_K_DIM), banned_ids: banned.to_vec() };
    let selected = graph.apply_all(select, &[logits, top_k_values], Vec::new())?;
    graph.output("ids", selected[0])?;
    graph.output("log_probs", selected[1])?;
    Ok(())
}

/// The source inputs of `graph`. Each has the name of its ragged dimension.
pub(crate) fn find_sources(graph: &Graph) -> Vec<Placeholder> {
    let inputs = graph.inputs().iter().map(|(input, _)| input);
    inputs.filter(|input| input.ty.dims.first() != Some(&Dim::ragged(TARGET))).cloned().collect()
}

/// The vocabulary size of the top-k selection in `graph`, or 0 if it has none.
pub(crate) fn find_vocab_size(graph: &Graph) -> usize {
    let vocab_size = graph.nodes().iter().find_map(|node| match node.op::<LinearTopK>() {
        Some(_) => graph.ty(node.inputs()[1]).dims[0].fixed(),
        None => node.op::<TopK>().and_then(|_| graph.ty(node.inputs()[0]).width()),
    });
    vocab_size.unwrap_or(0)
}

/// Returns a copy of `plain` that applies logits processors. The inputs `rules` and `lists` replace `counts`.
pub(crate) fn add_logits_processors(plain: &Graph) -> Result<Graph> {
    let mut rewriter = Rewriter::new(plain);
    let rules =
        rewriter.new.input("rules", Type::new(DType::I32, [Dim::ragged(TARGET), SamplingRules::ENCODED_LEN.into()]))?;
    let lists = rewriter.new.input("lists", Type::new(DType::I32, [Dim::symbolic(TOKEN_LISTS_DIM)]))?;
    let max_top_k = Dim::symbolic(TOP_K_DIM);
    for node in plain.nodes() {
        let selected = if let Some(&LinearTopK { bias, precision, .. }) = node.op() {
            let matmul_inputs = rewriter.import_all(&node.inputs()[..node.inputs().len() - 1])?;
            let sample_op = LinearSampleTokens { bias, precision, max_top_k: max_top_k.clone() };
            rewriter.new.apply_all(sample_op, &[&matmul_inputs[..], &[rules, lists]].concat(), Vec::new())?
        } else if node.op::<TopK>().is_some() {
            let scores = node.inputs()[0];
            let members = plain.match_ensemble(scores).unwrap_or_else(|| vec![(scores, 1.0)]);
            let (models, weights): (Vec<_>, _) = members.into_iter().unzip();
            let inputs = [rewriter.import_all(&models)?, vec![rules, lists]].concat();
            let selected =
                rewriter.new.apply_all(SampleTokens { max_top_k: max_top_k.clone(), weights }, &inputs, Vec::new())?;
            rewriter.new.output("model_scores", selected[2])?;
            selected
        } else {
            if !matches!(&node.source, Source::Input(input) if input.name == *"counts") {
                rewriter.copy_node(node)?;
            }
            continue;
        };
        rewriter.replace_node(node, selected);
    }
    Ok(remove_dead_code(&rewriter.finish()?)?)
}

/// Selects the cross-attention over the first source that provides the alignments.
#[derive(Clone, Copy, Debug, Default)]
pub struct AlignmentConfig {
    /// The index among these cross-attention layers. By default, the last one.
    pub layer_index: Option<usize>,
    /// The number of leading heads that are averaged. By default, all.
    pub head_count: Option<usize>,
}

/// Returns a copy of `graph` with the output `alignment`, or `None` if it does not attend to `source`.
pub(crate) fn add_alignment_output(
    graph: &Graph,
    source: &Placeholder,
    alignment_config: AlignmentConfig,
) -> Result<Option<Graph>> {
    if graph.placeholder("alignment").is_ok() {
        return Ok(Some(graph.clone()));
    }
    let (attentions, is_in_first_model) = (find_cross_attentions(graph, source), filter_first_model(graph));
    let selected = alignment_config.layer_index.map_or(attentions.last(), |layer| attentions.get(layer));
    let Some(&(attention, inputs)) = selected else {
        return Ok(add_additive_weights_output(
            graph,
            &source.name,
            &Dim::symbolic(MAX_SOURCE_LENGTH_DIM),
            "alignment",
            &is_in_first_model,
        )?);
    };
    let head_count = alignment_config.head_count.unwrap_or(attention.head_count);
    let mut graph = graph.clone();
    add_weights_output(&mut graph, "alignment", (attention, inputs), head_count)?;
    Ok(Some(graph))
}

/// Returns a copy of `graph` that also outputs the weights of the last layers in the first third of its decoder.
///
/// These attend to the source of the token that a step reads, whereas late layers look for the token that it predicts.
/// They align words much better, unless a model was trained with guided alignment.
pub(crate) fn add_input_alignment_outputs(graph: &Graph, source: &Placeholder) -> Result<Graph> {
    let (attentions, mut extended) = (find_cross_attentions(graph, source), graph.clone());
    let early_attentions = attentions[..attentions.len() / 3].iter().rev();
    for (name, &(attention, inputs)) in INPUT_ALIGNMENT_OUTPUTS.into_iter().zip(early_attentions) {
        add_weights_output(&mut extended, name, (attention, inputs), attention.head_count)?;
    }
    Ok(extended)
}

/// In an ensemble, only the nodes on which the first model's logits depend pass the filter.
fn filter_first_model(graph: &Graph) -> impl Fn(&Node) -> bool {
    let first_logits =
        graph.nodes().iter().find(|node| node.op::<SampleTokens>().is_some()).map(|node| node.inputs()[0]);
    let dependencies = first_logits.map(|logits| mark_dependencies(graph, [logits.node()]));
    move |node| dependencies.as_ref().is_none_or(|is_marked| is_marked[node.index()])
}

/// The first model's attention layers from the target over `source`, each with its queries and keys.
fn find_cross_attentions<'a>(graph: &'a Graph, source: &Placeholder) -> Vec<(&'a Attention, &'a [Value])> {
    let is_in_first_model = filter_first_model(graph);
    let attentions = graph.nodes().iter().filter(|node| is_in_first_model(node)).filter_map(|node| {
        let (attention, inputs) = (node.op::<Attention>()?, node.inputs());
        let get_sequence_dim = |input: usize| graph.ty(inputs[input]).dims[0].sequences();
        (**get_sequence_dim(0)? == *TARGET && get_sequence_dim(1) == source.ty.dims[0].sequences())
            .then_some((attention, &inputs[..2]))
    });
    attentions.collect()
}

fn add_weights_output(
    graph: &mut Graph,
    name: &str,
    (attention, inputs): (&Attention, &[Value]),
    head_count: usize,
) -> Result<()> {
    let max_key_count = Dim::symbolic(MAX_SOURCE_LENGTH_DIM);
    let weights = graph.apply(AttentionWeights { attention: attention.clone(), head_count, max_key_count }, inputs)?;
    graph.output(name, weights)?;
    Ok(())
}

/// The encoded logits-processor rules of all rows of one run.
#[derive(Default)]
pub(crate) struct RuleTable {
    rows: Vec<u32>,
    lists: Vec<u32>,
}

impl RuleTable {
    pub fn push(&mut self, rules: &SamplingRules<'_>) {
        self.rows.extend(rules.encode(&mut self.lists));
    }

    /// Binds the rows to the inputs of a graph from [`add_logits_processors`].
    pub fn bind(&self, graph: &Graph, bindings: &mut Bindings) -> Result<()> {
        bindings.extents.set_size(TOKEN_LISTS_DIM, self.lists.len());
        fill_input(bindings, graph.placeholder("rules")?, self.rows.iter().map(|&value| value as i32))?;
        fill_input(bindings, graph.placeholder("lists")?, self.lists.iter().map(|&id| id as i32))
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.lists.clear();
    }
}

pub(crate) fn fill_input(
    bindings: &mut Bindings,
    input: &Placeholder,
    values: impl Iterator<Item = i32>,
) -> Result<()> {
    bindings.prepare(input)?.as_mut_slice().iter_mut().zip(values).for_each(|(element, value)| *element = value);
    Ok(())
}

/// The top-k candidates of each row of one run.
#[derive(Clone, Copy)]
pub(crate) struct StepOutput<'a> {
    max_top_k: usize,
    ids: &'a [i32],
    scores: &'a [f32],
    /// Each with its stride: values per candidate for `model_scores`, and per row for `alignment`. They are empty
    /// unless the graph outputs them.
    model_scores: (&'a [f32], usize),
    alignment: (&'a [f32], usize),
    input_alignments: [(&'a [f32], usize); 2],
}

impl<'a> StepOutput<'a> {
    /// Reads the outputs of `graph` from `bindings` after a run.
    pub fn new(graph: &Graph, bindings: &'a Bindings) -> Self {
        let find_output = |name: &str| {
            let (placeholder, _) = graph.outputs().iter().find(|(output, _)| *output.name == *name)?;
            bindings.get(placeholder).map(|tensor| (tensor, tensor.shape()[tensor.shape().len() - 1]))
        };
        let find_f32_output =
            |name| find_output(name).map_or((&[][..], 0), |(tensor, width)| (tensor.as_slice(), width));
        let (ids, max_top_k) = find_output("ids").expect("a run binds every output");
        let [(scores, _), model_scores, alignment] = ["log_probs", "model_scores", "alignment"].map(find_f32_output);
        let input_alignments =
            INPUT_ALIGNMENT_OUTPUTS.map(|name| if alignment.1 > 0 { find_f32_output(name) } else { (&[][..], 0) });
        Self { max_top_k, ids: ids.as_slice(), scores, model_scores, alignment, input_alignments }
    }

    /// The candidates of `row`, each with its score and its index in the output.
    pub fn iter_candidates(self, row: usize) -> impl Iterator<Item = TokenCandidate> + 'a {
        (row * self.max_top_k..(row + 1) * self.max_top_k).map_while(move |index| {
            Some(TokenCandidate { id: u32::try_from(self.ids[index]).ok()?, score: self.scores[index], index })
        })
    }

    /// The score that each ensemble member gives `candidate`.
    pub fn get_model_scores(self, candidate: TokenCandidate) -> &'a [f32] {
        match self.model_scores {
            (_, 0) => &self.scores[candidate.index..=candidate.index],
            (scores, model_count) => &scores[candidate.index * model_count..][..model_count],
        }
    }

    /// The attention weights of the row of `candidate` over the `source_length` source tokens.
    pub fn get_alignment(self, candidate: TokenCandidate, source_length: usize) -> &'a [f32] {
        &self.alignment.0[candidate.index / self.max_top_k * self.alignment.1..][..source_length]
    }

    /// Appends the mean attention weights of the early layers for the row of `candidate`, if the graph outputs them.
    pub fn append_input_alignment(self, candidate: TokenCandidate, source_length: usize, weights: &mut Vec<f32>) {
        let (row, layers) =
            (candidate.index / self.max_top_k, self.input_alignments.iter().filter(|layer| layer.1 > 0));
        let layer_count = layers.clone().count();
        let compute_mean = |index| {
            layers.clone().map(|(values, stride)| values[row * stride + index]).sum::<f32>() / layer_count as f32
        };
        weights.extend((0..source_length).filter(|_| layer_count > 0).map(compute_mean));
    }
}

/// A candidate for the next token of a row.
#[derive(Clone, Copy)]
pub(crate) struct TokenCandidate {
    pub id: u32,
    pub score: f32,
    index: usize,
}
