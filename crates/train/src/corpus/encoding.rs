//! Encodes the fields of a record as token ids, labels, alignments and weights.

use std::collections::HashMap;

use tolka_models::{LanguagePrefix, Preprocessing};
use tolka_text::Vocabulary;

use super::{Corpus, Record};
use crate::{Error, Result};

/// The meaning of a field of the corpus.
#[derive(Clone)]
pub(crate) enum FieldRole {
    Text(TextField),
    /// The second text of a pair, which is encoded in one sequence with the preceding field.
    SecondText,
    /// A class label, with the map from labels to class ids.
    Class(HashMap<String, u32>),
    /// An image with this many one-byte pixels.
    Pixels(usize),
    /// A one-byte label that is less than this class count.
    Digit(u8),
    /// Word alignments such as `0-0 2-1` between the first source and the target.
    Alignment,
    SentenceWeight,
    TokenWeights,
}

#[derive(Clone)]
pub(crate) struct TextField {
    pub vocabulary: Vocabulary,
    /// The language prefix, for a model that needs one.
    pub prefix: Option<LanguagePrefix>,
    /// The id that ends a target, even if the vocabulary's template does not append it.
    pub eos_id: Option<u32>,
    /// The subword sampling exponent. 0 disables sampling.
    pub sampling_alpha: f32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Example {
    /// The ids of each text, class and image, in the order of the corpus.
    pub streams: Vec<Vec<u32>>,
    /// The token types of the first stream, if it joins two texts.
    pub segment_ids: Vec<u32>,
    /// Aligned pairs of token indices in the first and the last stream.
    pub alignments: Vec<(usize, usize)>,
    /// If the corpus has weights, one for each id of the last stream.
    pub weights: Vec<f32>,
}

/// The reason why a record is skipped.
pub(crate) enum SkipReason {
    Empty,
    TooLong,
}

/// An invalid alignment or weight field.
#[derive(Debug, thiserror::Error)]
enum FieldError {
    #[error("{0:?} is not an alignment such as 0-1")]
    InvalidAlignment(String),
    #[error("the alignment {entry} is out of range for {source_length} source and {target_length} target tokens")]
    AlignmentOutOfRange { entry: String, source_length: usize, target_length: usize },
    #[error("{0:?} is not a weight")]
    InvalidWeight(String),
    #[error("expected one weight, but there are {0}")]
    SentenceWeightCount(usize),
    #[error("there are {weight_count} weights for {token_count} tokens")]
    TooManyWeights { weight_count: usize, token_count: usize },
}

#[derive(Clone)]
pub(crate) struct ExampleEncoder {
    pub roles: Vec<FieldRole>,
    pub preprocessing: Preprocessing,
    pub right_left: bool,
    /// The maximum token count of a text, including EOS.
    pub max_length: usize,
    /// Whether longer texts are truncated instead of skipped.
    pub truncates: bool,
    pub skips_empty: bool,
}

impl ExampleEncoder {
    /// Encodes `record`, using `rng` for subword sampling.
    pub fn encode(
        &self,
        corpus: &Corpus,
        record: &Record,
        mut rng: fastrand::Rng,
    ) -> Result<Result<Example, SkipReason>> {
        let (mut example, mut original_lengths) = (Example::default(), Vec::new());
        let create_error =
            |field: usize, cause: String| Error::invalid_line(corpus.get_field_path(field), record.line, cause);
        for (field, role) in self.roles.iter().enumerate() {
            let bytes = &record.fields[field];
            let is_text = matches!(role, FieldRole::Text(_) | FieldRole::SecondText | FieldRole::Class(_));
            if is_text && self.skips_empty && record.text(field).trim().is_empty() {
                return Ok(Err(SkipReason::Empty));
            }
            let mut ids = match role {
                FieldRole::Text(text) => {
                    let has_second = matches!(self.roles.get(field + 1), Some(FieldRole::SecondText));
                    let texts: Vec<_> =
                        (field..=field + usize::from(has_second)).map(|index| record.text(index)).collect();
                    self.encode_sequence(text, &texts, &mut example.segment_ids, &mut rng)
                }
                FieldRole::Class(labels) => {
                    let label = record.text(field).trim();
                    vec![*labels.get(label).ok_or_else(|| create_error(field, format!("unknown class {label:?}")))?]
                }
                &FieldRole::Pixels(count) if bytes.len() != count => {
                    return Err(create_error(
                        field,
                        format!("the model reads images of {count} pixels, not {}", bytes.len()),
                    ));
                }
                &FieldRole::Digit(count) if !matches!(bytes[..], [digit] if digit < count) => {
                    return Err(create_error(field, format!("a label must be one byte below {count}")));
                }
                FieldRole::Pixels(_) | FieldRole::Digit(_) => bytes.iter().map(|&byte| byte.into()).collect(),
                _ => continue,
            };
            original_lengths.push(ids.len());
            if is_text && ids.len() > self.max_length {
                if !self.truncates {
                    return Ok(Err(SkipReason::TooLong));
                }
                ids.drain(self.max_length - 1..ids.len() - 1);
            }
            if let (true, [text @ .., _]) = (self.right_left, &mut ids[..]) {
                text.reverse();
            }
            example.streams.push(ids);
        }
        example.segment_ids.truncate(example.streams[0].len());

        let original_pair_lengths = (original_lengths[0], original_lengths[original_lengths.len() - 1]);
        for (field, role) in self.roles.iter().enumerate() {
            match role {
                FieldRole::Alignment => self.parse_alignments(&mut example, record.text(field), original_pair_lengths),
                FieldRole::SentenceWeight | FieldRole::TokenWeights => {
                    self.parse_weights(&mut example, record.text(field), role, original_pair_lengths.1)
                }
                _ => Ok(()),
            }
            .map_err(|cause| create_error(field, cause.to_string()))?;
        }
        Ok(Ok(example))
    }

