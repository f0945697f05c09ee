//! Converts examples to the input tensors of a training graph.

use tolka_graph::Tensor;
use tolka_models::{Model, Objective, Settings};
use tolka_runtime::Batch;

use crate::config::model_settings::{get_bert_symbols, get_masking_fraction};
use crate::corpus::Example;
use crate::{Error, Result};

pub(crate) struct InputBuilder {
    objective: Objective,
    /// The decoder start token.
    start_id: i32,
    masking: Option<TokenMasking>,
}

/// Token masking for BERT's masked language modeling objective.
struct TokenMasking {
    fraction: f64,
    mask_id: i32,
    /// The tokens that are never masked, and never used as a random replacement.
    special_ids: Vec<i32>,
    vocab_size: i32,
}

impl InputBuilder {
    pub fn new(model: &Model, objective: Objective, settings: &Settings) -> Result<Self> {
        let masking = || -> Result<_> {
            let (vocabulary, symbols) = (&model.sources[0], get_bert_symbols(settings)?);
            let create_error =
                || Error::invalid_option("vocabs", format!("the vocabulary lacks the mask {:?}", symbols[0]));
            let special_ids = symbols.iter().filter_map(|symbol| vocabulary.find_id(symbol)).chain([vocabulary.eos()]);
            Ok(TokenMasking {
                fraction: get_masking_fraction(settings)?,
                mask_id: vocabulary.find_id(&symbols[0]).ok_or_else(create_error)? as i32,
                special_ids: special_ids.map(|id| id as i32).collect(),
                vocab_size: vocabulary.len() as i32,
            })
        };
        let start_id = model.spec.decoding.as_ref().map_or(-1, |decoding| decoding.start);
        Ok(Self { objective, start_id, masking: (objective == Objective::MaskedLm).then(masking).transpose()? })
    }

    /// Returns the label count of `examples`, which is the unit of throughput and of intervals in `t`.
    pub fn count_labels(&self, examples: &[Example]) -> u64 {
        let labels = |example: &Example| if self.objective == Objective::Tokens { example.labels().len() } else { 1 };
        examples.iter().map(labels).sum::<usize>() as u64
    }

    /// Builds the inputs for `examples`. `rng` selects the tokens to mask.
    pub fn build_batch(&self, examples: &[Example], mut rng: fastrand::Rng) -> Batch {
        let stream = |index: usize| -> Vec<Vec<i32>> {
            examples.iter().map(|example| example.streams[index].iter().map(|&id| id as i32).collect()).collect()
        };
        let (mut batch, last_stream) = (Batch::default(), examples[0].streams.len() - 1);
        let is_ranking = matches!(self.objective, Objective::Ranking { .. });
        if !is_ranking {
            batch.insert("labels", create_vector(stream(last_stream).concat()));
        }
        if self.objective == Objective::Images {
            let pixels: Vec<_> = stream(0).concat().into_iter().map(|pixel| pixel as f32 / 255.0).collect();
            batch.insert("source", Tensor::new([examples.len(), pixels.len() / examples.len()], pixels));
            return batch;
        }
        for index in 0..last_stream + usize::from(is_ranking) {
            let (name, mut ids) =
                (if index == 0 { "source".into() } else { format!("source{}", index + 1) }, stream(index));
            self.masking.iter().for_each(|masking| masking.mask_tokens(&mut ids, &mut batch, &mut rng));
            batch.insert_sequences(&name, &ids);
            let segments = examples.iter().flat_map(|example| {
                (0..example.streams[index].len())
                    .map(|token| example.segment_ids.get(token).map_or(0, |&segment_id| segment_id as i32))
            });
            batch.insert(&format!("{name}_segments"), create_vector(segments.collect()));
        }
        if self.objective == Objective::Tokens {
            let shift_right = |labels: Vec<i32>| [&[self.start_id], &labels[..labels.len() - 1]].concat();
            batch.insert_sequences("target", &stream(last_stream).into_iter().map(shift_right).collect::<Vec<_>>());
            batch.insert(
                "label_weights",
                create_vector(examples.iter().flat_map(|example| example.weights.clone()).collect()),
            );
            if !examples[0].alignments.is_empty() {
                batch.insert("links", build_alignment_matrix(examples));
            }
        }
        batch
    }
}

fn create_vector<T: tolka_graph::Element>(values: Vec<T>) -> Tensor {
    Tensor::new([values.len()], values)
}

fn build_alignment_matrix(examples: &[Example]) -> Tensor {
    let max_source_length = examples.iter().map(|example| example.streams[0].len()).fold(0, usize::max);
    let mut rows = Vec::new();
    for example in examples {
        let start = rows.len();
        rows.resize(start + example.labels().len() * max_source_length, 0.0_f32);
        example.alignments.iter().for_each(|(source, target)| rows[start + target * max_source_length + source] = 1.0);
    }
    Tensor::new([rows.len() / max_source_length, max_source_length], rows)
}

impl TokenMasking {
    /// Of the selected tokens, 80% become the mask token, 10% become a random token, and 10% are unchanged.
    fn mask_tokens(&self, sequences: &mut [Vec<i32>], batch: &mut Batch, rng: &mut fastrand::Rng) {
        let mut tokens: Vec<_> = (0..).zip(sequences.iter_mut().flatten()).collect();
        tokens.retain(|(_, id)| !self.special_ids.contains(id));
        rng.shuffle(&mut tokens);
        tokens.truncate((tokens.len() as f64 * self.fraction).ceil() as usize);
        batch.insert("masked_tokens", create_vector::<i32>(tokens.iter().map(|(index, _)| *index).collect()));
        batch.insert("masked_labels", create_vector(tokens.iter().map(|(_, id)| **id).collect()));
        for (_, id) in tokens {
            *id = match (rng.u8(..10), rng.i32(0..self.vocab_size)) {
                (0..8, _) => self.mask_id,
                (8, other) if !self.special_ids.contains(&other) => other,
                _ => *id,
            };
        }
    }
}
