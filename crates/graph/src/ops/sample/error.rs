/// An invalid sampling parameter, or an invalid row of [`SamplingRules`](super::SamplingRules).
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum SamplingError {
    #[error("the temperature must be above 0, not {0}")]
    InvalidTemperature(f32),
    #[error("top-p must be from 0 to 1, not {0}")]
    InvalidTopP(f32),
    #[error("epsilon must be from 0 to 1, not {0}")]
    InvalidEpsilon(f32),
    #[error("top_k ({result_count}) exceeds max_top_k ({max_top_k})")]
    TooManyResults { result_count: usize, max_top_k: usize },
    #[error("forced_id must be below {vocab_size}, not {forced_id}")]
    ForcedIdOutOfRange { forced_id: u32, vocab_size: usize },
    #[error("token ids must be increasing and below {vocab_size}")]
    InvalidTokenList { vocab_size: usize },
}
