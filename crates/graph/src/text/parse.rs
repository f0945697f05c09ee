use std::collections::HashMap;

use super::VERSION;
use super::cursor::{Cursor, ParseError, ParseResult};
use super::literal::{format_comma_separated, read_attributes, read_elements, read_type};
use crate::attribute::Attributes;
use crate::{Application, Constant, Declaration, Graph, Layout, Registry, Source, Tensor, Type, Value};

/// Parses the output of [`print`](super::print), given the same list of `tensors`. The graph has new placeholders.
///
/// Every node is checked by its op's type rule. In hand-written text, a node's name may be any word and its types may
/// be omitted.
pub fn parse(text: &str, tensors: &[Tensor], registry: &Registry) -> Result<Graph, ParseError> {
    let cursor = &mut Cursor::new(text);
    if !eat_header(cursor) {
        return Err(cursor.make_expected_error("`tolka graph`"));
    }
    let (start, version) = (cursor.offset(), cursor.parse_number::<u32>("a version")?);
    if version != VERSION {
        return Err(
            cursor.make_error_at(start, format_args!("the format is version {version}; only {VERSION} can be read"))
        );
    }
    let graph = BlockParser::parse_block(cursor, tensors, registry)?;
    if cursor.peek().is_none() { Ok(graph) } else { Err(cursor.make_expected_error("nothing after the graph")) }
}

/// Whether `bytes` start with the header of the text form.
pub fn is_graph_text(bytes: &[u8]) -> bool {
    /// Large enough for a leading comment.
    const MAX_PREFIX_BYTES: usize = 1 << 16;
    let start = bytes[..bytes.len().min(MAX_PREFIX_BYTES)].utf8_chunks().next();
    eat_header(&mut Cursor::new(start.map_or("", |chunk| chunk.valid())))
}

fn eat_header(cursor: &mut Cursor<'_>) -> bool {
    cursor.eat_keyword("tolka") && cursor.eat_keyword("graph")
}

/// The parser state of a graph or a body. Names of the enclosing graph are not in scope in a body.
struct BlockParser<'a> {
    tensors: &'a [Tensor],
    registry: &'a Registry,
    graph: Graph,
    nodes: HashMap<&'a str, usize>,
}

impl<'a> BlockParser<'a> {
    fn parse_block(cursor: &mut Cursor<'a>, tensors: &'a [Tensor], registry: &'a Registry) -> ParseResult<Graph> {
        let mut block = Self { tensors, registry, graph: Graph::new(), nodes: HashMap::new() };
        cursor.expect(b'{')?;
        while !cursor.eat(b'}') {
            if cursor.eat(b'%') {
                block.parse_node(cursor)?;
            } else if cursor.eat_keyword("output") {
                block.parse_output(cursor)?;
            } else {
                return Err(cursor.make_expected_error("a node, an output or `}`"));
            }
        }
        Ok(block.graph)
    }

