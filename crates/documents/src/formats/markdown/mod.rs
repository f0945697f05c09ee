//! CommonMark with GitHub's extensions and the syntax of documentation sites. A passage is the inline content of a
//! block, the description of an image, or the title of a link.

mod anchors;
mod emphasis;
mod escaping;
mod front_matter;
mod inline;
mod masking;
mod opaque;
mod raw_html;
mod syntax;

use pulldown_cmark::{Event, Tag, TagEnd};
use tolka_text::DocumentError;

use self::escaping::normalize_label;
use self::inline::InlineParser;
use self::masking::MaskedSource;
use self::syntax::BlockContext;
use crate::DocumentOptions;
use crate::storage::PassageStore;

pub(crate) fn parse_markdown(source: &str, options: &DocumentOptions) -> Result<PassageStore, DocumentError> {
    let mut storage = PassageStore::new(source);
    let body_offset = front_matter::add_front_matter(&mut storage, source);
    let masked = MaskedSource::new(source, body_offset);
    let mut anchors = anchors::find_anchors(source, &masked);
    let events = masked.create_parser().into_offset_iter();
    storage.labels = events.reference_definitions().iter().map(|(label, _)| normalize_label(label)).collect();

    let mut parser = InlineParser::new(source, &masked, storage, options);
    let (mut is_in_code_block, mut html_line_end) = (false, 0);
    for (event, range) in events {
        let mut context = BlockContext { starts_line: true, ..BlockContext::default() };
        match &event {
            Event::Text(_) if is_in_code_block => continue,
            Event::Html(_) if range.is_empty() => continue,
            Event::Html(_) => {
                let prefix_start = std::mem::replace(&mut html_line_end, range.end).min(range.start);
                parser.html.hide_prefix(prefix_start..range.start);
                continue;
            }
            _ if is_inline(&event) => {
                parser.handle_event(event, range);
                continue;
            }
            _ => parser.finish_block(),
        }
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_in_code_block = true,
            // The only text in an HTML block is its indentation.
            Event::Start(Tag::HtmlBlock) => (is_in_code_block, html_line_end) = (true, range.start),
            Event::End(TagEnd::CodeBlock) => is_in_code_block = false,
            Event::End(TagEnd::HtmlBlock) => {
                is_in_code_block = false;
                parser.html.add_block(&mut parser.storage, range);
            }
            Event::Start(Tag::FootnoteDefinition(label)) => {
                parser.storage.labels.insert(normalize_label(&format!("^{label}")));
            }
            Event::Start(Tag::Heading { .. }) => {
                let is_setext = masked.text[range.clone()].trim_ascii_end().contains('\n');
                context = BlockContext {
                    starts_line: is_setext,
                    is_heading: true,
                    // The underline would be the delimiter row of a table.
                    escapes_pipes: is_setext,
                    is_in_brackets: masked.is_directive(range.start),
                    ..context
                };
                parser.anchors = anchors.remove(&range.start).unwrap_or_default();
            }
            Event::Start(Tag::TableCell) => {
                (context.starts_line, context.escapes_pipes) = (!source[..range.start].ends_with('|'), true);
            }
            _ => {}
        }
        parser.context = context;
    }
    parser.finish_block();
    Ok(parser.storage)
}

fn is_inline(event: &Event<'_>) -> bool {
    let tag = match event {
        Event::Start(tag) => tag.to_end(),
        Event::End(tag) => *tag,
        _ => return !matches!(event, Event::Rule | Event::TaskListMarker(_)),
    };
    matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image)
}
