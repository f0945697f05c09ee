//! Starts the files of one stream on one model.

use super::{SearchClient, TextContext, Translator};
use crate::files::TextStarter;
use crate::submitter::RequestQueue;
use crate::{Format, Handle, Options, Result, Translation};

pub(super) struct FileStarter {
    /// One for each format so far. It is never empty.
    translators: Vec<Translator>,
    client: SearchClient,
}

impl FileStarter {
    pub fn new(translator: &Translator) -> Self {
        Self { translators: vec![translator.clone()], client: translator.engine().create_client().into() }
    }
}

impl TextStarter for FileStarter {
    fn start_in_format(&mut self, text: &str, format: Format, context: TextContext) -> Result<Handle<Translation>> {
        let known_index = self.translators.iter().position(|translator| translator.options().format == format);
        let index = known_index.unwrap_or(self.translators.len());
        if known_index.is_none() {
            let first = &self.translators[0];
            self.translators.push(first.with(Options { format, ..first.options().clone() })?);
        }
        self.translators[index].start_text(text, context, &self.client)
    }

    fn get_queue(&self) -> &dyn RequestQueue {
        &*self.client
    }
}
