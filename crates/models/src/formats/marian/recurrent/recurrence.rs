//! Runs a series of cells along a sequence.

use tolka_graph::cells::LstmState;
use tolka_graph::ops::Zeros;
use tolka_graph::{Carry, Dim, Value};

use super::cell::{Cell, CellPosition};
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::Name;

/// One layer under construction: the cells so far, each of which takes the state of the one before.
pub struct Recurrence {
    cell: Cell,
    initial: Value,
    previous: LstmState,
    state: LstmState,
}

impl Recurrence {
    /// A layer along the tokens of `x`. Without an `initial` state it starts from zeros.
    pub fn new(builder: &mut Builder<'_>, cell: Cell, x: Value, initial: Option<Value>) -> Result<Self> {
        let initial = initial.map_or_else(|| create_zero_state(builder, x, cell.width), Ok)?;
        let sequence_dim = builder.graph.ty(x).dims[0].clone();
        let mut create_placeholder = || builder.graph.previous_state(&sequence_dim, cell.width);
        let previous = LstmState { hidden: create_placeholder()?, cell: create_placeholder()? };
        Ok(Self { cell, initial, previous, state: previous })
    }

    /// Adds a cell and returns its output, which only other ops inside this layer may read.
    pub fn add_cell(
        &mut self,
        builder: &mut Builder<'_>,
        scope: &Name,
        position: CellPosition,
        x: Option<Value>,
    ) -> Result<Value> {
        self.state = self.cell.apply(builder, (scope, position), x, self.state)?;
        Ok(self.state.hidden)
    }

    /// Returns the last cell's output for each token, followed by `extra_outputs`, which were computed between the
    /// cells.
    pub fn finish(self, builder: &mut Builder<'_>, extra_outputs: &[Value], reverse: bool) -> Result<Vec<Value>> {
        let pairs = [(self.previous.hidden, self.state.hidden), (self.previous.cell, self.state.cell)];
        let carries = pairs.map(|(previous, next)| Carry { initial: self.initial, previous, next });
        let carries: Vec<_> = carries
            .into_iter()
            .zip(self.cell.get_state_usage())
            .filter_map(|(carry, is_read)| is_read.then_some(carry))
            .collect();
        Ok(builder.graph.recur(&carries, &[&[self.state.hidden], extra_outputs].concat(), reverse)?)
    }
}

/// A layer whose first cell reads the input and whose others only pass the state on.
#[derive(Clone, Copy)]
pub struct RecurrentLayer {
    pub cell: Cell,
    /// The position of the cells after the first.
    pub later_position: CellPosition,
    pub initial: Option<Value>,
    pub reverse: bool,
}

impl RecurrentLayer {
    /// A forward layer with a zero initial state.
    pub fn new(cell: Cell) -> Self {
        Self { cell, later_position: CellPosition::Transition, initial: None, reverse: false }
    }

    /// Applies the layer to `x`, with one cell for each of `scopes`.
    pub fn apply(self, builder: &mut Builder<'_>, scopes: impl IntoIterator<Item = Name>, x: Value) -> Result<Value> {
        let mut recurrence = Recurrence::new(builder, self.cell, x, self.initial)?;
        for (index, scope) in scopes.into_iter().enumerate() {
            let (position, x) =
                if index == 0 { (CellPosition::Standard, Some(x)) } else { (self.later_position, None) };
            recurrence.add_cell(builder, &scope, position, x)?;
        }
        Ok(recurrence.finish(builder, &[], self.reverse)?[0])
    }
}

/// The scopes of the `cell_depth` cells of a layer above the first. `layer` is 1-based.
pub fn iter_upper_cell_scopes(scope: &Name, layer: usize, cell_depth: usize) -> impl Iterator<Item = Name> {
    (1..=cell_depth).map(move |cell| scope.join(format_args!("l{layer}_cell{cell}")))
}

/// A row of zeros for each sequence of `x`.
pub fn create_zero_state(builder: &mut Builder<'_>, x: Value, width: usize) -> Result<Value> {
    let sequences =
        builder.graph.ty(x).dims[0].sequences().expect("a layer's input has a ragged first dimension").clone();
    Ok(builder.graph.apply(Zeros { dims: vec![Dim::Batch(sequences), width.into()] }, &[])?)
}
