//! Declares [`GenerationConfig`] from the table of options, and merges a caller's config with a model's.

use serde::{Deserialize, Serialize};

macro_rules! declare_config {
    ($($(#[doc = $doc:literal])* #[arg($($flag:tt)*)] $name:ident: $type:ty,)*) => {
        /// The generation options of a model, of a caller, or of both after [`merge`](Self::merge).
        ///
        /// The default sets no option, which selects greedy search without constraints. The search reads token ids
        /// only, so whoever builds a request applies the options that concern text, lengths, the shortlist or the seed.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct GenerationConfig {
            $(
                $(#[doc = $doc])*
                #[serde(skip_serializing_if = "is_unset")]
                pub $name: $type,
            )*

            // Only a model's files set these.
            /// A token that is forced after the start token, and is omitted from the output.
            pub forced_start: Option<u32>,
            /// If set, the next best candidate replaces a finished hypothesis. Otherwise the beam shrinks.
            pub refill: Option<BeamRefill>,
            /// The 0-based index of the decoder layer whose attention provides alignments. The default is the last.
            pub alignment_layer: Option<usize>,
            /// The number of leading heads of that attention that are averaged. The default is all.
            pub alignment_heads: Option<usize>,

            // These are derived from a model and the options after the merge.
            /// The tokens that `allow_unk` and `allow_special` exempt from the model's ban.
            #[serde(skip)]
            pub allowed_ids: Vec<u32>,
            /// The number of trailing prompt tokens that count toward the normalization length, like transformers'
            /// forced tokens.
            #[serde(skip)]
            pub forced_token_count: usize,
        }

        impl GenerationConfig {
            /// Applies these options on top of a model's `defaults`. Lists are concatenated.
            ///
            /// Unless `self` sets `beam`, the beam has at least `n_best` hypotheses, and exactly that many if sampling.
            #[must_use]
            pub fn merge(&self, defaults: &Self) -> Self {
                let mut merged = Self { $($name: self.$name.merge(&defaults.$name),)* ..defaults.clone() };
                let default_beam = if merged.sampling().is_some() { 0 } else { defaults.beam() };
                merged.beam = Some(self.beam.unwrap_or(default_beam.max(merged.n_best())));
                merged
            }
        }
    };
}

crate::with_generation_options!(declare_config);

/// The settings of a beam search that replaces finished hypotheses, as in transformers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BeamRefill {
    /// Applies once `beam` hypotheses have finished. `Some(true)` stops the search. `Some(false)` stops it if no live
    /// hypothesis would rank among them if it finished now. `None`, transformers' `"never"`, continues while any could.
    pub early_stopping: Option<bool>,
    /// Whether EOS is appended at the length limit. That token adds to the length but not to the score.
    #[serde(rename = "forces_end")]
    pub forces_eos: bool,
}

/// The type of an option. Its default value means that the option is not set.
trait OptionValue: Clone + Default + PartialEq {
    /// Combines a caller's value with the model's.
    fn merge(&self, default: &Self) -> Self {
        if is_unset(self) { default } else { self }.clone()
    }
}

impl OptionValue for bool {}
impl OptionValue for u64 {}
impl<T: Clone + PartialEq> OptionValue for Option<T> {}

impl<T: Clone + PartialEq> OptionValue for Vec<T> {
    fn merge(&self, default: &Self) -> Self {
        [&self[..], default].concat()
    }
}

fn is_unset<T: OptionValue>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::GenerationConfig as Config;
    use crate::{ConfigError, Sampling};

    #[test]
    fn caller_overrides_model_even_with_neutral_value() {
        let model = Config {
            normalize: Some(0.5),
            no_repeat_ngram: Some(3),
            banned_ids: vec![vec![1, 2]],
            forced_start: Some(7),
            ..Config::default()
        };
        let caller =
            Config { no_repeat_ngram: Some(0), banned_ids: vec![vec![3]], skip_cost: true, ..Config::default() };
        let merged = caller.merge(&model);
        assert_eq!((merged.normalize(), merged.no_repeat_ngram(), merged.repetition_penalty()), (0.5, 0, 1.0));
        assert_eq!((merged.skip_cost, merged.forced_start), (true, Some(7)));
        assert_eq!(merged.banned_ids, [vec![3], vec![1, 2]]);
    }

    #[test]
    fn default_beam_depends_on_n_best_and_sampling() {
        let model = Config { beam: Some(4), ..Config::default() };
        for (beam, n_best, sample, expected) in [
            (None, None, None, 4),
            (None, Some(2), None, 4),
            (None, Some(6), None, 6),
            (Some(2), Some(6), None, 2),
            (None, None, Some(true), 1),
            (None, Some(2), Some(true), 2),
            (Some(3), None, Some(true), 3),
        ] {
            let caller = Config { beam, n_best, sample, ..Config::default() };
            assert_eq!(caller.merge(&model).beam(), expected, "{caller:?}");
        }
    }

    #[test]
    fn caller_replaces_or_disables_model_sampling() {
        let top_k = Some(Sampling { top_k: 5, ..Sampling::default() });
        let top_p = Some(Sampling { top_p: 0.5, ..Sampling::default() });
        for (sample, sampling, model_sampling, expected) in [
            (None, None, None, None),
            (None, None, top_k, top_k),
            (None, top_p, top_k, top_p),
            (Some(true), None, None, Some(Sampling::default())),
            (Some(true), None, top_k, top_k),
            (Some(false), top_p, top_k, None),
        ] {
            let caller = Config { sample, sampling, ..Config::default() };
            let model = Config { sampling: model_sampling, ..Config::default() };
            assert_eq!(caller.merge(&model).sampling(), expected, "{caller:?}");
        }
    }

    #[test]
    fn only_caller_length_limits_must_agree() {
        let caller = Config { min_output: Some(9), ..Config::default() };
        let merged = caller.merge(&Config { max_output: Some(5), ..Config::default() });
        assert_eq!((caller.validate_lengths(), merged.validate()), (Ok(()), Ok(())));
        let contradictory = Config { max_output: Some(5), ..caller };
        assert_eq!(contradictory.validate_lengths(), Err(ConfigError::MinOutputExceedsMax { min: 9, max: 5 }));
    }
}
