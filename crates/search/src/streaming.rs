//! Passes the output tokens of a request to its token callback.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::backpointers::Backpointer;
use crate::hypotheses::HypothesisSet;
use crate::{Error, Request, Result};

#[derive(Default)]
pub(crate) struct TokenStreamer {
    emitted_tokens: Vec<u32>,
    last_emitted_node: Backpointer,
    has_panicked: bool,
}

impl TokenStreamer {
    /// Calls the token callback for each token that `hypotheses` has committed since the last call. Returns `Break` if
    /// the callback stops the search or panics.
    pub fn emit_tokens(&mut self, request: &Request, hypotheses: &HypothesisSet) -> ControlFlow<()> {
        let Some(callback) = request.token_callback.as_ref().filter(|_| !self.has_panicked) else {
            return ControlFlow::Continue(());
        };
        let new_tokens: Vec<_> = hypotheses.iter_committed_tokens(&mut self.last_emitted_node).collect();
        let emit = || {
            new_tokens.into_iter().rev().try_for_each(|(token, score)| {
                self.emitted_tokens.push(token);
                callback(&self.emitted_tokens, score)
            })
        };
        // A panic in one client's callback must not stop the worker, which also serves other clients.
        let outcome = catch_unwind(AssertUnwindSafe(emit));
        self.has_panicked = outcome.is_err();
        outcome.unwrap_or(ControlFlow::Break(()))
    }

    /// Fails if the callback has panicked.
    pub fn check_callback(&self) -> Result<()> {
        if self.has_panicked { Err(Error::TokenCallbackPanicked) } else { Ok(()) }
    }
}
