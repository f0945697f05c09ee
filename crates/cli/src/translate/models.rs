//! Loads the options and the models of a translation.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::ensure;
use tolka::{AnyTranslator, Catalog, Options};
use tolka_formats::Output;
use walkdir::WalkDir;

use super::TranslateCommand;
use super::journal::ContentHasher;
use crate::default_models::select_default_models;
use crate::print_message;

/// The depth of the files of a model in a directory of models.
const MAX_MODEL_FILE_DEPTH: usize = 3;

impl TranslateCommand {
    /// The distinct values of `--to`, or one `None` without that flag.
    pub(super) fn list_target_languages(&self) -> Vec<Option<&str>> {
        let mut languages = Vec::new();
        for language in self.to.iter().map(|language| Some(language.trim())) {
            if !languages.contains(&language) {
                languages.push(language);
            }
        }
        if languages.is_empty() { vec![None] } else { languages }
    }

    /// Returns the options without a target language, and reads the files that they name.
    pub(super) fn load_options(&self) -> anyhow::Result<Options> {
        let glossary = self.glossary.as_deref().map(|path| self.input.encoding_argument.read_glossary(path));
        let encoding = self.input.encoding_argument.encoding;
        Ok(Options {
            from: self.from.clone(),
            raw: self.raw,
            glossary: glossary.transpose()?.unwrap_or_default(),
            translation_memory: tolka::read_translation_memory(&self.translation_memories, encoding)?,
            protect: self.protect.clone(),
            columns: self.columns.clone(),
            needs_review: self.needs_review,
            ..self.search.to_options()
        })
    }

    /// Returns a translator for each of `languages`. They share their models, none of whose files is among `outputs`.
    pub(super) fn build_translators(
        &self,
        options: Options,
        languages: &[Option<&str>],
        outputs: Vec<PathBuf>,
    ) -> anyhow::Result<Vec<AnyTranslator>> {
        let mut models = self.model.clone();
        for &language in languages.iter().filter(|_| self.model.is_empty()) {
            let mut names = select_default_models(self.from.as_deref(), language)?;
            names.retain(|name| !models.contains(name));
            models.extend(names);
        }
        let get_options = |language: Option<&str>| Options { to: language.map(String::from), ..options.clone() };
        // Without --force, only a file that tolka has written is replaced.
        let outputs = outputs.into_iter().filter(|output| self.force && output.exists()).map(Output::File);
        let builder = self.search.configure(self.runtime.configure(Catalog::builder(models))).protect_from(outputs);
        let builder = builder.with(get_options(languages[0]));
        let has_several_targets = self.list_target_languages().len() > 1;
        // A catalog also reads the language pair in the name of a model.
        let first =
            if has_several_targets { AnyTranslator::Multiple(builder.build()?) } else { builder.build_any()? };
        first.warnings().iter().for_each(|warning| print_message(format_args!("{warning}")));
        if languages[0].is_some() && !self.model.is_empty() && first.ignores_target_language() {
            ensure!(!has_several_targets, "the model does not declare its target language, so --to must name only one");
            print_message(format_args!("the model does not declare its target language, so --to has no effect"));
        }
        let mut translators = vec![first];
        for &language in &languages[1..] {
            let translator = translators[0].with(get_options(language))?;
            // This reports a language that has no model before any file is translated.
            translator.translate([""])?;
            translators.push(translator);
        }
        Ok(translators)
    }

    /// Hashes all that determines an output, apart from its source. A local model counts by the sizes and modification
    /// times of its files, and any other by its name.
    pub(super) fn hash_settings(&self, options: &Options, language: Option<&str>) -> anyhow::Result<String> {
        let mut hasher = ContentHasher::default();
        let encoding = self.input.encoding_argument.encoding.map(|encoding| encoding.to_string());
        let settings = (language, self.get_requested_format(), encoding, self.runtime.get_precision(), &self.model);
        serde_json::to_writer(&mut hasher, &(settings, self.search.ensemble_arguments(), options))?;
        for path in &self.translation_memories {
            io::copy(&mut File::open(path)?, &mut hasher)?;
        }
        let paths = self.model.iter().map(|model| match model.split_once('=') {
            Some((_, path)) if !Path::new(model).exists() => path,
            _ => model,
        });
        let entries = paths.flat_map(|path| WalkDir::new(path).max_depth(MAX_MODEL_FILE_DEPTH).sort_by_file_name());
        for metadata in entries.filter_map(|entry| entry.ok()?.path().metadata().ok().filter(|found| found.is_file())) {
            let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            writeln!(hasher, "{} {}", metadata.len(), modified.as_nanos())?;
        }
        Ok(hasher.finish())
    }
}
