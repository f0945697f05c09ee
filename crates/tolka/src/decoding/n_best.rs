//! Converts the hypotheses of unmodified lines or of a prompt into an n-best list.

use tolka_search::Hypothesis;

use super::{RequestContext, SearchSession, Translation};
use crate::Result;

/// The n-best list of the requests so far. It is as long as the shortest list of any request.
pub(crate) struct NBestOutputs<'a> {
    session: &'a SearchSession,
    best_first: Vec<Translation>,
    has_hypotheses: bool,
}

impl<'a> NBestOutputs<'a> {
    pub fn new(session: &'a SearchSession) -> Self {
        Self { session, best_first: vec![Translation::default()], has_hypotheses: false }
    }

    pub fn append_line_feed(&mut self) -> Result<()> {
        self.session.options.report_output_growth(self.session.config.n_best())?;
        self.best_first.iter_mut().for_each(|output| output.text.push('\n'));
        Ok(())
    }

    /// Appends the k-th of `hypotheses` to the k-th output.
    pub fn append(&mut self, context: &RequestContext, hypotheses: Vec<Hypothesis>) -> Result<()> {
        if !std::mem::replace(&mut self.has_hypotheses, true) {
            self.best_first.resize(hypotheses.len(), self.best_first[0].clone());
        }
        self.best_first.truncate(hypotheses.len());
        for (output, hypothesis) in self.best_first.iter_mut().zip(hypotheses) {
            let part = self.session.build_translation(context, hypothesis);
            self.session.options.report_output_growth(part.heap_bytes())?;
            output.append(&part);
        }
        Ok(())
    }

    /// The best output, with the others as its alternatives.
    pub fn finish(self) -> Translation {
        let mut best_first = self.best_first.into_iter();
        let best = best_first.next().expect("a search has at least one hypothesis");
        Translation { alternatives: best_first.collect(), ..best }
    }
}