    fn encode_sequence(
        &self,
        text_field: &TextField,
        texts: &[&str],
        segment_ids: &mut Vec<u32>,
        rng: &mut fastrand::Rng,
    ) -> Vec<u32> {
        let TextField { vocabulary, prefix, eos_id, sampling_alpha } = text_field;
        let mut tokenize = |text: &str| match *sampling_alpha > 0.0 {
            true => vocabulary.encode_sampled(text, *sampling_alpha, || rng.f64()),
            false => vocabulary.encode(text),
        };
        if let Some(prefix) = prefix {
            return prefix.encode_with(vocabulary, texts[0], tokenize);
        }
        let ids: Vec<_> = texts.iter().map(|text| tokenize(&self.preprocessing.preprocess(text))).collect();
        let ids: Vec<_> = ids.iter().map(Vec::as_slice).collect();
        let Some(pair) = vocabulary.pair_template().filter(|_| texts.len() > 1) else {
            let mut ids: Vec<_> = vocabulary.template().apply(&ids).map(|(id, _)| id).collect();
            ids.extend(eos_id.filter(|eos_id| ids.last() != Some(eos_id)));
            return ids;
        };
        pair.apply(&ids).inspect(|&(_, segment)| segment_ids.push(segment)).map(|(id, _)| id).collect()
    }

    /// Maps `token_index` in the text to its index in an encoded sequence of `length` tokens, or `None` if it was
    /// truncated.
    fn map_token_index(&self, token_index: usize, length: usize) -> Option<usize> {
        (token_index + 1 < length).then(|| if self.right_left { length - 2 - token_index } else { token_index })
    }

    /// Parses the alignments in `text`. `original_lengths` has the source and target lengths before truncation.
    fn parse_alignments(
        &self,
        example: &mut Example,
        text: &str,
        original_lengths: (usize, usize),
    ) -> Result<(), FieldError> {
        let (source, target) = (example.streams[0].len(), example.labels().len());
        // A sampled segmentation may have fewer tokens than the one that was aligned.
        let is_sampled =
            self.roles.iter().any(|role| matches!(role, FieldRole::Text(text) if text.sampling_alpha > 0.0));
        for entry in text.split_whitespace() {
            let pair = entry.split_once('-').and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
            let (from, to): (usize, usize) = pair.ok_or_else(|| FieldError::InvalidAlignment(entry.into()))?;
            if (from >= original_lengths.0 || to >= original_lengths.1) && !is_sampled {
                let (source_length, target_length) = (original_lengths.0 - 1, original_lengths.1 - 1);
                return Err(FieldError::AlignmentOutOfRange { entry: entry.into(), source_length, target_length });
            }
            example.alignments.extend(self.map_token_index(from, source).zip(self.map_token_index(to, target)));
        }
        example.alignments.push((source - 1, target - 1));
        Ok(())
    }

    fn parse_weights(
        &self,
        example: &mut Example,
        text: &str,
        role: &FieldRole,
        original_length: usize,
    ) -> Result<(), FieldError> {
        let parse_weight = |item: &str| {
            item.parse()
                .ok()
                .filter(|weight: &f32| weight.is_finite())
                .ok_or_else(|| FieldError::InvalidWeight(item.into()))
        };
        let parsed_weights = text.split_whitespace().map(parse_weight).collect::<Result<Vec<_>, _>>()?;
        let length = example.labels().len();
        example.weights = match (role, &parsed_weights[..]) {
            (FieldRole::SentenceWeight, &[weight]) => vec![weight; length],
            (FieldRole::SentenceWeight, _) => {
                return Err(FieldError::SentenceWeightCount(parsed_weights.len()));
            }
            _ if parsed_weights.len() > original_length => {
                return Err(FieldError::TooManyWeights {
                    weight_count: parsed_weights.len(),
                    token_count: original_length,
                });
            }
            _ => {
                let mut weights = vec![1.0; length];
                for (token_index, &weight) in parsed_weights.iter().enumerate() {
                    let index = if token_index + 1 == original_length {
                        Some(length - 1)
                    } else {
                        self.map_token_index(token_index, length)
                    };
                    index.into_iter().for_each(|index| weights[index] = weight);
                }
                weights
            }
        };
        Ok(())
    }
}

impl Example {
    /// The last stream, which a model with a decoder or a classifier is trained to predict.
    pub fn labels(&self) -> &[u32] {
        &self.streams[self.streams.len() - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subword_sampling_preserves_language_prefix() {
        let model = tolka_models::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/t5").as_ref()).unwrap();
        let (vocabulary, prefix) =
            (&model.sources[0], model.spec.languages.build_prefix(Some("en"), Some("de")).unwrap());
        let (roles, preprocessing) = (Vec::new(), Preprocessing::default());
        let encoder = ExampleEncoder {
            roles,
            preprocessing,
            right_left: false,
            max_length: 99,
            truncates: false,
            skips_empty: false,
        };
        let [best, sampled] = [0.0, 0.01].map(|sampling_alpha| {
            let text = TextField {
                vocabulary: vocabulary.clone(),
                prefix: Some(prefix.clone()),
                eos_id: None,
                sampling_alpha,
            };
            encoder.encode_sequence(&text, &["the red door"], &mut Vec::new(), &mut fastrand::Rng::with_seed(1))
        });
        assert!(best.len() > vocabulary.encode("the red door").len() + 1 && sampled != best);
        assert_eq!(vocabulary.decode(&sampled), vocabulary.decode(&best));
    }
}
