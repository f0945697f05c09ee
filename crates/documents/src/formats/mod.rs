//! One module for each format, and the XML and zip readers that several of them share.

pub mod android;
pub mod charset;
pub mod compared_strings;
pub mod csv;
pub mod epub;
pub mod html;
pub mod json;
pub mod line_breaks;
pub mod markdown;
pub mod memory_units;
pub mod odf;
pub mod ooxml;
pub mod package;
pub mod plural_forms;
pub mod po;
pub mod printf;
pub mod script_class;
mod span_gaps;
pub mod strings;
pub mod subtitles;
pub mod wrapped;
pub mod xliff;
pub mod xml;
pub mod yaml;
