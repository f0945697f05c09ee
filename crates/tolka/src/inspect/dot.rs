//! Renders a graph for Graphviz.

use std::collections::{BTreeSet, HashMap};

use tolka_graph::attribute::Attribute;
use tolka_graph::passes::{find_weight_name, remove_dead_code};
use tolka_graph::{Dim, Graph, Node, Source, Type};

use super::repeats::{self, Repeat};
use super::{get_bodies, table};

/// The graph in Graphviz's DOT language. Weights are named inside the op that reads them.
///
/// Layers that repeat are drawn once, in a box that says how many times. A dashed edge leads from each to the next.
pub fn dot(graph: &Graph) -> String {
    let style = r#"node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica, fontsize=10];"#;
    let mut lines = vec!["digraph tolka {".into(), "fontname=Helvetica; ranksep=0.25;".into(), style.into()];
    draw_graph(graph, "n", &mut lines);
    lines.join("\n") + "\n}\n"
}

/// Adds the statements of a graph or a body, whose nodes' ids start with `scope`.
fn draw_graph(graph: &Graph, scope: &str, lines: &mut Vec<String>) {
    let graph = &remove_dead_code(graph).unwrap_or_else(|_| graph.clone());
    let is_weight = mark_weights(graph);
    let ops = graph.nodes().iter().filter(|node| node.application().is_some() && !is_weight[node.index()]);
    let ops: Vec<_> = ops.collect();
    let repeats = repeats::find_repeats(&assign_op_classes(graph, &ops, &is_weight));

    // For each node: the index of the node that represents it and, inside a repeat, `(repeat start, copy index)`.
    let mut representatives: Vec<_> = (0..graph.nodes().len()).map(|node| (node, None)).collect();
    for repeat @ Repeat { start, period, .. } in &repeats {
        for (offset, node) in ops[repeat.range()].iter().enumerate() {
            representatives[node.index()] = (ops[start + offset % period].index(), Some((start, offset / period)));
        }
    }

    let format_port = |id: String, name: &str, ty: &Type| {
        format!("{id} [label={}, fillcolor=lightblue];", format_label([name.into(), ty.to_string()]))
    };
    lines.extend(
        graph
            .inputs()
            .iter()
            .map(|(input, value)| format_port(format!("{scope}{}", value.node()), &input.name, &input.ty)),
    );
    let draw_op = |node: &Node, lines: &mut Vec<String>| draw_op(graph, node, (scope, &is_weight), lines);
    ops.iter().filter(|node| representatives[node.index()].1.is_none()).for_each(|node| draw_op(node, lines));
    for Repeat { start, period, count } in &repeats {
        let style = "style=filled; fillcolor=gray92; labeljust=l; fontsize=16;";
        lines.push(format!("subgraph cluster_{scope}r{start} {{ label=\"× {count}\"; {style}"));
        ops[*start..][..*period].iter().for_each(|node| draw_op(node, lines));
        lines.push("}".into());
    }

    let mut edges = BTreeSet::new();
    for node in &ops {
        for input in node.inputs().iter().filter(|input| !is_weight[input.node()]) {
            let ((from, from_copy), (to, to_copy)) = (representatives[input.node()], representatives[node.index()]);
            let crosses_copies = from_copy.zip(to_copy).is_some_and(|(from, to)| from.0 == to.0 && from.1 != to.1);
            edges.insert((from, to, if crosses_copies { " [style=dashed, constraint=false]" } else { "" }));
        }
    }
    lines.extend(edges.iter().map(|(from, to, style)| format!("{scope}{from} -> {scope}{to}{style};")));
    for (index, (output, value)) in graph.outputs().iter().enumerate() {
        lines.push(format_port(format!("{scope}o{index}"), &output.name, &output.ty));
        lines.extend(
            (!is_weight[value.node()])
                .then(|| format!("{scope}{} -> {scope}o{index};", representatives[value.node()].0)),
        );
    }
}

fn draw_op(graph: &Graph, node: &Node, (scope, is_weight): (&str, &[bool]), lines: &mut Vec<String>) {
    let weights = node.inputs().iter().filter(|input| is_weight[input.node()]);
    let weights =
        weights.map(|&weights| find_weight_name(graph, weights).into()).filter(|name: &String| !name.is_empty());
    let text = [get_title(node)].into_iter().chain(weights).chain(node.types.iter().map(Type::to_string));
    let id = format!("{scope}{}", node.index());
    lines.push(format!("{id} [label={}];", format_label(text)));
    for (index, body) in get_bodies(node).iter().enumerate() {
        let inner = format!("{id}b{index}_");
        lines.push(format!("subgraph cluster_{inner} {{ label=\"\"; style=dotted; {inner} [label=body, shape=plain];"));
        draw_graph(body, &inner, lines);
        lines.extend(["}".into(), format!("{id} -> {inner} [style=dotted];")]);
    }
}

/// The op's name, or its kind where it has one.
fn get_title(node: &Node) -> String {
    let op = &node.application().expect("only op nodes have a title").op;
    match op.attributes().ok().and_then(|mut attributes| attributes.remove("kind")) {
        Some(Attribute::String(kind)) => kind,
        _ => op.name().into(),
    }
}

/// For each node, whether it is a constant or is made of constants alone.
fn mark_weights(graph: &Graph) -> Vec<bool> {
    graph.nodes().iter().fold(Vec::new(), |mut is_weight, node| {
        let reads_weights = !node.inputs().is_empty() && node.inputs().iter().all(|input| is_weight[input.node()]);
        is_weight.push(matches!(node.source, Source::Constant(_)) || reads_weights);
        is_weight
    })
}

/// A class id for each op. Ops share one if they differ only in their weight values and the names of symbolic
/// dimensions.
fn assign_op_classes(graph: &Graph, ops: &[&Node], is_weight: &[bool]) -> Vec<usize> {
    let get_signature = |ty: &Type| (ty.dtype, ty.dims.iter().map(Dim::fixed).collect::<Vec<_>>());
    let mut classes = HashMap::new();
    let get_class = |node: &&Node| {
        let inputs: Vec<_> =
            node.inputs().iter().map(|&input| (is_weight[input.node()], get_signature(graph.ty(input)))).collect();
        let (results, next) = (node.types.iter().map(get_signature).collect::<Vec<_>>(), classes.len());
        let bodies: Vec<_> = get_bodies(node).iter().map(|body| body.nodes().len()).collect();
        *classes.entry((get_title(node), inputs, results, bodies)).or_insert(next)
    };
    ops.iter().map(get_class).collect()
}

fn format_label(lines: impl IntoIterator<Item = String>) -> String {
    let escaped = |line: String| {
        table::escape_control_characters(&line).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.into_iter().map(escaped).collect::<Vec<_>>().join(r"\n"))
}
