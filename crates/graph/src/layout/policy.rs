//! The layout requirements of a backend.

use std::collections::BTreeMap;

use super::{Layout, LayoutError, LayoutRule};
use crate::{Graph, Node, OpRef, Type};

/// The layout requirements of a backend. A policy may override a few ops and delegate the rest to [`Canonical`].
///
/// Every query for every node goes to the active policy, so an override also applies after delegated nodes.
pub trait Policy {
    /// The rule for a node that applies an op. By default it is the op's own.
    fn rule(&self, _graph: &Graph, node: &Node) -> LayoutRule {
        node.application().map_or(LayoutRule::Free, |application| application.op.layout_rule())
    }

    /// The layout of an unlabelled input or constant of this `rank`. The default is all wildcards.
    fn default_layout(&self, rank: usize) -> Layout {
        Layout::any(rank)
    }

    /// Whether a value of type `ty` in the layout `actual` can be read where `expected` is required.
    fn accepts(&self, ty: &Type, actual: &Layout, expected: &Layout) -> bool {
        expected.accepts(ty, actual)
    }

    /// Returns a unary op that converts the layout `actual` to `expected`, if the backend has one.
    fn conversion(&self, _actual: &Layout, _expected: &Layout) -> Option<OpRef> {
        None
    }

    /// Validates a custom extension, `namespace:text`. The verifier calls this for each one in the graph.
    fn check_extension(&self, _extension: &str) -> Result<(), String> {
        Ok(())
    }

    /// The names that the backend gives to layouts.
    fn named_layouts(&self) -> NamedLayouts {
        NamedLayouts::default()
    }
}

/// The policy under which every op follows its own rule.
#[derive(Clone, Copy, Debug)]
pub struct Canonical;

impl Policy for Canonical {}

/// Layouts by name. It starts with `NCHW`, `NHWC`, `HWNC`, `CNHW` and `N`, each named by its own text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedLayouts(BTreeMap<String, Layout>);

impl Default for NamedLayouts {
    fn default() -> Self {
        let entry = |name: &str| (name.into(), Layout::from_names(name.bytes().map(char::from)));
        Self(["NCHW", "NHWC", "HWNC", "CNHW", "N"].map(entry).into())
    }
}

impl NamedLayouts {
    /// Registers `layout` under `name`, and returns the layout previously registered under it.
    pub fn define(&mut self, name: impl Into<String>, layout: Layout) -> Option<Layout> {
        self.0.insert(name.into(), layout)
    }

    /// Looks up `name`. An unknown name is parsed as a layout and cached, unless it is all wildcards, which returns
    /// `None`.
    pub fn resolve(&mut self, name: &str) -> Result<Option<&Layout>, LayoutError> {
        if !self.0.contains_key(name) {
            let layout: Layout = name.parse()?;
            self.0.extend((!layout.is_any()).then(|| (name.into(), layout)));
        }
        Ok(self.0.get(name))
    }

    /// Iterates over the names and layouts, sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Layout)> {
        self.0.iter().map(|(name, layout)| (name.as_str(), layout))
    }
}
