//! The settings of transformers' `generate`.

use tolka_generation::{BeamRefill, GenerationConfig, Sampling};
use tolka_graph::{DType, Tensor};
use tolka_text::Vocabulary;

use super::marian_mt::OUTPUT_BIAS;
use super::{ModelTraits, read_optional_settings};
use crate::error::Result;
use crate::factory::Checkpoint;
use crate::settings::Settings;
use crate::spec::MAX_BEAM_SIZE;
use crate::{Decoding, Languages, Spec};

/// Settings that change the results whenever they are set.
const UNSUPPORTED_KEYS: [&str; 14] = [
    "encoder_no_repeat_ngram_size",
    "diversity_penalty",
    "penalty_alpha",
    "dola_layers",
    "sequence_bias",
    "begin_suppress_tokens",
    "force_words_ids",
    "forced_decoder_ids",
    "constraints",
    "exponential_decay_length_penalty",
    "stop_strings",
    "token_healing",
    "watermarking_config",
    "max_time",
];
/// Settings that change the results unless they are 1.
const UNSUPPORTED_FACTORS: [&str; 3] = ["encoder_repetition_penalty", "guidance_scale", "num_beam_groups"];
/// The bias that excludes a token from the softmax. It is not `-inf`, because weights must be finite.
const MASKED_BIAS: f32 = -1e4;

/// Reads `generation_config.json`, or else `config.json`, where older models keep these settings.
pub fn read_settings(checkpoint: &Checkpoint) -> Result<Settings> {
    let generation_config = read_optional_settings(&checkpoint.package, "generation_config.json")?;
    Ok(generation_config.unwrap_or_else(|| checkpoint.settings.clone()))
}

pub fn reject_unsupported(generation: &Settings) -> Result<()> {
    generation.reject_enabled(&UNSUPPORTED_KEYS)?;
    UNSUPPORTED_FACTORS.iter().try_for_each(|key| generation.reject_unless(key, |factor| factor == 1.0))
}

/// Implements `renormalize_logits` for the tokens that are always banned, by masking them in the output bias.
///
/// OPUS-MT needs it: its `<pad>` was added after training, and takes probability from the other tokens.
pub fn mask_banned_logits(checkpoint: &mut Checkpoint) -> Result<()> {
    if !checkpoint.weights.contains(OUTPUT_BIAS) {
        return Ok(());
    }
    let (generation, bias) = (read_settings(checkpoint)?, checkpoint.weights.get(OUTPUT_BIAS)?);
    if !generation.get_flag("renormalize_logits")? || !bias.dtype().is_float() {
        return Ok(());
    }
    let eos_ids = generation.clone().with_fallback(&checkpoint.settings).get_list::<usize>("eos_token_id")?;
    let mut ids = generation.get_list::<usize>("suppress_tokens")?;
    ids.extend(generation.get_list::<Vec<usize>>("bad_words_ids")?.into_iter().filter(|ids| ids.len() == 1).flatten());
    let mut values = bias.cast(DType::F32).as_slice::<f32>().to_vec();
    // `build_spec` reports an id that is out of range. EOS is never banned.
    ids.retain(|id| *id < values.len() && !eos_ids.contains(id));
    for id in ids {
        values[id] = MASKED_BIAS;
    }
    checkpoint.weights.insert(OUTPUT_BIAS, Tensor::new(bias.shape().to_vec(), values));
    Ok(())
}

/// The vocabulary that a model generates.
pub struct TargetVocabulary<'a> {
    pub vocabulary: &'a Vocabulary,
    /// The number of logits.
    pub vocab_size: usize,
}

