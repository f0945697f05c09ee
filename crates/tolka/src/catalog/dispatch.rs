//! Sends each text along the route of its language.

use std::collections::{BTreeMap, HashMap};

use super::source::PrecedingLines;
use super::{Catalog, Detection};
use crate::files::TextStarter;
use crate::submitter::{BoxedSubmitter, RequestQueue, Submitter, submit_inputs};
use crate::translator::{Pivot, SearchClient, TextContext};
use crate::{Error, Format, Handle, Options, Result, TextError, Translation, Translator};

/// The backlog while no model is in use, because all texts so far were copied.
const PASSTHROUGH_BACKLOG: usize = 1024;

/// The loaded models that translate one source language.
enum Route {
    /// The text is already in the target language.
    Passthrough,
    Direct(Translator, SearchClient),
    Pivot(Pivot),
}

/// Routes the texts of one call.
pub(super) struct Dispatcher {
    catalog: Catalog,
    /// The key is the detected language and the format.
    routes: HashMap<(Option<String>, Format), Route>,
    /// One client for each model, so that a call with texts in many languages gets one share and one window of it.
    clients: Vec<(Translator, SearchClient)>,
}

/// Submits texts in the format of the catalog's options.
struct TextSubmitter<F> {
    dispatcher: Dispatcher,
    /// Returns the context and the detected language of the next text.
    describe_text: F,
}

/// Creates the submitter of a stream. With `takes_lines`, its texts are the lines of one file.
pub(super) fn create_submitter(catalog: &Catalog, takes_lines: bool) -> BoxedSubmitter<Translation> {
    let (detecting_catalog, mut text_count) = (catalog.clone(), 0);
    let mut preceding_lines = takes_lines.then(PrecedingLines::default);
    let describe_text = move |text: &str| {
        text_count += 1;
        let context = TextContext::new(text_count, takes_lines);
        let detected =
            detecting_catalog.detect_source(text, detecting_catalog.options.format, &context, preceding_lines.as_mut());
        (context, detected)
    };
    Box::new(TextSubmitter { dispatcher: Dispatcher::new(catalog), describe_text })
}

/// Translates one language at a time, so that a call never needs more loaded models than one route has.
pub(super) fn submit_texts(catalog: &Catalog, texts: impl Iterator<Item = Box<str>>) -> Handle<Vec<Translation>> {
    let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (text, text_number) in texts.zip(1..) {
        let context = TextContext::new(text_number, false);
        let detected = catalog.detect_source(&text, catalog.options.format, &context, None);
        let language = detected.as_ref().map(|detection| detection.language.clone());
        groups.entry(language).or_default().extend([(text, (context, detected))]);
    }
    let catalog = catalog.clone();
    Handle::new(async move {
        let mut results = BTreeMap::new();
        for (texts, descriptions) in groups.into_values() {
            let text_numbers: Vec<_> = descriptions.iter().map(|(context, _)| context.text_number).collect();
            let mut descriptions = descriptions.into_iter();
            let describe_text = move |_: &str| descriptions.next().expect("each text has a description");
            let submitter = TextSubmitter { dispatcher: Dispatcher::new(&catalog), describe_text };
            let translations = submit_inputs(Box::new(submitter), texts);
            results.extend(text_numbers.into_iter().zip(translations.await?));
        }
        Ok(results.into_values().collect())
    })
}

impl Dispatcher {
    pub fn new(catalog: &Catalog) -> Self {
        Self { catalog: catalog.clone(), routes: HashMap::new(), clients: Vec::new() }
    }

