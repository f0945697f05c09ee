//! The escaping of translations in HTML.

use serde::{Deserialize, Serialize};

use crate::formats::span_gaps::fill_span_gaps;
use crate::formats::xml::XmlSyntax;
use crate::splice::{Splice, Syntax};

/// Characters of template syntax, and the references with which a template writes them as text.
const DELIMITER_REFERENCES: [(&str, &str); 3] = [
    ("{", "&#123; &#x7b; &#x7B; &lbrace; &lcub;"),
    ("}", "&#125; &#x7d; &#x7D; &rbrace; &rcub;"),
    ("@", "&#64; &#x40; &commat;"),
];
/// These are escaped in a translation unless the source has them as text, as a placeholder or an ICU message does.
const TEMPLATE_OPENERS: [&str; 6] = ["{", "{{", "{%", "{#", "${", "[%"];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct HtmlSyntax {
    /// Whether the output must be ASCII, because the page declares a charset other than UTF-8.
    pub is_ascii: bool,
    /// Whether the output must be well-formed XML.
    pub is_xml: bool,
    pub context: HtmlContext,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum HtmlContext {
    #[default]
    Content,
    /// An attribute value, without its quotation marks if it has any.
    Attribute { quote: Option<char> },
    /// The closing bracket of the start tag of an `option`, and its text. The source text becomes its `value`.
    OptionWithoutValue,
}

impl HtmlSyntax {
    pub fn escape_text(self, text: &str, output: &mut String) {
        let quote = if let HtmlContext::Attribute { quote } = self.context { quote.or(Some('"')) } else { None };
        for c in text.chars() {
            match c {
                '&' => *output += "&amp;",
                '<' => *output += "&lt;",
                '>' => *output += "&gt;",
                '\u{A0}' => *output += if self.is_xml { "&#160;" } else { "&nbsp;" },
                '\0'..' ' | '\u{FFFE}' | '\u{FFFF}' if self.is_xml => {
                    let syntax = if quote.is_some() { XmlSyntax::Attribute } else { XmlSyntax::Content };
                    syntax.escape_text(c.encode_utf8(&mut [0; 4]), output);
                }
                '"' if quote == Some(c) => *output += "&quot;",
                _ if quote == Some(c) || self.is_ascii && !c.is_ascii() => *output += &format!("&#{};", u32::from(c)),
                _ => output.push(c),
            }
        }
    }

    /// Like [`escape_text`](Self::escape_text), and also writes each of `delimiters` as a character reference.
    fn escape_delimiters(self, text: &str, delimiters: &[&str], output: &mut String) {
        for (offset, c) in text.char_indices() {
            if delimiters.iter().any(|delimiter| text[offset..].starts_with(delimiter)) {
                *output += &format!("&#{};", u32::from(c));
            } else {
                self.escape_text(c.encode_utf8(&mut [0; 4]), output);
            }
        }
    }
}

impl Syntax for HtmlSyntax {
    fn write(&self, splice: &Splice<'_>) -> String {
        let source = &splice.source[splice.range.clone()];
        let is_escaped = |references: &str| references.split(' ').any(|reference| source.contains(reference));
        let escaped_characters = DELIMITER_REFERENCES.iter().filter(|(_, references)| is_escaped(references));
        let mut delimiters: Vec<_> = escaped_characters.map(|&(character, _)| character).collect();
        let is_literal = |opener: &str| splice.passages.iter().any(|passage| passage.text.contains(opener));
        delimiters.extend(TEMPLATE_OPENERS.into_iter().filter(|opener| !is_literal(opener)));
        let escape_text = |text: &str, output: &mut String| self.escape_delimiters(text, &delimiters, output);
        let mut text = String::new();
        for (passage, translation) in splice.passages.iter().zip(splice.translations) {
            let part = splice.format_passage(&fill_span_gaps(splice.source, passage, translation), escape_text);
            text = if text.is_empty() { part } else { text + &part };
        }
        match self.context {
            HtmlContext::Attribute { quote: None } => format!("\"{text}\""),
            HtmlContext::OptionWithoutValue => {
                let label = splice.source[splice.range.start + ">".len()..].split('<').next().unwrap_or_default();
                let value = label.split_ascii_whitespace().collect::<Vec<_>>().join(" ").replace('"', "&quot;");
                format!(" value=\"{value}\">{text}")
            }
            HtmlContext::Content | HtmlContext::Attribute { .. } => text,
        }
    }
}
