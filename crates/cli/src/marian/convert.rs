//! `marian convert`.

use std::path::Path;

use anyhow::{Result, bail};
use tolka_formats::{LexiconConfig, Packing, Shortlist, strip_gz_suffix, write_weights};
use tolka_text::Vocabulary;

use super::UsageError;
use super::config::{Config, open_working_directory};

pub fn run(config: &Config) -> Result<()> {
    if config.is_specified("shortlist") { convert_shortlist(config) } else { convert_model(config) }
}

fn convert_model(config: &Config) -> Result<()> {
    let packing = match &*config.get_string("gemm-type") {
        "float32" => Packing::Float,
        "intgemm8" => Packing::Intgemm8,
        "intgemm16" => Packing::Intgemm16,
        _ => return Err(config.create_choice_error("gemm-type", "float32, intgemm8 or intgemm16, which suit any CPU")),
    };
    let tensors = open_working_directory()?.open_weights(&config.get_string("from"))?.load_all()?;
    Ok(write_weights(config.get_string("to").as_ref(), &tensors, packing)?)
}

fn convert_shortlist(config: &Config) -> Result<()> {
    let (package, path) = (open_working_directory()?, &config.get_required_list("shortlist")?[0]);
    let load_vocabulary =
        |path: &str| anyhow::Ok(Vocabulary::parse(Path::new(strip_gz_suffix(path)), &package.read(path)?)?);
    let [source, target] = &config.get_list("vocabs")[..] else {
        bail!(UsageError::for_option("vocabs", "a shortlist needs a source and a target vocabulary"));
    };
    let (source, target) = (load_vocabulary(source)?, load_vocabulary(target)?);
    let lexicon = LexiconConfig {
        source_vocab_size: source.len(),
        source_id: &|token| source.find_id(token).unwrap_or(source.unknown_id()),
        target_id: &|token| target.find_id(token).unwrap_or(target.unknown_id()),
        frequent_count: config.parse_item("shortlist", 1)?.unwrap_or(100),
        top_k: config.parse_item("shortlist", 2)?.unwrap_or(100),
        threshold: config.parse_item("shortlist", 3)?.unwrap_or(0.0),
    };
    let shortlist = Shortlist::parse(path.as_ref(), &package.read(path)?, lexicon)?;
    Ok(shortlist.write(config.get_string("dump-shortlist").as_ref())?)
}
