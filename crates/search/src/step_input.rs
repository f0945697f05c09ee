//! Adds the hypotheses of one request to a decoder step.

use tolka_graph::ops::SamplingRules;
use tolka_runtime::CacheSlot;

use crate::Request;
use crate::decoder::Decoder;
use crate::hypotheses::HypothesisSet;
use crate::logits_processor::{LogitsProcessor, ProcessorBuffers};

/// The step that is being assembled, as one request's strategy sees it.
pub(crate) struct StepInput<'a> {
    pub request: &'a Request,
    pub encoder_slots: &'a [CacheSlot],
    /// The tokens that the model bans by default.
    pub suppressed_ids: &'a [u32],
    pub decoder: &'a mut Decoder,
    pub processor_buffers: &'a mut ProcessorBuffers,
}

impl StepInput<'_> {
    /// Adds a row for each live hypothesis. `build_rules` takes its index and returns the strategy's rules, which the
    /// request's logits processors extend. The first step also prefills the prompt and the prefix.
    pub fn add_hypotheses<'r>(&mut self, hypotheses: &HypothesisSet, build_rules: impl Fn(usize) -> SamplingRules<'r>) {
        let (request, decoder) = (self.request, &mut *self.decoder);
        let processors = decoder.uses_processors().then(|| LogitsProcessor::list(request, self.suppressed_ids));
        for (index, live) in hypotheses.live().iter().enumerate() {
            let mut rules = build_rules(index);
            if let Some(processors) = &processors {
                let history = hypotheses.iter_history_backward(live, request);
                rules = self.processor_buffers.apply(processors, history, request.extend_rules(rules));
            }
            if let Some(token) = hypotheses.get_last_token(live) {
                decoder.add_sequence(self.encoder_slots, &live.slot, 1);
                decoder.add_token(token as i32, &rules);
            } else {
                decoder.add_sequence(self.encoder_slots, &live.slot, live.slot.rows().len());
                for (token, forced_rules) in request.iter_forced_tokens() {
                    decoder.add_token(token, &forced_rules.unwrap_or(rules));
                }
            }
        }
    }
}
