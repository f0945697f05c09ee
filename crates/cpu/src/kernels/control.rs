//! Conditionals and loops, whose bodies run on the same kernels as any graph.

use tolka_graph::ops::{If, Loop};
use tolka_graph::{Extents, Tensor};
use tolka_runtime::Result;

use crate::context::{InputProvider, KernelContext};
use crate::program::Arena;

/// The memory of a running body.
#[derive(Default)]
pub struct BodyState {
    arena: Arena,
    extents: Extents,
}

impl InputProvider for &[Tensor] {
    fn get_tensor(&self, input: usize) -> &Tensor {
        &self[input]
    }
}

pub fn run_if(mut context: KernelContext<'_>) -> Result<()> {
    let (_, inputs) = context.get_op_and_inputs::<If>();
    let inputs: Vec<_> = inputs.iter().map(|&input| context.values.get_tensor(input).clone()).collect();
    let outputs = run_body(&mut context, usize::from(inputs[0].bytes() == [0]), &inputs[1..])?;
    context.results.iter_mut().zip(outputs).for_each(|(result, output)| *result = output);
    Ok(())
}

pub fn run_loop(mut context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values, node) = (context.get_op_and_inputs::<Loop>(), context.values, context.node);
    let inputs = inputs.iter().map(|&input| values.get_tensor(input).clone()).collect();
    let outputs = op.iterate(inputs, (&node.types, values.extents()), |inputs| run_body(&mut context, 0, inputs))?;
    context.results.iter_mut().zip(outputs).for_each(|(result, output)| *result = output);
    Ok(())
}

/// Runs the node's body at index `body`, and returns its outputs.
fn run_body(context: &mut KernelContext<'_>, body: usize, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (graph, program) =
        (&context.node.application().expect("the node is an op").bodies[body], &context.bodies[body]);
    let mut state = context.workspace.body_pool.pop().unwrap_or_default();
    state.extents.copy_from(context.values.extents());
    state
        .extents
        .bind_input_sizes(graph.inputs().iter().zip(inputs).map(|((input, _), x)| (&*input.name, &input.ty, x)))?;
    let values = program.run(graph, &inputs, &state.extents, &mut state.arena, context.workspace)?;
    let outputs = graph.outputs().iter().map(|(_, value)| values.get_tensor(*value).clone()).collect();
    context.workspace.body_pool.push(state);
    Ok(outputs)
}
