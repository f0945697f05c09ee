use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tolka_graph::ops::Precision;
use tolka_models::{Preprocessing, Usage};

use super::windows::PoolingHead;
use super::{Embedder, EmbedderState};
use crate::{Builder, Error, Result, encoding};

/// The builder of an [`Embedder`].
pub type EmbedderBuilder = Builder<EmbedderSettings>;

/// The settings that are specific to an [`EmbedderBuilder`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EmbedderSettings {
    truncate: bool,
    max_tokens: Option<usize>,
    prompt: Option<String>,
    prompt_name: Option<String>,
}

impl EmbedderBuilder {
    /// Replaces all embedder settings. Their serde field names are those of the setters.
    pub fn with(mut self, settings: EmbedderSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Truncates a text that exceeds the model's token limit, as sentence-transformers does. By default, it is split
    /// into windows.
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.settings.truncate = truncate;
        self
    }

    /// Lowers the model's token limit, which includes special tokens.
    pub fn max_tokens(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.settings.max_tokens = tokens.into();
        self
    }

    /// Sets the prefix of each text, such as `query: `. By default, the model's default prompt, if it has one.
    pub fn prompt<'a>(mut self, text: impl Into<Option<&'a str>>) -> Self {
        self.settings.prompt = text.into().map(String::from);
        self
    }

    /// Chooses one of the model's own prompts, such as `query`.
    pub fn prompt_name<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.settings.prompt_name = name.into().map(String::from);
        self
    }

    /// Downloads and compiles the model if necessary, and starts the engine.
    pub fn build(&self) -> Result<Embedder> {
        let (compiled, backend) = self.compile(&self.resolve_description(Usage::Embedding)?, Precision::Int8)?;
        let (precisions, weight_bytes) = (compiled.precisions.clone(), compiled.count_weight_bytes());
        let (mut graph, mut tokenizer) = compiled.into_encoder()?;
        tokenizer.spec.max_positions = Some(tokenizer.max_tokens().min(self.settings.max_tokens.unwrap_or(usize::MAX)));
        let (prompt, template) =
            (self.settings.resolve_prompt(&tokenizer.spec.preprocessing)?, tokenizer.vocabulary.template());
        // A trailing space belongs to the first token of the text.
        let prompt_ids = if prompt.is_empty() { Vec::new() } else { tokenizer.encode(prompt.trim_end()) };
        if prompt_ids.len() >= tokenizer.max_text_tokens(&template) {
            let (tokens, limit) = (prompt_ids.len(), tokenizer.max_tokens());
            return Err(Error::Setting(format!("a prompt of {tokens} tokens fills the token limit ({limit})")));
        }
        let embedding_dim = graph.ty(graph.outputs()[0].1).width().expect("poolers give rows of a fixed width");
        let head = PoolingHead::split_off(&mut graph, &*backend)?;
        let (engine, truncate) =
            (encoding::start_encoder_engine(&*backend, graph, self.limits)?, self.settings.truncate);
        Ok(Embedder(Arc::new(EmbedderState {
            engine,
            head,
            tokenizer,
            template,
            prompt,
            prompt_ids,
            truncate,
            embedding_dim,
            precisions,
            weight_bytes,
        })))
    }
}

impl EmbedderSettings {
    fn resolve_prompt(&self, preprocessing: &Preprocessing) -> Result<String> {
        let prompt = match (&self.prompt, self.prompt_name.as_ref().or(preprocessing.default_prompt.as_ref())) {
            (Some(_), _) if self.prompt_name.is_some() => Err("set prompt or prompt_name, not both".into()),
            (Some(text), _) => Ok(text.clone()),
            (None, Some(name)) => preprocessing.prompts.get(name).cloned().ok_or_else(|| {
                format!(
                    "the model has no prompt named {name:?}; it has {:?}",
                    Vec::from_iter(preprocessing.prompts.keys())
                )
            }),
            (None, None) => Ok(String::new()),
        };
        match prompt.map_err(Error::Setting)? {
            text if text.is_empty() || !preprocessing.excludes_prompt => Ok(text),
            _ => Err(Error::Setting("a prompt is not supported with the pooling's `include_prompt: false`".into())),
        }
    }
}
