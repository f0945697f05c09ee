//! The preprocessing and metadata that an OPUS-MT package adds to a Marian model.

use tolka_formats::Package;
use tolka_text::Vocabulary;

use crate::error::{Error, Result};
use crate::factory::Checkpoint;

const PREPROCESS_SCRIPT: &str = "preprocess.sh";
const README: &str = "README.md";

/// Returns `vocabulary` with the package's SentencePiece model for `side`, or `None` outside an OPUS-MT package.
pub fn attach_segmenter(checkpoint: &Checkpoint, side: &str, vocabulary: &Vocabulary) -> Result<Option<Vocabulary>> {
    let package = &checkpoint.package;
    let codes = format!("{side}.bpe");
    if package.contains(&codes) {
        return Err(Error::unsupported(&package.get_path(&codes), "a package for tokenized text with BPE codes"));
    }
    // Any one of these identifies a package, so that a missing file is an error instead of causing bad output.
    let has_script = package.contains(PREPROCESS_SCRIPT) && package.contains("postprocess.sh");
    if !has_script && !package.contains("source.spm") && !package.contains("target.spm") {
        return Ok(None);
    }
    let segmented = vocabulary.clone().with_segmenter(&checkpoint.load_vocabulary(&format!("{side}.spm"))?)?;
    Ok(Some(if package.contains(PREPROCESS_SCRIPT) { segmented.with_opus_cleanup() } else { segmented }))
}

/// The source and target languages that the package's README lists.
pub fn read_declared_languages(package: &Package) -> Result<[String; 2]> {
    if !package.contains(README) {
        return Ok(Default::default());
    }
    let bytes = package.read(README)?;
    let text = String::from_utf8_lossy(&bytes);
    let find_declared = |label| text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default().into();
    Ok(["* source language(s):", "* target language(s):"].map(find_declared))
}
