//! Builds a dense [`Scan`] from a function that builds one step.

use crate::ops::{Concat, Reshape, Scan, Slice};
use crate::{Dim, Graph, Result, Type, Value};

/// The operands of a dense scan, or the corresponding inputs of its body.
#[derive(Clone, Copy, Debug)]
pub struct Sweep<'a> {
    /// The loop-carried states.
    pub states: &'a [Value],
    /// Values whose first dimension is the step index. The body receives one slice per step.
    pub scanned: &'a [Value],
    /// Values that are the same in every step.
    pub captured: &'a [Value],
    /// Whether the last step comes first.
    pub reverse: bool,
}

impl Graph {
    /// Scans along a fixed or symbolic dimension. `step` returns the next states and then any outputs. The results are
    /// the final states and then the stacked outputs.
    pub fn sweep(
        &mut self,
        sweep: Sweep<'_>,
        step: impl FnOnce(&mut Graph, Sweep<'_>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let scan = Scan { state_count: sweep.states.len(), scanned_count: sweep.scanned.len(), reverse: sweep.reverse };
        let (inputs, mut body, mut inner) =
            ([sweep.states, sweep.scanned, sweep.captured].concat(), Graph::new(), Vec::new());
        for (index, ty) in self.types(&inputs).into_iter().enumerate() {
            let is_scanned = (scan.state_count..scan.state_count + scan.scanned_count).contains(&index);
            let dims = ty.dims.iter().skip(usize::from(is_scanned)).cloned();
            inner.push(body.input(&format!("input{index}"), Type::new(ty.dtype, dims))?);
        }
        let (states, rest) = inner.split_at(scan.state_count);
        let (scanned, captured) = rest.split_at(scan.scanned_count);
        for (index, value) in step(&mut body, Sweep { states, scanned, captured, ..sweep })?.into_iter().enumerate() {
            body.output(&format!("output{index}"), value)?;
        }
        self.apply_all(scan, &inputs, vec![body])
    }

    /// Returns `x[index]`, without the first dimension.
    pub fn index_first_dim(&mut self, x: Value, index: usize) -> Result<Value> {
        let part = self.apply(Slice::new(0, index..index + 1), &[x])?;
        self.apply(Reshape { dims: self.ty(part).dims[1..].to_vec() }, &[part])
    }

    /// Stacks `values` of the same type along a new first dimension.
    pub fn stack_values(&mut self, values: &[Value]) -> Result<Value> {
        let mut unsqueeze = |&x| self.apply(Reshape { dims: [&[Dim::Fixed(1)], &self.ty(x).dims[..]].concat() }, &[x]);
        let unsqueezed = values.iter().map(&mut unsqueeze).collect::<Result<Vec<_>>>()?;
        self.concat_values(&unsqueezed, 0)
    }

    /// Concatenates `parts` along `axis`. A single part is returned without a copy.
    pub fn concat_values(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        if let &[only] = parts { Ok(only) } else { self.apply(Concat { axis }, parts) }
    }
}
