//! Generated Markdown keeps its structure under any model.

use fastrand::Rng;
use pulldown_cmark::{Event, Options, Parser, Tag};
use tolka_documents::{Document, Format};

use crate::mock::{create_segmenter, translate};

const WORDS: [&str; 8] = ["red", "door", "opens", "Slowly", "window,", "garden.", "(quiet)", "a\\*b"];
const HOSTILE_WORDS: &str = "* ** _ __ ~ ~~ ` ``` [ ] [id] [^n] ( ) ! < > <b> <!-- &amp; \\ | # - + = --- === 1. 2) : $ $$ \
    a* _a 门 「门」 [x] ](a) : \" '";

fn generate_inline(rng: &mut Rng, line_break: &str, delimiters: &[&str], allows_links: bool) -> String {
    let mut text = String::from(WORDS[rng.usize(..4)]);
    for index in 0..rng.usize(..5) {
        text += [" ", " ", line_break][rng.usize(..3)];
        text += &match rng.usize(..12) {
            0..3 if !delimiters.is_empty() => {
                let (delimiter, rest) = delimiters[rng.usize(..delimiters.len())..].split_first().unwrap();
                format!("{delimiter}{}{delimiter}", generate_inline(rng, line_break, rest, allows_links))
            }
            3 if allows_links => {
                format!("[{}](a{index} \"title\")", generate_inline(rng, line_break, delimiters, false))
            }
            4 if allows_links => ["[id]", "[id][]", "[text][id]", "note[^n]"][rng.usize(..4)].into(),
            5 => format!("`code{index}`"),
            6 => ["![door](a.png)", "<i>door</i>", "$x$", "door<br>"][rng.usize(..4)].into(),
            _ => WORDS[rng.usize(..WORDS.len())].into(),
        };
    }
    text + " end"
}

fn generate_document(rng: &mut Rng) -> String {
    let blocks = [
        ("", "\n", ""),
        ("", "  \n", ""),
        ("> ", "\n> ", ""),
        ("- [ ] ", "\n  ", ""),
        ("1. > ", "\n   > ", ""),
        ("## ", " ", ""),
        ("", "\n", "\n==="),
        ("| a | b |\n|-|-|\n| ", " ", " | c |"),
        ("a | b\n-|-\n", " ", " | c"),
    ];
    let (prefix, line_break, suffix) = blocks[rng.usize(..blocks.len())];
    let content = generate_inline(rng, line_break, &["**", "_", "~~", "*"], true);
    format!("{prefix}{content}{suffix}\n\n[id]: target\n\n[^n]: 1\n")
}

/// Each element of `markdown` with its ancestors, sorted, because inline elements may change their order.
fn list_elements(markdown: &str) -> Vec<String> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_MATH;
    let (mut ancestors, mut elements) = (Vec::new(), Vec::new());
    for event in Parser::new_ext(markdown, options) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                ancestors.push(dest_url.into_string())
            }
            Event::Start(tag) => ancestors.push(format!("{tag:?}")),
            Event::End(tag) => {
                elements.push(format!("{ancestors:?} {tag:?}"));
                ancestors.pop();
            }
            Event::Text(_) | Event::SoftBreak => {}
            // A line break at the edge of emphasis moves out of it.
            Event::HardBreak => elements.push("HardBreak".into()),
            _ => elements.push(format!("{ancestors:?} {event:?}")),
        }
    }
    elements.sort();
    elements
}

#[test]
fn copying_model_changes_nothing() {
    let (mut rng, segmenter) = (Rng::with_seed(1), create_segmenter());
    for _ in 0..200 {
        let source = generate_document(&mut rng);
        assert_eq!(translate(&segmenter, Format::Markdown, &source, str::to_owned), source);
    }
}

#[test]
fn model_that_emits_markdown_keeps_the_structure() {
    let (mut rng, segmenter) = (Rng::with_seed(2), create_segmenter());
    let hostile_words: Vec<_> = HOSTILE_WORDS.split(' ').collect();
    for _ in 0..400 {
        let source = generate_document(&mut rng);
        let output = translate(&segmenter, Format::Markdown, &source, |sentence| {
            let mut words: Vec<_> = sentence.split(' ').collect();
            words.extend((0..rng.usize(..6)).map(|_| hostile_words[rng.usize(..hostile_words.len())]));
            rng.shuffle(&mut words);
            words.into_iter().flat_map(|word| [word, if rng.usize(..4) == 0 { "" } else { " " }]).collect()
        });
        assert_eq!(list_elements(&output), list_elements(&source), "{source}\n{output}");
    }
}

#[test]
fn malformed_markup_loses_no_word() {
    let atoms: Vec<_> = "word é|Word|word| | |\n|\n\n|\r\n|    |\t|> |- |# |*|**|_|`|```|[|]|](a)|](a \"t\")|![|[id]|[id][]|[^n]|\
        \n[id]: a\n|\\|&amp;|<b>|</b>|<div>|</div>|<code>|</code>|<sup>|</sup>|<br>|<!--|-->|{{|}}|{% a %}|{% enda %}|{#a}|(#a)|[[|]]|\
        $|$$|\\(|\\)|==|:::a |!!! a \"|\"|: |---|http://a|\u{FFFC}"
        .split('|')
        .chain(["|", "\n-|-\n"])
        .collect();
    let mut rng = Rng::with_seed(3);
    for _ in 0..1500 {
        let source: String = (0..rng.usize(..16)).map(|_| atoms[rng.usize(..atoms.len())]).collect();
        let document = Document::parse(Format::Markdown, &source, &Default::default()).unwrap();
        assert_eq!(document.render(document.passages()), source);
        let output = document.render(document.passages().map(|mut passage| {
            passage.text.make_ascii_uppercase();
            passage
        }));
        let count_words = |text: &str| text.to_lowercase().matches("word").count();
        assert!(count_words(&output) >= count_words(&source), "{source:?} {output:?}");
    }
}
