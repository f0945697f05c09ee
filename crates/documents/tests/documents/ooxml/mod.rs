//! Word, PowerPoint and Excel files, and the zip reader under them.

mod archive;
mod docx;
mod docx_fields;
mod docx_properties;
mod fixture;
mod locale;
mod pptx;
mod xlsx;

use tolka_documents::{Document, DocumentOptions};
use tolka_text::DocumentError;

use self::fixture::{Fixture, read_entries};
use crate::mock::{create_options, create_segmenter, translate_document};

impl Fixture {
    fn read(&self, options: &DocumentOptions) -> Result<Document, DocumentError> {
        Document::read(self.format, &self.to_bytes().into(), None, options)
    }

    /// The text of each passage.
    fn list_texts(&self) -> Vec<String> {
        self.read(&create_options("de")).unwrap().passages().map(|passage| passage.text).collect()
    }

    fn translate_with(&self, options: &DocumentOptions, model: impl FnMut(&str) -> String) -> Self {
        let document = self.read(options).unwrap();
        let bytes = document.encode(translate_document(&create_segmenter(), &document, model)).unwrap();
        Self { format: self.format, entries: read_entries(&bytes) }
    }

    fn translate(&self, model: impl FnMut(&str) -> String) -> Self {
        self.translate_with(&create_options("de"), model)
    }
}

/// A mock model that has one translation for each sentence, and fails the test on any other sentence.
fn create_model<'a>(translations: &'a [(&str, &str)]) -> impl FnMut(&str) -> String + 'a {
    |source| {
        let pair = translations.iter().find(|(known, _)| *known == source);
        pair.unwrap_or_else(|| panic!("unexpected model input {source:?}")).1.into()
    }
}

/// A `w:r` element with the content `properties` in its `w:rPr`, as Word writes it.
fn format_run(properties: &str, text: &str) -> String {
    let properties = if properties.is_empty() { String::new() } else { format!("<w:rPr>{properties}</w:rPr>") };
    let space = if text.trim() == text { "" } else { " xml:space=\"preserve\"" };
    format!("<w:r>{properties}<w:t{space}>{text}</w:t></w:r>")
}

/// Replaces each `[text]` in `template` with a plain run, and each `[*text]` with a bold one.
fn expand_runs(template: &str) -> String {
    let pattern = regex::Regex::new(r"\[(\*?)([^\]]*)\]").unwrap();
    let expand =
        |captures: &regex::Captures| format_run(if captures[1].is_empty() { "" } else { "<w:b/>" }, &captures[2]);
    pattern.replace_all(template, expand).into()
}

/// Checks that the Word paragraph with the content `source` becomes `expected`. Both are templates of [`expand_runs`].
#[track_caller]
fn assert_paragraph(source: &str, translations: &[(&str, &str)], expected: &str) {
    let [source, expected] = [source, expected].map(|content| format!("<w:p>{}</w:p>", expand_runs(content)));
    assert_eq!(Fixture::create_docx(&source).translate(create_model(translations)).get_body(), expected);
}
