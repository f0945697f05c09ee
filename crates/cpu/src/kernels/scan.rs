//! Scans, whose bodies run on the same kernels as any graph, and the states that they carry between runs.

use tolka_graph::ops::{Scan, StateRead, StateWrite};
use tolka_graph::{Dim, Extents, Op, Sequences, Tensor, Value};
use tolka_kernels::PanelOrder;
use tolka_runtime::Result;

use super::copies::get_block_bytes;
use crate::context::{InputProvider, KernelContext, RunValues};
use crate::program::Arena;

/// The memory of a running scan. Once it has grown, a step allocates nothing.
#[derive(Default)]
pub struct ScanState {
    arena: Arena,
    extents: Extents,
    /// The body's inputs for one step: the states, then the scanned inputs.
    step_inputs: Vec<Tensor>,
    /// The indices of the unfinished sequences. `tokens` holds the current token of each.
    active_sequences: Vec<usize>,
    tokens: Vec<usize>,
    /// The sequences that a ragged scan runs along.
    sequences: Sequences,
}

/// Provides the inputs of a scan body for one step.
struct StepInputs<'a> {
    step_inputs: &'a [Tensor],
    outer: RunValues<'a>,
    inputs: &'a [Value],
}

impl InputProvider for StepInputs<'_> {
    fn get_tensor(&self, input: usize) -> &Tensor {
        self.step_inputs.get(input).unwrap_or_else(|| self.outer.get_tensor(self.inputs[input]))
    }

    fn is_captured(&self, input: usize) -> bool {
        input >= self.step_inputs.len()
    }
}

pub fn run_scan(mut context: KernelContext<'_>) -> Result<()> {
    let mut scan_state = context.workspace.scan_pool.pop().unwrap_or_default();
    context.workspace.packed_operands.invalidate();
    let result = scan_state.run(&mut context);
    context.workspace.packed_operands.invalidate();
    context.workspace.compute.set_panel_order(None);
    context.workspace.scan_pool.push(scan_state);
    result
}

impl ScanState {
    /// Runs the scan. The results for the final states hold the current states during it.
    fn run(&mut self, context: &mut KernelContext<'_>) -> Result<()> {
        let ((op, inputs), outer) = (context.get_op_and_inputs::<Scan>(), context.values);
        let (body, program) = (&context.node.application().expect("the node is an op").bodies[0], &context.bodies[0]);
        let step_input_count = op.state_count + op.scanned_count;
        self.step_inputs.resize_with(self.step_inputs.len().max(step_input_count), || Tensor::scalar(0.0_f32));
        if !self.initialize(context)? {
            return self.run_dense(context);
        }
        let step_name = body.inputs()[op.state_count].0.ty.dims[0].sequences();

        let sums = context
            .results
            .iter_mut()
            .zip(body.outputs())
            .filter(|(_, (output, _))| Scan::is_summed(&output.ty, step_name));
        sums.for_each(|(sum, _)| sum.bytes_mut().fill(0));

        let get_length = |sequences: &Sequences, index: usize| sequences.token_range(index).len();
        for step in 0..(0..self.sequences.len()).map(|index| get_length(&self.sequences, index)).max().unwrap_or(0) {
            self.select_step_tokens(step, op.reverse);
            context.workspace.compute.set_panel_order(get_traversal_order(step));
            if let Some(name) = step_name {
                let is_active = (0..self.sequences.len()).map(|index| step < get_length(&self.sequences, index));
                self.extents.sequences_mut(name).set_lengths(is_active.map(usize::from));
            }
            let rows = |index: usize| if index < op.state_count { &self.active_sequences } else { &self.tokens };
            for (index, (step_input, (input, _))) in
                self.step_inputs[..step_input_count].iter_mut().zip(body.inputs()).enumerate()
            {
                let full_tensor =
                    if index < op.state_count { &context.results[index] } else { outer.get_tensor(inputs[index]) };
                step_input.resize_for_reuse(
                    input.ty.dtype,
                    input.ty.dims.iter().flat_map(|dim| self.extents.resolve_size(dim)),
                );
                let len = get_block_bytes(full_tensor, 1);
                for (destination, &row) in step_input.bytes_mut().chunks_mut(len.max(1)).zip(rows(index)) {
                    destination.copy_from_slice(&full_tensor.bytes()[row * len..][..len]);
                }
            }
            let inputs = StepInputs { step_inputs: &self.step_inputs[..step_input_count], outer, inputs };
            program.derive_extents(&mut self.extents)?;
            let inner = program.run(body, &inputs, &self.extents, &mut self.arena, context.workspace)?;
            for (index, (full_tensor, (_, output))) in context.results.iter_mut().zip(body.outputs()).enumerate() {
                if Scan::is_summed(body.ty(*output), step_name) {
                    let terms = inner.get_f32_slice(*output);
                    context.workspace.compute.fill_slice(full_tensor.as_mut_slice(), &|range, sums| {
                        sums.iter_mut().zip(&terms[range]).for_each(|(sum, x)| *sum += x)
                    });
                    continue;
                }
                let (len, full_tensor) = (get_block_bytes(full_tensor, 1), full_tensor.bytes_mut());
                for (source, &row) in inner.get_tensor(*output).bytes().chunks(len.max(1)).zip(rows(index)) {
                    full_tensor[row * len..][..len].copy_from_slice(source);
                }
            }
        }
        Ok(())
    }

