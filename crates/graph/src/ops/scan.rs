use serde::{Deserialize, Serialize};

use super::{CacheRead, StateRead, StateWrite};
use crate::gradient::differentiate_scan;
use crate::passes::ScanNode;
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Graph, Inferred, LayoutRule, Op, Operands, Result,
    Sequences, Symbol, Tensor, Type, TypeError, interpret, require,
};

/// Runs its one body for each step along the first dimension of the scanned inputs, carrying states between steps.
///
/// The inputs of the op and of the body are the states, the scanned inputs, then the captured values, which are the
/// same in every step. The body returns the next states, then any outputs. The results are the final states, then the
/// stacked outputs.
///
/// | Along | State | In the body | Scanned input or stacked output | In the body |
/// |---|---|---|---|---|
/// | a fixed or symbolic `T` | `[…]` | `[…]` | `[T, …]` | `[…]` |
/// | a ragged `~t` | `[sequences, …]` | `[~step, …]` | `[~t, …]` | `[~step, …]` |
///
/// A ragged scan advances all sequences in lockstep, each from its own row of the states. The body chooses the name of
/// `~step`. In that dimension a sequence has one token, or none once it has ended, so the body can attend to captured
/// ragged values. An f32 output without that dimension is summed over the steps instead of stacked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// The number of inputs that are initial states.
    pub state_count: usize,
    /// The number of scanned inputs, at least 1.
    pub scanned_count: usize,
    /// Whether it starts from the end. A step's outputs are stacked at its input's position either way.
    pub reverse: bool,
}

impl Scan {
    /// Whether a body's output of this type is summed, given the name of a ragged scan's `step` dimension.
    pub fn is_summed(output: &Type, step: Option<&Symbol>) -> bool {
        step.is_some() && output.dims.first().and_then(Dim::sequences) != step
    }

    /// Splits `inputs` into the states, the scanned inputs and the captured values.
    fn split_inputs<'a, T>(&self, inputs: &'a [T]) -> Option<[&'a [T]; 3]> {
        let (states, rest) = inputs.split_at_checked(self.state_count)?;
        let (scanned, captured) = rest.split_at_checked(self.scanned_count)?;
        Some([states, scanned, captured])
    }

    /// Returns the body's dimension for the active sequences, if the scan is ragged.
    fn get_step_dim<'a>(&self, scan_dim: &Dim, body: &'a Graph) -> Result<Option<&'a Dim>, TypeError> {
        match (scan_dim, body.inputs().get(self.state_count).and_then(|(input, _)| input.ty.dims.first())) {
            (Dim::Fixed(_) | Dim::Symbolic(_) | Dim::Formula(_), _) => Ok(None),
            (Dim::Ragged(_), Some(step @ Dim::Ragged(_))) => Ok(Some(step)),
            (Dim::Ragged(_), _) => Err("the body of a ragged scan must take ragged rows".into()),
            (Dim::History(_), _) => Err("a history cannot be scanned".into()),
            (Dim::Batch(_), _) => Err("a batch dimension cannot be scanned".into()),
        }
    }
}

impl Op for Scan {
    const NAME: &str = "scan";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [body] = operands.bodies else { return Err("expected one body".into()) };
        let [states, scanned, captured] = self.split_inputs(operands.types).ok_or("too few inputs")?;
        let scan_dim = scanned.first().and_then(|ty| ty.dims.first()).ok_or("expected a dimension to scan")?;
        require!(
            scanned.iter().all(|ty| ty.dims.first() == Some(scan_dim)),
            "each scanned input must start with {scan_dim}"
        );
        let step = self.get_step_dim(scan_dim, body)?;
        let sliced = |ty: &Type| Type::new(ty.dtype, step.into_iter().chain(&ty.dims[1..]).cloned());

        let mut body_input_types = Vec::new();
        for &state in states {
            let has_rows =
                matches!(state.dims.first(), Some(Dim::Fixed(_) | Dim::Symbolic(_) | Dim::Formula(_) | Dim::Batch(_)));
            require!(step.is_none() || has_rows, "each state needs a row for each sequence");
            body_input_types.push(if step.is_some() { sliced(state) } else { state.clone() });
        }
        body_input_types.extend(scanned.iter().map(|ty| sliced(ty)).chain(captured.iter().map(|&ty| ty.clone())));
        require!(
            body.inputs().iter().map(|(input, _)| &input.ty).eq(&body_input_types),
            "the body must take ({})",
            format_types(&body_input_types)
        );
        let (carried, body_output_types) =
            (&body_input_types[..self.state_count], body.outputs().iter().map(|(output, _)| &output.ty));
        require!(
            body_output_types.clone().take(self.state_count).eq(carried),
            "the body must first return ({})",
            format_types(carried)
        );

