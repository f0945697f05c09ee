//! The invariants of any graph that was read from a file.

use std::ops::Range;

use tolka::graph::layout::Canonical;
use tolka::graph::ops::Loop;
use tolka::graph::{
    DType, Dim, Extents, Graph, InterpreterState, Node, Registry, Runner, Tensor, Type, interpret, text, verify,
};

use crate::{check_result, create_disabled_cache};

/// Values with this many elements are valid, but too slow to fuzz. Constant folding skips larger ones.
const SLOW_ELEMENT_COUNTS: Range<usize> = 1 << 14..1 << 27;
/// The size of each symbolic dimension of an input.
const SYMBOLIC_DIM_SIZE: usize = 2;

thread_local! {
    /// The built-in ops.
    pub static OPS: Registry = Registry::builtin();
}

/// Checks that `graph` round-trips through its text form, and that it is rejected or agrees with the interpreter.
pub fn check(graph: &Graph) {
    let mut tensors = Vec::new();
    let printed = text::print(graph, &mut tensors);
    let reparsed = OPS.with(|ops| text::parse(&printed, &tensors, ops));
    assert_eq!(text::print(&reparsed.unwrap_or_else(|error| panic!("{error}\n{printed}")), &mut tensors), printed);

    check_result(verify(graph, &Canonical), "the graph is not valid");
    if has_node(graph, &|node| node.types.iter().any(|ty| SLOW_ELEMENT_COUNTS.contains(&count_elements(ty)))) {
        return;
    }
    let Some(runner) =
        check_result(Runner::builder(graph.clone()).threads(1).cache(create_disabled_cache()).build(), "")
    else {
        return;
    };
    let is_slow = |node: &Node| {
        node.op::<Loop>().is_some() || node.types.iter().any(|ty| count_elements(ty) >= SLOW_ELEMENT_COUNTS.start)
    };
    if !has_node(graph, &is_slow)
        && let Some(inputs) =
            graph.inputs().iter().map(|(input, _)| generate_tensor(&input.ty)).collect::<Option<Vec<_>>>()
    {
        let actual = check_result(runner.call(runner.inputs().map(|input| &input.name).zip(inputs.clone())), "");
        let expected =
            check_result(interpret(graph, &inputs, &Extents::default(), &mut InterpreterState::default()), "");
        // The passes transpose the outputs whose layouts disagree.
        for (actual, expected) in actual.iter().flatten().zip(expected.iter().flatten()) {
            assert!(printed.contains("layout") || are_close(actual, expected), "{actual:?}\n{expected:?}\n{printed}");
        }
    }
}

/// Whether the graph or one of its bodies has a node that satisfies `predicate`.
fn has_node(graph: &Graph, predicate: &dyn Fn(&Node) -> bool) -> bool {
    let bodies = graph.nodes().iter().filter_map(Node::application).flat_map(|application| &application.bodies);
    graph.nodes().iter().any(predicate) || bodies.into_iter().any(|body| has_node(body, predicate))
}

/// Estimates the element count of `ty`, counting sizes of 0 as 1.
fn count_elements(ty: &Type) -> usize {
    let size = |dim: &Dim| match dim {
        Dim::Formula(size) => usize::try_from(size.max_coefficient()).unwrap_or(usize::MAX).max(SYMBOLIC_DIM_SIZE),
        _ => dim.fixed().unwrap_or(SYMBOLIC_DIM_SIZE).max(1),
    };
    ty.dims.iter().map(size).fold(1, usize::saturating_mul)
}

fn generate_tensor(ty: &Type) -> Option<Tensor> {
    let shape = Vec::from_iter(ty.dims.iter().map(|dim| dim.fixed().unwrap_or(SYMBOLIC_DIM_SIZE)));
    (ty.is_dense() && ty.dtype != DType::Opaque)
        .then(|| Tensor::from_fn(shape, |index| (index % 3) as f32).cast(ty.dtype))
}

/// Fusing changes where a sum overflows or is rounded, so huge values and NaN are not compared.
fn are_close(actual: &Tensor, expected: &Tensor) -> bool {
    let [a, b] = [actual, expected].map(|tensor| tensor.cast(DType::F64));
    let (a, b) = (a.as_slice::<f64>(), b.as_slice::<f64>());
    let is_bounded = a.iter().chain(b).all(|x| x.abs() < 1e4);
    Type::from_tensor(actual) == Type::from_tensor(expected)
        && (!is_bounded || a.iter().zip(b).all(|(a, b)| (a - b).abs() < 0.1 + b.abs() / 50.0))
}
