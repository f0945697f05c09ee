//! Builds a ragged [`Scan`] from ordinary layers.
//!
//! A recurrent cell is written over full sequences, as though each token's previous state were known. The nodes that
//! depend on that state become the body. All others, such as the input projections, stay outside the loop.

use std::collections::{BTreeSet, HashMap};

use crate::ops::{Scan, Zeros};
use crate::{Application, Dim, Graph, Op, Result, Source, Value};

/// The name of the body's dimension for the active sequences.
const STEP_DIM_NAME: &str = "step";

/// One state of a recurrence.
#[derive(Clone, Copy, Debug)]
pub struct Carry {
    /// The state before the first token, with a row for each sequence.
    pub initial: Value,
    /// The state before each token, from [`Graph::previous_state`].
    pub previous: Value,
    /// The state after each token.
    pub next: Value,
}

impl Graph {
    /// Creates a placeholder value for the state, of `width`, before each token of the ragged dimension `token_dim`.
    pub fn previous_state(&mut self, token_dim: &Dim, width: usize) -> Result<Value> {
        self.apply(Zeros { dims: vec![token_dim.clone(), width.into()] }, &[])
    }

    /// Builds the scan that passes the `carries` from token to token, and returns its values for `outputs`. The ops
    /// between a previous state and `outputs` must process each token independently. Their original nodes remain as
    /// dead code.
    pub fn recur(&mut self, carries: &[Carry], outputs: &[Value], reverse: bool) -> Result<Vec<Value>> {
        let token_dim =
            &self.ty(carries.first().ok_or_else(|| Scan::make_error("`carries` is empty"))?.previous).dims[0];
        let body_outputs: Vec<_> = carries.iter().map(|carry| carry.next).chain(outputs.iter().copied()).collect();
        let (body_nodes, outer) = self.find_body_nodes(carries, &body_outputs);
        let is_scanned = |value: &Value| self.ty(*value).dims.first() == Some(token_dim);
        let (scanned, captured): (Vec<_>, Vec<_>) = outer.into_iter().partition(is_scanned);

        let (mut body, mut inner) = (Graph::new(), HashMap::new());
        for (index, &value) in carries.iter().map(|carry| &carry.previous).chain(&scanned).chain(&captured).enumerate()
        {
            let ty = if is_scanned(&value) {
                self.ty(value).with_dim(0, Dim::ragged(STEP_DIM_NAME))
            } else {
                self.ty(value).clone()
            };
            inner.insert(value, body.input(&format!("input{index}"), ty)?);
        }
        for node in body_nodes.into_iter().map(|node| &self.nodes()[node]) {
            let application = node.application().expect("only an op depends on a state").clone();
            let inputs = application.inputs.iter().map(|input| inner[input]).collect();
            let copy = body.add(Source::Op(Application { inputs, ..application }))?;
            inner.extend(node.values().zip(copy.values()));
        }
        for (index, value) in body_outputs.iter().enumerate() {
            body.output(&format!("output{index}"), inner[value])?;
        }

        let scan = Scan { state_count: carries.len(), scanned_count: scanned.len(), reverse };
        let inputs: Vec<_> = carries.iter().map(|carry| carry.initial).chain(scanned).chain(captured).collect();
        Ok(self.apply_all(scan, &inputs, vec![body])?.split_off(carries.len()))
    }

    /// Finds the nodes on a path from the previous states to `roots`, and the other values that those nodes read.
    fn find_body_nodes(&self, carries: &[Carry], roots: &[Value]) -> (BTreeSet<usize>, BTreeSet<Value>) {
        let is_state = |value: Value| carries.iter().any(|carry| carry.previous == value);
        let mut depends = Vec::new();
        for node in self.nodes() {
            depends.push(is_state(node.value()) || node.inputs().iter().any(|input| depends[input.node()]));
        }
        let (mut body_nodes, mut outer, mut pending) = (BTreeSet::new(), BTreeSet::new(), roots.to_vec());
        while let Some(value) = pending.pop() {
            if !depends[value.node()] {
                outer.insert(value);
            } else if !is_state(value) && body_nodes.insert(value.node()) {
                pending.extend(self.producer(value).inputs());
            }
        }
        (body_nodes, outer)
    }
}
