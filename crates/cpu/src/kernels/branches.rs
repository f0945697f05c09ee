//! Runs the bodies of a node in parallel.

use std::sync::{Mutex, PoisonError};

use tolka_graph::{Tensor, Value};
use tolka_runtime::{Result, lock};

use crate::context::{InputProvider, KernelContext, RunValues, Workspace};
use crate::program::Arena;

/// The memory and the result of one branch.
pub struct BranchState {
    arena: Arena,
    workspace: Workspace,
    status: Result<()>,
}

/// Provides a node's inputs as the inputs of its bodies.
struct BranchInputs<'a> {
    outer: RunValues<'a>,
    inputs: &'a [Value],
}

impl InputProvider for BranchInputs<'_> {
    fn get_tensor(&self, input: usize) -> &Tensor {
        self.outer.get_tensor(self.inputs[input])
    }
}

pub fn run_branches(
    KernelContext { node, values, results, bodies: programs, workspace }: KernelContext<'_>,
) -> Result<()> {
    let (bodies, inputs) =
        (&node.application().expect("the node is an op").bodies, BranchInputs { outer: values, inputs: node.inputs() });
    while workspace.branches.len() < bodies.len() {
        let branch_workspace =
            Workspace::new(workspace.cpu, workspace.has_f16_caches, workspace.row_major_cache.clone());
        let branch = BranchState { arena: Arena::default(), workspace: branch_workspace, status: Ok(()) };
        workspace.branches.push(Mutex::new(branch));
    }
    let Workspace { compute, branches, .. } = workspace;
    compute.run_branches(bodies.len(), &|index, thread_count| {
        let BranchState { arena, workspace, status } = &mut *lock(&branches[index]);
        workspace.compute.set_thread_count(thread_count);
        *status = programs[index].run(&bodies[index], &inputs, values.extents(), arena, workspace).map(drop);
    });
    let mut results = results.iter_mut();
    for ((body, program), branch) in bodies.iter().zip(programs).zip(branches) {
        let BranchState { arena, status, .. } = branch.get_mut().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(status, Ok(()))?;
        for (&(_, output), result) in body.outputs().iter().zip(&mut results) {
            program.swap_result(arena, output, result);
        }
    }
    Ok(())
}
