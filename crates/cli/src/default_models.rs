//! The Hugging Face models that `translate` uses when `-m` is absent.

use anyhow::{anyhow, ensure};
use tolka::{AUTO, Language};
use tolka_formats::Error;

use crate::progress::DownloadBar;

const HUB_ORGANIZATION: &str = "Helsinki-NLP";
const PIVOT_LANGUAGE: &str = "en";
/// The source languages, target languages and model name of pairs that have no `opus-mt-FROM-TO`.
///
/// `opus-mt-en-jap` exists, but is trained on the Bible alone.
const IRREGULAR_NAMES: [(&[&str], &[&str], &str); 10] = [
    (&["en"], &["ja"], "opus-tatoeba-en-ja"),
    (&["en"], &["lt"], "opus-mt-tc-big-en-lt"),
    (&["en"], &["lv"], "opus-mt-tc-big-en-lv"),
    (&["en"], &["pt"], "opus-mt-tc-big-en-pt"),
    (&["en"], &["tr"], "opus-mt-tc-big-en-tr"),
    (&["en"], &["bs", "hr", "pl", "sl", "sr"], "opus-mt-en-sla"),
    (&["en"], &["nb", "nn", "no"], "opus-mt-en-gmq"),
    (&["lt"], &["en"], "opus-mt-tc-big-lt-en"),
    (&["pt"], &["en"], "opus-mt-ROMANCE-en"),
    (&["hr", "sl"], &["en"], "opus-mt-sla-en"),
];

/// Downloads the model that translates `from` into `to`, or else two that pivot through English. Returns them as values
/// of `-m`.
pub fn select_default_models(from: Option<&str>, to: Option<&str>) -> anyhow::Result<Vec<String>> {
    let (from, to) = (from.unwrap_or_default(), to.unwrap_or_default());
    ensure!(!from.eq_ignore_ascii_case(AUTO), "--from auto chooses among the models that -m names");
    let (source, target) = (parse_iso_code("--from", from)?, parse_iso_code("--to", to)?);
    let create_error = |cause: &dyn std::fmt::Display| {
        anyhow!("there is no default model from {from} to {to}, so name one with -m: {cause}")
    };
    ensure!(source != target, create_error(&"both are the same language"));

    let download = |name: &str| tolka_hub::resolve_model(name, Some(&DownloadBar::new()));
    let direct_model = format_model_name(&source, &target);
    let Err(error) = download(&direct_model) else { return Ok(vec![direct_model]) };

    let pivot_models = [format_model_name(&source, PIVOT_LANGUAGE), format_model_name(PIVOT_LANGUAGE, &target)];
    let can_pivot = source != PIVOT_LANGUAGE && target != PIVOT_LANGUAGE;
    // Without a network, models that an earlier run downloaded are still usable.
    let is_pivot_cached = can_pivot && pivot_models.iter().all(|name| tolka_hub::is_cached(name));
    if !is_missing(&error) && !is_pivot_cached {
        return Err(error.into());
    }
    ensure!(can_pivot, create_error(&error));
    for name in &pivot_models {
        download(name).map_err(|error| if is_missing(&error) { create_error(&error) } else { error.into() })?;
    }
    crate::print_message(format_args!("{direct_model} is not available, so the text is translated through English"));
    let [first, last] = pivot_models;
    Ok(vec![format!("{from}:{PIVOT_LANGUAGE}={first}"), format!("{PIVOT_LANGUAGE}:{to}={last}")])
}

fn parse_iso_code(flag: &str, code: &str) -> anyhow::Result<String> {
    let language = Language::parse(code).map(|language| language.iso);
    language.ok_or_else(|| anyhow!("{flag} {code:?} is not an ISO 639 code, such as de, deu or pt-BR"))
}

fn format_model_name(source: &str, target: &str) -> String {
    match IRREGULAR_NAMES.iter().find(|(sources, targets, _)| sources.contains(&source) && targets.contains(&target)) {
        Some((.., name)) => format!("{HUB_ORGANIZATION}/{name}"),
        None => format!("{HUB_ORGANIZATION}/opus-mt-{source}-{target}"),
    }
}

fn is_missing(error: &Error) -> bool {
    matches!(error, Error::ModelNotFound { .. } | Error::NotCached { .. })
}