        let mut results: Vec<_> = states.iter().map(|&state| state.clone()).collect();
        for output in body_output_types.skip(self.state_count) {
            if step.is_some() && output.dims.first() != step {
                let can_sum = output.dtype == DType::F32 && output.dims.iter().all(|dim| Some(dim) != step);
                require!(can_sum, "the body's {output} lacks a row for each token");
                results.push(output.clone());
                continue;
            }
            let inner = &output.dims[usize::from(step.is_some())..];
            results.push(Type::new(output.dtype, [scan_dim].into_iter().chain(inner).cloned()));
        }
        require!(
            results.iter().chain(scanned.iter().copied()).all(|ty| ty.dtype != DType::Opaque),
            "only captured values may be opaque"
        );
        if let Some(step) = step {
            let mut outside = operands.types.iter().copied().chain(&results).flat_map(|ty| &ty.dims);
            require!(outside.all(|dim| dim.sequences() != step.sequences()), "{step} is also used outside the body");
        }
        Ok(results)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(self.state_count)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let [states, scanned, captured] = self.split_inputs(call.inputs).expect("the type rule counts the inputs");
        let (body, scan_dim) = (&call.bodies[0], &call.types[self.state_count].dims[0]);
        let step_name = self.get_step_dim(scan_dim, body).map_err(Self::make_error)?.and_then(Dim::sequences);
        // A dense scan is treated as a single sequence, with each state as one row.
        let (sequences, mut states) = match step_name {
            Some(_) => (call.extents.sequences(scan_dim)?.clone(), states.to_vec()),
            None => {
                let one_row = |state: &Tensor| state.clone().into_shape([&[1], state.shape()].concat());
                (Sequences::from_lengths([scanned[0].shape()[0]]), states.iter().map(one_row).collect())
            }
        };
        if let Some(rows) = states.iter().map(|state| state.shape()[0]).find(|&rows| rows != sequences.len()) {
            return Err(Self::make_error(format!("a state has {rows} rows for {} sequences", sequences.len())));
        }
        let zeros = |ty: &Type| Ok(Tensor::zeros(ty.dtype, call.extents.resolve_shape(ty)?));
        let mut stacked = call.results[self.state_count..].iter().map(zeros).collect::<Result<Vec<_>>>()?;

        let ranges: Vec<_> = (0..sequences.len()).map(|sequence| sequences.token_range(sequence)).collect();
        let mut extents = call.extents.clone();
        for step in 0..ranges.iter().map(ExactSizeIterator::len).max().unwrap_or(0) {
            let active: Vec<_> = (0..ranges.len()).filter(|&sequence| step < ranges[sequence].len()).collect();
            let token =
                |&index: &usize| if self.reverse { ranges[index].end - 1 - step } else { ranges[index].start + step };
            let tokens: Vec<_> = active.iter().map(token).collect();
            if let Some(name) = step_name {
                *extents.sequences_mut(name) =
                    Sequences::from_lengths(ranges.iter().map(|rows| usize::from(step < rows.len())));
            }
            let parts = states.iter().map(|state| (state, &active)).chain(scanned.iter().map(|x| (x, &tokens)));
            let mut inputs = Vec::new();
            for ((tensor, rows), (input, _)) in parts.zip(body.inputs()) {
                inputs.push(gather_rows(tensor, rows).into_shape(extents.resolve_shape(&input.ty)?));
            }
            inputs.extend_from_slice(captured);
            let outputs = interpret(body, &inputs, &extents, call.state)?;
            let destinations =
                states.iter_mut().map(|state| (state, &active)).chain(stacked.iter_mut().map(|y| (y, &tokens)));
            for (((tensor, rows), output), (placeholder, _)) in destinations.zip(&outputs).zip(body.outputs()) {
                if Self::is_summed(&placeholder.ty, step_name) {
                    tensor
                        .as_mut_slice::<f32>()
                        .iter_mut()
                        .zip(output.as_slice::<f32>())
                        .for_each(|(sum, x)| *sum += x);
                } else {
                    scatter_rows(output, rows, tensor);
                }
            }
        }
        let finals = states.into_iter().zip(call.inputs).map(|(state, initial)| state.into_shape(initial.shape()));
        Ok(finals.chain(stacked).collect())
    }

    /// Reads each state from the cache row of the sequence's last token, and writes it for each new token.
    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        let [_, scanned, captured] = self.split_inputs(step.inputs).expect("the type rule counts the inputs");
        let is_non_causal = self.reverse || captured.iter().any(|&value| step.is_new_tokens(value));
        let (Dim::Ragged(sequences), false) = (step.graph.ty(scanned[0]).dims[0].clone(), is_non_causal) else {
            return step.require_full_sequences(Self::NAME);
        };
        let scan = ScanNode { op: self.clone(), inputs: step.inputs.to_vec(), body: step.bodies[0].clone() };
        let is_cached = |value| step.graph.match_producer::<CacheRead>(value).is_some();
        let ScanNode { op, mut inputs, mut body } = scan.inline_captures(step.graph, is_cached)?;

        let (results, caches) =
            (body.outputs().len(), (0..op.state_count).map(|index| step.make_cache_name(&format!("state{index}_"))));
        let caches: Vec<_> = caches.collect();
        for (index, cache) in caches.iter().enumerate() {
            let state_read = StateRead { cache: cache.clone(), sequences: sequences.clone() };
            inputs[index] = step.graph.apply(state_read, &[inputs[index]])?;
            body.output(cache, body.outputs()[index].1)?;
        }
        let mut values = step.graph.apply_all(op, &inputs, vec![body])?;
        for (cache, states) in caches.into_iter().zip(values.split_off(results)) {
            step.graph.apply(StateWrite { cache, sequences: sequences.clone() }, &[states])?;
        }
        Ok(Some(values))
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        differentiate_scan(self, backward)
    }
}

fn format_types(types: &[Type]) -> String {
    types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}

/// Gathers the given `rows` of `from`.
fn gather_rows(from: &Tensor, rows: &[usize]) -> Tensor {
    let mut to = Tensor::zeros(from.dtype(), [&[rows.len()], &from.shape()[1..]].concat());
    let len = to.bytes().len() / rows.len();
    for (index, row) in rows.iter().enumerate() {
        to.bytes_mut()[index * len..][..len].copy_from_slice(&from.bytes()[row * len..][..len]);
    }
    to
}

/// Scatters the rows of `from` to the given `rows` of `to`.
fn scatter_rows(from: &Tensor, rows: &[usize], to: &mut Tensor) {
    let len = from.bytes().len() / rows.len();
    for (index, row) in rows.iter().enumerate() {
        to.bytes_mut()[row * len..][..len].copy_from_slice(&from.bytes()[index * len..][..len]);
    }
}