    fn start_text(
        &mut self,
        text: &str,
        format: Format,
        (context, detected): (TextContext, Option<Detection>),
    ) -> Result<Handle<Translation>> {
        let key = (detected.as_ref().map(|detected| detected.language.clone()), format);
        if !self.routes.contains_key(&key) {
            let route = self.load_route(key.0.as_deref(), format).map_err(|error| match (error, key.0.clone()) {
                (cause @ (Error::NoRoute { .. } | Error::Setting(_) | Error::Model(_)), Some(language)) => {
                    let reason = TextError::DetectedLanguage { language, cause: cause.into() };
                    Error::Line { line: context.text_number, reason }
                }
                (error, _) => error,
            })?;
            self.routes.insert(key.clone(), route);
        }
        let handle = match &self.routes[&key] {
            Route::Passthrough => {
                #[cfg(feature = "documents")]
                let text = tolka_documents::update_charset_declarations(format, text);
                Handle::from_output(Translation { text: text.into(), ..Translation::default() })
            }
            Route::Direct(translator, client) => translator.start_text(text, context, client)?,
            Route::Pivot(pivot) => pivot.start_text(text, context)?,
        };
        Ok(Handle::new(async move { Ok(Translation { detected, ..handle.await? }) }))
    }

    /// Loads the models of the route from the `detected` language, or else from the source language of the options.
    fn load_route(&mut self, detected: Option<&str>, format: Format) -> Result<Route> {
        let Catalog { state, options } = self.catalog.clone();
        let stages = state.routes.find_route(detected.or(options.from.as_deref()), options.to.as_deref())?;
        let get_stage_options = |index: usize| Options {
            from: stages[index].from.clone(),
            // A document gets the requested tag, such as `pt-BR`, and not the model's own code for it.
            to: options.to.clone().filter(|_| index + 1 == stages.len()).or_else(|| stages[index].to.clone()),
            format,
            ..Options::clone(&options)
        };
        Ok(match &state.load_translators(&stages)?[..] {
            [translator] => Route::Direct(translator.with(get_stage_options(0))?, self.get_client(translator)),
            [first, last] => {
                let [first_options, last_options] = Pivot::adapt_options(get_stage_options(0), get_stage_options(1))?;
                let translators = [first.with(first_options)?, last.with(last_options)?];
                Route::Pivot(Pivot::new(
                    translators.map(|translator| {
                        let client = self.get_client(&translator);
                        (translator, client)
                    }),
                    &options.translation_memory,
                )?)
            }
            _ => Route::Passthrough,
        })
    }

    /// Returns the client for the model of `translator`, and creates it on first use.
    fn get_client(&mut self, translator: &Translator) -> SearchClient {
        let index = self.clients.iter().position(|(known, _)| known.has_same_model(translator)).unwrap_or_else(|| {
            self.clients.push((translator.clone(), translator.engine().create_client().into()));
            self.clients.len() - 1
        });
        self.clients[index].1.clone()
    }
}

impl<F: FnMut(&str) -> (TextContext, Option<Detection>) + Send> Submitter<Translation> for TextSubmitter<F> {
    fn start_inputs(&mut self, texts: &[&str], stops_at_full_window: bool) -> Vec<Handle<Translation>> {
        let mut handles = Vec::new();
        for text in texts {
            let handle =
                self.dispatcher.start_text(text, self.dispatcher.catalog.options.format, (self.describe_text)(text));
            handles.push(handle.unwrap_or_else(Handle::from_error));
            if handles.last().is_some_and(Handle::has_failed)
                || stops_at_full_window && self.dispatcher.get_window_usage() >= 1.0
            {
                break;
            }
        }
        handles
    }

    fn get_queue(&self) -> &dyn RequestQueue {
        &self.dispatcher
    }
}

impl TextStarter for Dispatcher {
    fn start_in_format(&mut self, text: &str, format: Format, context: TextContext) -> Result<Handle<Translation>> {
        let detected = self.catalog.detect_source(text, format, &context, None);
        self.start_text(text, format, (context, detected))
    }

    fn get_queue(&self) -> &dyn RequestQueue {
        self
    }
}

impl RequestQueue for Dispatcher {
    fn unsent_count(&self) -> usize {
        self.clients.iter().map(|(_, client)| client.unsent_count()).sum()
    }

    fn flush(&self) {
        self.clients.iter().for_each(|(_, client)| client.flush());
    }

    fn backlog(&self) -> usize {
        self.clients.iter().map(|(_, client)| client.backlog()).max().unwrap_or(PASSTHROUGH_BACKLOG)
    }

    fn get_window_usage(&self) -> f32 {
        self.clients.iter().map(|(_, client)| client.get_window_usage()).fold(0.0, f32::max)
    }
}
