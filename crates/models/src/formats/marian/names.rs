//! Marian's tensor names.

use crate::weights::Block::{
    AverageAttention, CrossAttention, FeedForward, Recurrent, SecondCrossAttention, SelfAttention,
};
use crate::weights::ProcessSite::{Embedding, Final, Post, Pre};
use crate::weights::WeightRole::*;
use crate::weights::{NameRow, NameTable, WeightStorage};

pub const STORAGE: WeightStorage =
    WeightStorage { transposed: false, ..WeightStorage::new(NameTable::new(&[ROWS, TRAINING_KEY_ROWS])) };

const ROWS: &[NameRow] = &[
    (SharedEmbedding, "Wemb"),
    (SourceEmbedding, "{stack}_Wemb"),
    (TargetEmbedding, "{stack}_Wemb"),
    (Norm(Embedding), "{stack}_emb_{ln_scale|ln_bias|rms_scale}_pre"),
    (Query(SelfAttention), "{stack}_l{layer+1}_self_{W|b}q"),
    (Key(SelfAttention), "{stack}_l{layer+1}_self_{W|b}k"),
    (Value(SelfAttention), "{stack}_l{layer+1}_self_{W|b}v"),
    (AttentionOutput(SelfAttention), "{stack}_l{layer+1}_self_{W|b}o"),
    (Norm(Pre(SelfAttention)), "{stack}_l{layer+1}_self_Wo_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(SelfAttention)), "{stack}_l{layer+1}_self_Wo_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(SelfAttention)), "{stack}_l{layer+1}_self_Wo_{W|b}h"),
    (Query(CrossAttention), "{stack}_l{layer+1}_context_{W|b}q"),
    (Key(CrossAttention), "{stack}_l{layer+1}_context_{W|b}k"),
    (Value(CrossAttention), "{stack}_l{layer+1}_context_{W|b}v"),
    (AttentionOutput(CrossAttention), "{stack}_l{layer+1}_context_{W|b}o"),
    (Norm(Pre(CrossAttention)), "{stack}_l{layer+1}_context_Wo_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(CrossAttention)), "{stack}_l{layer+1}_context_Wo_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(CrossAttention)), "{stack}_l{layer+1}_context_Wo_{W|b}h"),
    (Query(SecondCrossAttention), "{stack}_l{layer+1}_context_enc2_{W|b}q"),
    (Key(SecondCrossAttention), "{stack}_l{layer+1}_context_enc2_{W|b}k"),
    (Value(SecondCrossAttention), "{stack}_l{layer+1}_context_enc2_{W|b}v"),
    (AttentionOutput(SecondCrossAttention), "{stack}_l{layer+1}_context_enc2_{W|b}o"),
    (Norm(Pre(SecondCrossAttention)), "{stack}_l{layer+1}_context_enc2_Wo_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(SecondCrossAttention)), "{stack}_l{layer+1}_context_enc2_Wo_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(SecondCrossAttention)), "{stack}_l{layer+1}_context_enc2_Wo_{W|b}h"),
    (FfnInput, "{stack}_l{layer+1}_ffn_{W|b}{dense+1}"),
    (FfnOutput, "{stack}_l{layer+1}_ffn_{W|b}{dense+1}"),
    (Norm(Pre(FeedForward)), "{stack}_l{layer+1}_ffn_ffn_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(FeedForward)), "{stack}_l{layer+1}_ffn_ffn_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(FeedForward)), "{stack}_l{layer+1}_ffn_ffn_{W|b}h"),
    (Norm(Pre(Recurrent)), "{stack}_l{layer+1}_rnn_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(Recurrent)), "{stack}_l{layer+1}_rnn_ffn_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(Recurrent)), "{stack}_l{layer+1}_rnn_ffn_{W|b}h"),
    (Norm(Pre(AverageAttention)), "{stack}_l{layer+1}_aan_ffn_{ln_scale|ln_bias|rms_scale}_pre"),
    (Norm(Post(AverageAttention)), "{stack}_l{layer+1}_aan_ffn_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Post(AverageAttention)), "{stack}_l{layer+1}_aan_ffn_{W|b}h"),
    (Norm(Final), "{stack}_top_{ln_scale|ln_bias|rms_scale}"),
    (HighwayGate(Final), "{stack}_top_{W|b}h"),
    (Output, "{stack}_ff_logit_out_{Wt|b}"),
    (TransposedOutput, "{stack}_ff_logit_out_W"),
];

/// The roles that only other formats use, but that need a [training key](crate::Parameter::training_key).
const TRAINING_KEY_ROWS: &[NameRow] = &[
    (PositionEmbedding, "{stack}_Wpos"),
    (TokenTypeEmbedding, "{stack}_Wtype"),
    (RelativePositionBias, "{stack}_Wrel"),
    (QueryKeyValue(SelfAttention), "{stack}_l{layer+1}_self_{W|b}qkv"),
    (FfnLinear, "{stack}_l{layer+1}_ffn_{W|b}{dense+1}_linear"),
    (ClassifierHidden, "{stack}_{W|b}1"),
    (ClassifierOutput, "{stack}_{W|b}2"),
    (PoolerDense, "{stack}_l{layer+1}_{W|b}"),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::{Format, list_builtin_types};

    /// Without a row, the key would be the role's debug name, and renaming a variant would invalidate checkpoints.
    #[test]
    fn every_trainable_role_has_training_key_row() {
        for model_type in list_builtin_types().iter().filter(|model_type| model_type.format != Format::CTranslate2) {
            let names = model_type.storage.names;
            for (role, _) in names.rows.iter().copied().flatten().chain(names.decoder_rows) {
                let has_row = ROWS.iter().chain(TRAINING_KEY_ROWS).any(|(other, _)| other == role);
                assert!(has_row, "{role:?} of {:?} has no row", model_type.name);
            }
        }
    }
}
