use std::fmt::{self, Display, from_fn};

use super::VERSION;
use super::literal::{self, format_comma_separated, format_name, format_quoted};
use crate::{Application, Constant, Graph, Layout, Node, Placeholder, Source, Tensor, Value};

/// Returns the text form of `graph`. Constants that are not written inline become indices into `tensors`, to which
/// missing ones are appended, so several graphs can share one list.
///
/// An op whose attributes cannot be serialized is printed with the error instead, which [`parse`](super::parse)
/// rejects.
pub fn print(graph: &Graph, tensors: &mut Vec<Tensor>) -> String {
    let mut text = format!("tolka graph {VERSION} ");
    write_block(graph, "", tensors, &mut text);
    text + "\n"
}

impl Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&print(self, &mut Vec::new()))
    }
}

/// Formats one line per node and then one per output, without bodies.
pub(crate) fn format_statements(graph: &Graph) -> Vec<String> {
    let mut tensors = Vec::new();
    let nodes = graph.nodes().iter().map(|node| format_node(node, &mut tensors));
    nodes.chain(graph.outputs().iter().map(format_output)).collect()
}

fn write_block(graph: &Graph, outer_indent: &str, tensors: &mut Vec<Tensor>, text: &mut String) {
    let indent = format!("{outer_indent}  ");
    text.push('{');
    for node in graph.nodes() {
        text.extend(["\n", &indent, &format_node(node, tensors)]);
        for body in node.application().into_iter().flat_map(|application| &application.bodies) {
            text.push_str(" body ");
            write_block(body, &indent, tensors, text);
        }
    }
    graph.outputs().iter().for_each(|output| text.extend(["\n", &indent, &format_output(output)]));
    text.extend(["\n", outer_indent, "}"]);
}

fn format_node(node: &Node, tensors: &mut Vec<Tensor>) -> String {
    let (index, types) = (node.index(), format_comma_separated(node.types.iter().map(literal::format_type)));
    match &node.source {
        Source::Input(input) => {
            format!("%{index} = input {} : {types}{}", format_quoted(&input.name), format_flags(input))
        }
        Source::Constant(Constant { name, tensor, layout }) => {
            let data =
                literal::format_elements(tensor).unwrap_or_else(|| format!("#{}", intern_tensor(tensor, tensors)));
            format!("%{index} = constant {} : {types}{} = {data}", format_quoted(name), format_layout(layout.as_ref()))
        }
        Source::Op(application) if node.types.is_empty() => format!("%{index} = {}", format_call(application)),
        Source::Op(application) => format!("%{index} = {} : {types}", format_call(application)),
    }
}

fn format_output((output, source): &(Placeholder, Value)) -> String {
    format!("output {}{} = {}", format_quoted(&output.name), format_flags(output), format_value(*source))
}

fn format_call(Application { op, inputs, .. }: &Application) -> impl Display {
    from_fn(move |f| {
        write!(f, "{}", format_name(op.name()))?;
        if op.version() != 1 {
            write!(f, "@{}", op.version())?;
        }
        write!(f, "({})", format_comma_separated(inputs.iter().copied().map(format_value)))?;
        match op.attributes() {
            Ok(attributes) if attributes.is_empty() => Ok(()),
            Ok(attributes) => write!(f, " {}", literal::format_attributes(&attributes)),
            Err(error) => write!(f, " <{error}>"),
        }
    })
}

fn format_value(value: Value) -> impl Display {
    from_fn(move |f| match value.result() {
        0 => write!(f, "%{}", value.node()),
        result => write!(f, "%{}.{result}", value.node()),
    })
}

fn format_flags(placeholder: &Placeholder) -> String {
    format_layout(placeholder.layout.as_ref()) + if placeholder.trainable { " trainable" } else { "" }
}

fn format_layout(layout: Option<&Layout>) -> String {
    layout.map(|layout| format!(" layout {}", format_quoted(&layout.to_string()))).unwrap_or_default()
}

/// Returns the index of `tensor` in `tensors`, appending it if it is absent.
fn intern_tensor(tensor: &Tensor, tensors: &mut Vec<Tensor>) -> usize {
    tensors.iter().position(|known| known.is_view_of(tensor)).unwrap_or_else(|| {
        tensors.push(tensor.clone());
        tensors.len() - 1
    })
}
