//! Marian's option `shortlist`: a path, and then for a text file `first`, `best` and `threshold`.

use std::str::FromStr;

use serde_json::Value;
use tolka_formats::{LexiconConfig, Shortlist};
use tolka_text::Vocabulary;

use super::files;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, TextConfig, VocabSizes, has_same_tokens};

const KEY: &str = "shortlist";
/// The default of both `first` and `best`.
const DEFAULT_COUNT: usize = 100;

/// The shortlist that the settings name, if any.
pub fn load_shortlist(
    checkpoint: &Checkpoint,
    text: &TextConfig,
    vocab_sizes: &VocabSizes,
) -> Result<Option<Shortlist>> {
    let Checkpoint { package, settings, .. } = checkpoint;
    let arguments = settings.get_list::<Value>(KEY)?;
    let Some(config_path) = arguments.first() else { return Ok(None) };
    let (Some(source), Some(target), Some(target_vocab_size)) =
        (text.sources.first(), &text.target, vocab_sizes.target)
    else {
        return Err(settings.make_invalid_error(KEY, "a shortlist requires a model with a source"));
    };
    let malformed_error =
        || settings.make_invalid_error(KEY, "expected a path, and then perhaps `first`, `best` and `threshold`");
    let name = files::resolve_path(package, settings, config_path.as_str().ok_or_else(malformed_error)?)?;
    let find_id = |vocabulary: &Vocabulary, token: &str| vocabulary.find_id(token).unwrap_or(vocabulary.unknown_id());
    let lexicon = LexiconConfig {
        source_vocab_size: source.len(),
        source_id: &|token| find_id(source, token),
        target_id: &|token| find_id(target, token),
        frequent_count: parse_number(arguments.get(1), DEFAULT_COUNT).ok_or_else(malformed_error)?,
        top_k: parse_number(arguments.get(2), DEFAULT_COUNT).ok_or_else(malformed_error)?,
        threshold: parse_number(arguments.get(3), 0.0).ok_or_else(malformed_error)?,
    };
    let path = package.get_path(&name);
    let shortlist = Shortlist::parse(&path, &package.read(&name)?, lexicon)?;

    let (source_count, max_target_id) =
        (shortlist.source_vocab_size(), shortlist.max_target_id().unwrap_or(0) as usize);
    if source_count > vocab_sizes.sources[0] || max_target_id >= target_vocab_size {
        let summary = format!("it has {source_count} source tokens and the target id {max_target_id}");
        let cause =
            format!("{summary}, but the vocabulary sizes are {} and {target_vocab_size}", vocab_sizes.sources[0]);
        return Err(Error::invalid(&path, cause));
    }
    // Marian detects a shared vocabulary by comparing paths.
    let listed = settings.get_list::<String>("vocabs")?;
    let shared = listed.first() == listed.last() && has_same_tokens(source, target);
    Ok(Some(if shared { shortlist.with_identity_targets() } else { shortlist }))
}

/// For a binary shortlist the second argument is a boolean, which Marian parses as a number.
fn parse_number<T: FromStr>(argument: Option<&Value>, default: T) -> Option<T> {
    let Some(argument) = argument else { return Some(default) };
    match &*argument.as_str().map_or_else(|| argument.to_string(), String::from) {
        "false" => "0".parse().ok(),
        "true" => "1".parse().ok(),
        text => text.parse().ok(),
    }
}
