//! Tests of the document formats and of the text pipeline between their parsers and renderers.

mod android;
mod ass;
mod csv;
mod encodings;
mod epub;
mod file_types;
mod formats;
mod gettext;
mod glossary;
mod html;
mod html_templates;
mod icu_messages;
mod json;
mod markdown;
mod markdown_properties;
mod memory_lookup;
mod mock;
mod odf;
mod ooxml;
mod prose;
mod subtitles;
mod translation_memory;
mod wrapped;
mod xliff;
mod yaml;