    /// Runs a dense scan. Every step has the same shapes and contiguous rows, so the inputs need no copies.
    fn run_dense(&mut self, context: &mut KernelContext<'_>) -> Result<()> {
        let ((op, inputs), outer) = (context.get_op_and_inputs::<Scan>(), context.values);
        let (body, program) = (&context.node.application().expect("the node is an op").bodies[0], &context.bodies[0]);
        let (step_count, step_input_count) =
            (outer.get_tensor(inputs[op.state_count]).shape()[0], op.state_count + op.scanned_count);
        for (step_input, state) in self.step_inputs.iter_mut().zip(&context.results[..op.state_count]) {
            step_input.resize_for_reuse(state.dtype(), state.shape().iter().copied());
        }
        program.derive_extents(&mut self.extents)?;
        for step in 0..step_count {
            let time_index = if op.reverse { step_count - 1 - step } else { step };
            self.step_inputs[..op.state_count].swap_with_slice(&mut context.results[..op.state_count]);
            (op.state_count..step_input_count).for_each(|index| {
                self.step_inputs[index].set_to_subtensor(outer.get_tensor(inputs[index]), time_index)
            });
            context.workspace.compute.set_panel_order(get_traversal_order(step));
            let inputs = StepInputs { step_inputs: &self.step_inputs[..step_input_count], outer, inputs };
            let inner = program.run(body, &inputs, &self.extents, &mut self.arena, context.workspace)?;
            for (index, (full_tensor, (_, output))) in context.results.iter_mut().zip(body.outputs()).enumerate() {
                let bytes = inner.get_tensor(*output).bytes();
                let start = if index < op.state_count { 0 } else { time_index * bytes.len() };
                full_tensor.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        // Drops the views, which would keep the next run from reusing the memory that they share.
        self.step_inputs.truncate(op.state_count);
        Ok(())
    }

    /// Copies the sequences and the initial states, and returns whether the scan is ragged.
    fn initialize(&mut self, context: &mut KernelContext<'_>) -> Result<bool> {
        let ((op, inputs), outer) = (context.get_op_and_inputs::<Scan>(), context.values);
        self.extents.copy_from(outer.extents());
        let dim = outer.get_row_dim(inputs[op.state_count]);
        let is_ragged = matches!(dim, Dim::Ragged(_));
        if is_ragged {
            self.sequences.copy_from(outer.extents().sequences(dim)?);
        }
        for (state, &initial) in context.results[..op.state_count].iter_mut().zip(inputs) {
            if is_ragged && state.shape()[0] != self.sequences.len() {
                let (rows, sequences) = (state.shape()[0], self.sequences.len());
                return Err(Scan::make_error(format!("a state has {rows} rows for {sequences} sequences")).into());
            }
            state.bytes_mut().copy_from_slice(outer.get_tensor(initial).bytes());
        }
        Ok(is_ragged)
    }

    fn select_step_tokens(&mut self, step: usize, reverse: bool) {
        self.active_sequences.clear();
        self.tokens.clear();
        for sequence in 0..self.sequences.len() {
            let mut tokens = self.sequences.token_range(sequence);
            if let Some(token) = if reverse { tokens.nth_back(step) } else { tokens.nth(step) } {
                self.active_sequences.push(sequence);
                self.tokens.push(token);
            }
        }
    }
}

/// Returns the order in which `step` reads the weights. Step 0 has no preference. Each later step starts where the
/// previous one ended, where the weights are still cached.
fn get_traversal_order(step: usize) -> Option<PanelOrder> {
    (step > 0).then_some([PanelOrder::Forward, PanelOrder::Backward][step % 2])
}

pub fn run_state_write(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values, states) =
        (context.get_op_and_inputs::<StateWrite>(), context.values, &mut context.workspace.states);
    if !states.contains_key(&op.cache) {
        states.insert(op.cache.clone(), Vec::new());
    }
    let (table, rows) = (states.get_mut(&op.cache).expect("the table was just inserted"), values.get_matrix(inputs[0]));
    Ok(op.for_each_row(values.extents(), values.get_row_dim(inputs[0]), |row, id| {
        table.resize_with(table.len().max(id as usize + 1), Vec::new);
        rows.row(row).clone_into(&mut table[id as usize]);
    })?)
}

pub fn run_state_read(context: KernelContext<'_>) -> Result<()> {
    let ((op, inputs), values) = (context.get_op_and_inputs::<StateRead>(), context.values);
    let table = context.workspace.states.get(&op.cache);
    let get_stored_row = |id: u32| Some(table?.get(id as usize)?.as_slice());
    Ok(op.gather_states(values.extents(), values.get_tensor(inputs[0]), get_stored_row, &mut context.results[0])?)
}
