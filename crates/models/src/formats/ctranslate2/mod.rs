//! The directories that CTranslate2's converters write, and the Argos packages that contain one.
//!
//! `model.bin` has the weights and most settings. The converters write no tokenizer, so the tokenizer's file must be
//! copied into the same directory.

mod argos;
mod names;
mod text;
mod transformer;

use serde_json::Value;
use tolka_formats::{Package, Weights};

use self::transformer::TYPES;
use super::{Format, FormatReader, OpenRequest, huggingface};
use crate::error::{Error, Result};
use crate::factory::Checkpoint;
use crate::settings::{Settings, Table};
use crate::{Languages, Usage};

pub const READER: FormatReader = FormatReader {
    format: Format::CTranslate2,
    list_types: || TYPES.into(),
    recognizes: |package, file| {
        file.map_or_else(|| is_ctranslate2_package(package), |name| name == WEIGHTS_FILE && has_weights(package))
    },
    open: |request, package, _| Ok(vec![open_checkpoint(request, package)?]),
    read_languages: |_, package, _| read_languages(package),
};

const WEIGHTS_FILE: &str = "model.bin";
const CONFIG_FILE: &str = "config.json";
/// The newest supported revision of `TransformerSpec`.
const MAX_REVISION: u64 = 7;
/// From this version of `model.bin` on, the special tokens are in `config.json`.
const FIRST_VERSION_WITH_CONFIG: u64 = 6;

/// Whether `package` is CTranslate2's. Marian has a `model.bin` too, but no `config.json`.
fn is_ctranslate2_package(package: &Package) -> bool {
    let is_converted =
        || if package.contains(CONFIG_FILE) { !huggingface::has_weights(package) } else { has_weights(package) };
    argos::is_argos_package(package) || package.contains(WEIGHTS_FILE) && is_converted()
}

fn has_weights(package: &Package) -> bool {
    package.read(WEIGHTS_FILE).is_ok_and(|bytes| Weights::is_ctranslate2(&bytes))
}

/// Returns the path of CTranslate2's file `name` within `package`.
fn resolve_file_name(package: &Package, name: &str) -> String {
    if argos::is_argos_package(package) { format!("{}/{name}", argos::MODEL_DIRECTORY) } else { name.into() }
}

fn open_checkpoint(request: &OpenRequest<'_>, package: Package) -> Result<Checkpoint> {
    if argos::is_argos_package(&package) {
        argos::validate_package(&package)?;
    }
    let weights = package.open_weights(&resolve_file_name(&package, WEIGHTS_FILE))?;
    if request.description.usage == Usage::Training {
        return Err(Error::unsupported(weights.path(), "training a model that was converted for CTranslate2"));
    }
    let stored = Settings::new(weights.path().into(), upgrade_attributes(weights.attributes().clone()));
    let name = match stored.get::<String>("spec")? {
        Some(name) if matches!(&*name, "" | "TransformerBase" | "TransformerBig") => TYPES[0].name.into(),
        Some(name) => name,
        None => return Err(Error::invalid(weights.path(), "not a CTranslate2 model")),
    };
    let (model_type, usage) =
        request.factory.find_type(Format::CTranslate2, &name, weights.path(), request.resolve_usage(&stored)?)?;
    stored.reject_unless("revision", |revision| revision.as_u64().is_some_and(|revision| revision <= MAX_REVISION))?;

    // Without `config.json`, the default special tokens would silently produce wrong translations.
    let (config, needs_config) =
        (resolve_file_name(&package, CONFIG_FILE), stored.require::<u64>("version")? >= FIRST_VERSION_WITH_CONFIG);
    let table = if needs_config || package.contains(&config) { package.read_json(&config)? } else { Table::new() };
    let settings =
        stored.with_fallback(&Settings::new(package.get_path(&config), table)).with_overrides(&request.options);
    settings.reject_enabled(&["quantization_type"])?;
    Ok(Checkpoint { model_type, usage, weights, package, settings, is_new: false })
}

fn read_languages(package: &Package) -> Result<Languages> {
    if argos::is_argos_package(package) {
        argos::validate_package(package)?;
        return argos::read_languages(package);
    }
    Ok(text::detect_languages(&text::read_token_list(package, "source")?.1))
}

/// Converts the attributes of an old `model.bin` to the keys and values of the current version.
fn upgrade_attributes(mut table: Table) -> Table {
    let get_number = |key: &str| table.get(key).and_then(Value::as_u64);
    let mut added: Vec<(String, Value)> = Vec::new();
    if get_number("revision") < Some(3) {
        added.push((
            "num_heads".into(),
            if table.get("spec") == Some(&"TransformerBig".into()) { 16 } else { 8 }.into(),
        ));
    }
    if get_number("version") < Some(FIRST_VERSION_WITH_CONFIG) {
        let get_token = |key, default_value: &str| table.get(key).cloned().unwrap_or_else(|| default_value.into());
        let start = match (get_number("user_decoder_start_tokens"), get_number("with_target_bos")) {
            (Some(1..), _) => Value::Null,
            (_, Some(0)) => get_token("eos_token", "</s>"),
            _ => get_token("bos_token", "<s>"),
        };
        added.push(("decoder_start_token".into(), start));
        for end in ["bos", "eos"] {
            added.push((format!("add_source_{end}"), (get_number(&format!("with_source_{end}")) > Some(0)).into()));
        }
    }
    table.extend(added);
    for key in ["num_heads", "pre_norm", "activation", "alignment_layer", "alignment_heads"] {
        let Some(value) = table.remove(key) else { continue };
        for stack in ["encoder", "decoder"] {
            table.entry(format!("{stack}/{key}")).or_insert(value.clone());
        }
    }
    table
}
