//! `marian embed`.

use std::io::{self, Write};

use anyhow::Result;
use tolka::Embedder;

use super::config::Config;
use super::corpus::ParallelReader;
use super::{model, streams};

pub fn run(config: &Config) -> Result<()> {
    let (computes_similarity, is_binary) = (config.is_enabled("compute-similarity"), config.is_enabled("binary"));
    let corpus = ParallelReader::open(config, "train-sets", if computes_similarity { 2 } else { 1 })?;
    let builder =
        model::create_builder(config, "model", Embedder::builder)?.option("compute-similarity", computes_similarity);
    let max_length = model::parse_crop_length(config)?;
    let (embedder, output) =
        (builder.max_tokens(max_length).truncate(max_length.is_some()).build()?, config.get_string("output"));
    let print = |out: &mut dyn Write, vector: &[f32]| -> io::Result<()> {
        if is_binary {
            return vector.iter().try_for_each(|value| out.write_all(&value.to_le_bytes()));
        }
        vector.iter().try_for_each(|value| write!(out, "{value:.4} "))?;
        writeln!(out)
    };
    if computes_similarity {
        streams::write_results(&output, embedder.compare_lines(corpus), |out, cosine, _| print(out, &[cosine.max(0.0)]))
    } else {
        streams::write_results(&output, embedder.embed_lines(corpus), |out, embedding, _| print(out, &embedding.vector))
    }
}
