//! Argos Translate's packages: `metadata.json`, a CTranslate2 directory and a tokenizer, zipped or unpacked.

use tolka_formats::Package;

use crate::Languages;
use crate::error::{Error, Result};
use crate::settings::Settings;

pub const MODEL_DIRECTORY: &str = "model";
pub const SENTENCEPIECE_FILE: &str = "sentencepiece.model";
const METADATA_FILE: &str = "metadata.json";
const BPE_CODES_FILE: &str = "bpe.model";

/// Argos's search settings.
pub const BEAM_SIZE: usize = 4;
pub const LENGTH_PENALTY: f32 = 0.2;

/// Whether `package` is Argos's. `metadata.json` alone is not sufficient, because Firefox's models have one too.
pub fn is_argos_package(package: &Package) -> bool {
    let has_tokenizer = || {
        package.contains(METADATA_FILE)
            && [SENTENCEPIECE_FILE, BPE_CODES_FILE].iter().any(|name| package.contains(name))
    };
    package.contains(&format!("{MODEL_DIRECTORY}/{}", super::WEIGHTS_FILE))
        || has_tokenizer() && !package.contains(super::WEIGHTS_FILE)
}

pub fn read_metadata(package: &Package) -> Result<Settings> {
    Ok(Settings::new(package.get_path(METADATA_FILE), package.read_json(METADATA_FILE)?))
}

/// Rejects a package that is not a translation model, or that needs an unsupported tokenizer.
pub fn validate_package(package: &Package) -> Result<()> {
    read_metadata(package)?.reject_unless("type", |kind| kind == "translate")?;
    if package.contains(BPE_CODES_FILE) && !package.contains(SENTENCEPIECE_FILE) {
        return Err(Error::unsupported(
            &package.get_path(BPE_CODES_FILE),
            "a package that needs BPE with Moses tokenization",
        ));
    }
    Ok(())
}

pub fn read_languages(package: &Package) -> Result<Languages> {
    let metadata = read_metadata(package)?;
    Ok(Languages::from_declared(&metadata.get_string("from_code", "")?, &metadata.get_string("to_code", "")?))
}