    fn parse_node(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<()> {
        let (name_start, name) = (cursor.offset(), cursor.parse_word("a node's name")?);
        cursor.expect(b'=')?;
        let (start, head) = (cursor.offset(), cursor.parse_name("`input`, `constant` or an op")?);
        let (source, declared_types) = match (&*head, cursor.peek()) {
            ("input", Some(b'"')) => {
                let (name, ty) = parse_name_and_type(cursor)?;
                (Source::Input(parse_declaration(cursor, name, ty)?.into()), Vec::new())
            }
            ("constant", Some(b'"')) => (Source::Constant(self.parse_constant(cursor)?), Vec::new()),
            _ => self.parse_application(cursor, &head, start)?,
        };
        let node = self.graph.add(source).map_err(|error| cursor.make_error_at(start, error))?;
        if !declared_types.is_empty() && declared_types != node.types {
            let reason = format_args!(
                "{head} gives {}, not {}",
                format_comma_separated(&node.types),
                format_comma_separated(&declared_types)
            );
            return Err(cursor.make_error_at(start, reason));
        }
        match self.nodes.insert(name, node.index()) {
            Some(_) => Err(cursor.make_error_at(name_start, format_args!("`%{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    fn parse_constant(&self, cursor: &mut Cursor<'a>) -> ParseResult<Constant> {
        let ((name, ty), layout) = (parse_name_and_type(cursor)?, parse_layout(cursor)?);
        cursor.expect(b'=')?;
        let start = cursor.offset();
        if !cursor.eat(b'#') {
            return Ok(Constant { name, tensor: read_elements(cursor, &ty)?, layout });
        }
        let index: usize = cursor.parse_number("a tensor's index")?;
        let reason = match self.tensors.get(index) {
            Some(tensor) if Type::from_tensor(tensor) == ty => {
                return Ok(Constant { name, tensor: tensor.clone(), layout });
            }
            Some(tensor) => format!("tensor #{index} is {}, not {ty}", Type::from_tensor(tensor)),
            None => format!("there is no tensor #{index} in a list of {}", self.tensors.len()),
        };
        Err(cursor.make_error_at(start, reason))
    }

    /// Parses what follows the op `name`, which is at offset `start`. Also returns the declared result types, if any.
    fn parse_application(&self, cursor: &mut Cursor<'a>, name: &str, start: usize) -> ParseResult<(Source, Vec<Type>)> {
        let version = if cursor.eat(b'@') { cursor.parse_number("a version")? } else { 1 };
        let inputs = cursor.parse_list(b"()", |cursor| self.parse_value(cursor))?;
        let attributes = if cursor.peek() == Some(b'{') { read_attributes(cursor)? } else { Attributes::new() };
        let op =
            self.registry.create(name, version, &attributes).map_err(|error| cursor.make_error_at(start, error))?;
        let (mut declared_types, mut bodies) = (Vec::new(), Vec::new());
        while cursor.eat(if declared_types.is_empty() { b':' } else { b',' }) {
            declared_types.push(read_type(cursor)?);
        }
        while cursor.eat_keyword("body") {
            bodies.push(cursor.parse_nested(|cursor| Self::parse_block(cursor, self.tensors, self.registry))?);
        }
        Ok((Source::Op(Application { op, inputs, bodies }), declared_types))
    }

    fn parse_output(&mut self, cursor: &mut Cursor<'a>) -> ParseResult<()> {
        let (start, name) = (cursor.offset(), cursor.parse_string()?.into());
        let (layout, trainable) = (parse_layout(cursor)?, cursor.eat_keyword("trainable"));
        cursor.expect(b'=')?;
        let value = self.parse_value(cursor)?;
        let output = Declaration { name, ty: self.graph.ty(value).clone(), layout, trainable };
        self.graph.output_to(output.into(), value).map_err(|error| cursor.make_error_at(start, error))
    }

    fn parse_value(&self, cursor: &mut Cursor<'a>) -> ParseResult<Value> {
        let start = cursor.offset();
        cursor.expect(b'%')?;
        let name = cursor.parse_word("a node's name")?;
        let result = if cursor.eat(b'.') { cursor.parse_number("a result's index")? } else { 0 };
        let Some(&node) = self.nodes.get(name) else {
            return Err(cursor.make_error_at(start, format_args!("`%{name}` is not defined before this")));
        };
        let value = self.graph.nodes()[node].values().nth(result);
        value.ok_or_else(|| cursor.make_error_at(start, format_args!("`%{name}` has no result {result}")))
    }
}

fn parse_name_and_type(cursor: &mut Cursor<'_>) -> ParseResult<(String, Type)> {
    let name = cursor.parse_string()?.into();
    cursor.expect(b':')?;
    Ok((name, read_type(cursor)?))
}

fn parse_declaration(cursor: &mut Cursor<'_>, name: String, ty: Type) -> ParseResult<Declaration> {
    Ok(Declaration { name, ty, layout: parse_layout(cursor)?, trainable: cursor.eat_keyword("trainable") })
}

fn parse_layout(cursor: &mut Cursor<'_>) -> ParseResult<Option<Layout>> {
    if !cursor.eat_keyword("layout") {
        return Ok(None);
    }
    let start = cursor.offset();
    cursor.parse_string()?.parse().map(Some).map_err(|error| cursor.make_error_at(start, error))
}