pub fn build_spec(
    checkpoint: &Checkpoint,
    generation: &Settings,
    target: TargetVocabulary<'_>,
    languages: Languages,
) -> Result<Spec> {
    reject_unsupported(generation)?;
    let id_settings = generation.clone().with_fallback(&checkpoint.settings);
    let check_id = |key, id: u32| match target.vocab_size {
        vocab_size if (id as usize) < vocab_size => Ok(id),
        vocab_size => {
            Err(id_settings.make_invalid_error(key, format!("the id is {id}, but the vocabulary size is {vocab_size}")))
        }
    };

    let eos = target.vocabulary.eos();
    for key in ["eos_token_id", "forced_eos_token_id"] {
        if let Some(id) = id_settings.get_list::<u32>(key)?.into_iter().find(|&id| id != eos) {
            return Err(
                id_settings.make_invalid_error(key, format!("the id is {id}, but the vocabulary's EOS id is {eos}"))
            );
        }
    }
    let (mut banned, mut search) = (Vec::new(), read_search_defaults(generation, languages.forces_target_token())?);
    let traits = ModelTraits::from_type_name(checkpoint.model_type.name);
    if traits.refills_beam || languages.has_tags() {
        search.refill = Some(read_refill(generation)?);
    }
    for sequence in generation.get_list::<Vec<u32>>("bad_words_ids")? {
        let sequence = sequence.into_iter().map(|id| check_id("bad_words_ids", id)).collect::<Result<Vec<_>>>()?;
        if sequence.len() > 1 { search.banned_ids.push(sequence) } else { banned.extend(sequence) }
    }
    search.forced_start.map(|id| check_id("forced_bos_token_id", id)).transpose()?;
    search.alignment_heads = traits.alignment_heads;
    for id in generation.get_list("suppress_tokens")? {
        banned.push(check_id("suppress_tokens", id)?);
    }
    let [start_key, bos_key] = ["decoder_start_token_id", "bos_token_id"];
    let lacks_start_id = id_settings.get_raw(start_key).is_none() && id_settings.get_raw(bos_key).is_some();
    let key = if checkpoint.model_type.encoders.is_empty() || lacks_start_id { bos_key } else { start_key };
    let start = check_id(key, id_settings.require(key)?)? as i32;
    let decoding = Decoding { start, eos, banned, normalized: false, search };
    Ok(Spec { decoding: Some(decoding), languages, ..Spec::default() })
}

fn read_search_defaults(generation: &Settings, starts_with_language: bool) -> Result<GenerationConfig> {
    let get_length = |key| generation.get_raw(key).map(|_| generation.size(key, 1)).transpose();
    let forced_start = generation.get("forced_bos_token_id")?;
    // transformers counts forced tokens as new tokens, and includes the start token in `max_length` and `min_length`.
    let forced_start_count = usize::from(forced_start.is_some() || starts_with_language);
    let forced_end_count = usize::from(generation.get_raw("forced_eos_token_id").is_some());
    let max_tokens = get_length("max_new_tokens")?.or(get_length("max_length")?.map(|length| length - 1));
    let min_tokens = generation
        .get("min_new_tokens")?
        .or(generation.get::<usize>("min_length")?.map(|length| length.saturating_sub(1)));
    Ok(GenerationConfig {
        forced_start,
        min_output: min_tokens.map(|tokens| tokens.saturating_sub(forced_start_count)),
        max_output: max_tokens.map(|tokens| tokens.saturating_sub(forced_start_count + forced_end_count).max(1)),
        repetition_penalty: Some(generation.get_positive_f32("repetition_penalty", 1.0)?),
        no_repeat_ngram: generation.get("no_repeat_ngram_size")?,
        sampling: generation.get_flag("do_sample")?.then(|| read_sampling(generation)).transpose()?,
        beam: Some(generation.get_count("num_beams", 1, MAX_BEAM_SIZE)?),
        normalize: Some(generation.get_f32("length_penalty", 1.0)?),
        ..GenerationConfig::default()
    })
}

fn read_refill(generation: &Settings) -> Result<BeamRefill> {
    let key = "early_stopping";
    let early_stopping = if generation.get_raw(key).is_some_and(|when| when == "never") {
        None
    } else {
        Some(generation.get_flag(key)?)
    };
    Ok(BeamRefill { early_stopping, forces_eos: generation.get_raw("forced_eos_token_id").is_some() })
}

fn read_sampling(generation: &Settings) -> Result<Sampling> {
    generation.reject_enabled(&["min_p", "eta_cutoff", "top_h"])?;
    generation.reject_unless("typical_p", |typical_p| typical_p == 1.0)?;
    let sampling = Sampling {
        temperature: generation.get_f32("temperature", 1.0)?,
        top_k: generation.get("top_k")?.unwrap_or(50),
        top_p: generation.get_f32("top_p", 1.0)?,
        epsilon: generation.get_f32("epsilon_cutoff", 0.0)?,
        temperature_last: false,
    };
    sampling.validate().map(|()| sampling).map_err(|cause| generation.make_invalid_error("do_sample", cause))
}
