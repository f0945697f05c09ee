//! The peak memory of parsing, segmenting, markup projection and rendering, on worst-case inputs.
#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "documents/ooxml/fixture.rs"]
mod ooxml_fixture;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tolka_documents::{Document, Format};
use tolka_text::{Glossary, Passage, Pipeline, PlaceholderStyle, Segmenter, TokenizerFiles, Vocabulary};

const INPUT_BYTES: usize = 66_000;
const MAX_BYTES_PER_INPUT_BYTE: usize = 16;

thread_local! {
    /// The current and the peak number of bytes that this thread has allocated.
    static USAGE: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn record_growth(bytes: isize) {
    USAGE.with(|usage| usage.update(|(current, peak)| (current + bytes, peak.max(current + bytes))));
}

struct PeakAllocator;

#[global_allocator]
static ALLOCATOR: PeakAllocator = PeakAllocator;

// SAFETY: each method forwards its arguments to `System`.
unsafe impl GlobalAlloc for PeakAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_growth(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        record_growth(new_size as isize - layout.size() as isize);
        unsafe { System.realloc(pointer, layout, new_size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record_growth(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Translates `text` with a model that upper-cases the first `sentence_limit` sentences, and gives the output's length.
///
/// Later sentences are dropped, because each is small and takes long in a debug build.
fn translate(segmenter: &Segmenter, format: Format, text: &str, mut sentence_limit: usize) -> usize {
    let document = Document::parse(format, text, &Default::default()).unwrap();
    let translate_passage = |source: Passage| {
        if sentence_limit == 0 {
            return source;
        }
        let translation = Pipeline::default().translate_passage(segmenter, source, |sentence| {
            sentence_limit = sentence_limit.checked_sub(1)?;
            let masked = sentence.mask_spans(PlaceholderStyle::Numbered, false);
            Some(masked.restore(&masked.model_input().to_uppercase(), None))
        });
        translation.unwrap_or_else(|| Passage::from_text("a"))
    };
    document.render(document.passages().map(translate_passage)).len()
}

/// Checks `prefix` followed by many copies of each of `units`, in which `#` stands for a counter, and then `suffix`.
fn assert_bounded_memory(format: Format, prefix: &str, units: &[&str], suffix: &str) {
    let segmenter = Segmenter {
        language: "en".into(),
        vocabulary: Vocabulary::parse("bytes.spm".as_ref(), include_bytes!("../../text/tests/fixtures/bytes.spm"))
            .unwrap(),
        max_tokens: 128,
        patterns: Vec::new(),
        glossary: [("q", "term")].into_iter().collect(),
    };
    for unit in units {
        let build_input = |count| {
            let body: String = (0..count).map(|index| unit.replace('#', &format!("{index:x}"))).collect();
            [prefix, &body, suffix].concat()
        };
        // The first run compiles the regular expressions.
        translate(&segmenter, format, &build_input(3), 1);
        let input = build_input(INPUT_BYTES / (unit.len() + 3 * unit.matches('#').count()));
        USAGE.set((0, 0));
        let output_length = translate(&segmenter, format, &input, 5);
        let bytes_per_input_byte = USAGE.get().1 as usize / input.len();
        assert!(output_length > 0);
        assert!(bytes_per_input_byte <= MAX_BYTES_PER_INPUT_BYTE, "{prefix:?} {unit:?}: {bytes_per_input_byte}");
    }
}

#[test]
fn plain_text_memory_is_bounded() {
    assert_bounded_memory(Format::Text, "See ", &["\n", "a\n", "a\r", "%s", "{}a", "q ", "😀 ", " "], " now.");
    assert_bounded_memory(Format::Text, "See https://example.org/", &["a"], " now.");
}

#[test]
fn html_memory_is_bounded() {
    let tags = ["<wbr>", "a<wbr>", "<b></b>", "<b>", "</b>", "<b#>", "<p>a", "<br>", "<img alt=a>", "<!>", "<rt></rt>"];
    assert_bounded_memory(Format::Html, "The red ", &tags, " door.");
    assert_bounded_memory(Format::Html, "The red ", &["\n", "a\n", "1\n", "a ", "\u{1}", "<", "&"], " door.");
    assert_bounded_memory(Format::Html, "The <b ", &["a# ", "a "], ">door.");
    let units = ["{{a}}", "${}", "{%%}a", "<a>A</a> ", "<option>a"];
    assert_bounded_memory(Format::Html, "The red ", &units, " door.");
    assert_bounded_memory(Format::Xhtml, "<p>The red ", &["<b>a</b> ", "a\n", "&nbsp;"], " door.</p>");
}

#[test]
fn xliff_memory_is_bounded() {
    let (prefix, suffix) =
        ("<xliff version='1.2'><file><trans-unit><source>The ", " door.</source></trans-unit></file></xliff>");
    let units = ["a\n ", "&amp;", "<x id='#'/>", "<bx id='#'/>", "a</source></trans-unit><trans-unit><source>"];
    assert_bounded_memory(Format::Xliff, prefix, &units, suffix);
}

#[test]
fn yaml_memory_is_bounded() {
    assert_bounded_memory(Format::Yaml, "en:\n", &["  k#: Open\n", "  k#: {one: Ab, other: Cd}\n"], "");
    assert_bounded_memory(Format::Yaml, "key: |\n", &["  the red door\n", "  a\n"], "");
}

/// The CommonMark parser builds a tree with 48 bytes for each node, so text that is mostly markup needs more.
#[test]
fn markdown_prose_memory_is_bounded() {
    let units =
        ["the red door opens slowly\n", "- The door by the old mill opens *slowly* in the cold morning.\n", "word "];
    assert_bounded_memory(Format::Markdown, "See ", &units, " now.");
}

#[test]
fn subtitle_memory_is_bounded() {
    let units = ["\n", "a\n", "a\n\n", "0:->0\na\n", "<b>", "a<b></b>", "{\\}", "&\u{1}"];
    assert_bounded_memory(Format::Srt, "1\n0:0:1,0 --> 0:0:2,0\nThe ", &units, " door.");
    assert_bounded_memory(Format::Vtt, "WEBVTT\n\n0:1.0 --> 0:2.0\nThe ", &units, " door.");
}

#[test]
fn substation_alpha_memory_is_bounded() {
    let header = "[Events]\nFormat: Text\nDialogue:The ";
    assert_bounded_memory(Format::Ass, header, &["a\\N", "{}", "{\\k1}a", "{\\N", "a\nDialogue:", "\\h"], " door.");
}

#[test]
fn wrapped_text_memory_is_bounded() {
    assert_bounded_memory(Format::Wrapped, "The ", &["\n", "a\n", "a\n\n", "a ", "a#-\n", "> a\n", "- a\n"], " door.");
}

#[test]
fn catalog_memory_is_bounded() {
    let header = "msgid \"\"\nmsgstr \"Plural-Forms: nplurals=8; plural=0;\\n";
    let entries = ["\n", "msgid\"a\"\nmsgstr\"\"\n", "msgid\"a\"\nmsgid_plural\"b\"\nmsgstr\"\"\n"];
    assert_bounded_memory(Format::Po, &format!("{header}\"\n"), &entries, "");
    assert_bounded_memory(Format::Po, header, &["\\n"], "\"\n");
    assert_bounded_memory(Format::Po, "#, c-format\nmsgid \"See ", &["%s", "%#$d"], "\"\nmsgstr \"\"\n");
}

#[test]
fn json_memory_is_bounded() {
    assert_bounded_memory(Format::Json, "[", &["0,", "[],", "\"a\",", "[\"a\"],", "{a:0},"], "]");
    assert_bounded_memory(Format::Json, "{", &["a:0,", "\"k#_one\":\"a\",\"k#_other\":\"b\","], "}");
    assert_bounded_memory(Format::Json, "[\"See ", &["a|", "@:a ", "\\n", "\\u00e9"], " now.\"]");
}

#[test]
fn android_memory_is_bounded() {
    let resources = ["<string name='#'>a</string>", "<plurals><item quantity='one'>a</item></plurals>"];
    assert_bounded_memory(Format::Android, "<resources>", &resources, "</resources>");
    let content = ["<b>red</b> door ", "<x:g>%s</x:g> door ", "\\n", "\"' \"", "<![CDATA[a]]>"];
    assert_bounded_memory(Format::Android, "<resources><string>See ", &content, " now.</string></resources>");
}

/// The peak number of bytes that `run` allocates.
fn measure_peak_bytes<T>(run: impl FnOnce() -> T) -> usize {
    USAGE.set((0, 0));
    std::hint::black_box(run());
    USAGE.get().1 as usize
}

#[test]
fn word_paragraph_memory_is_linear() {
    let units = [
        "<w:r><w:t>a</w:t><w:tab/></w:r>",
        "<w:r><w:t>a </w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t>b </w:t></w:r>",
        "<w:bookmarkStart/><w:r><w:t>a </w:t></w:r>",
        "<w:r><w:t>a</w:t></w:r></w:p><w:p>",
    ];
    for unit in units {
        let measure = |count| {
            let bytes = ooxml_fixture::Fixture::create_docx(&format!("<w:p>{}</w:p>", unit.repeat(count))).to_bytes();
            measure_peak_bytes(|| {
                let document = Document::read(Format::Docx, &bytes.into(), None, &Default::default()).unwrap();
                let translate = |source: Passage| Passage { text: source.text.to_uppercase(), ..source };
                document.render(document.passages().map(translate))
            })
        };
        let [small_peak, large_peak] = [250, 2000].map(measure);
        assert!(large_peak <= 10 * small_peak, "{unit}: {small_peak} and {large_peak}");
    }
}

#[test]
fn tokenizer_memory_is_bounded() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../text/tests/fixtures");
    let families = fixtures.join("../../../tolka/tests/fixtures/families");
    let settings = serde_json::from_str(r#"{"eos_token": "</s>", "sep_token": "[SEP]"}"#).unwrap();
    let native_vocabularies = ["t5.spm", "bpe.spm", "bytes.spm", "marian.yml"]
        .map(|name| Vocabulary::parse(name.as_ref(), &fs::read(fixtures.join(name)).unwrap()).unwrap());
    let hugging_face = ["bart", "bert-reranker", "xlm-roberta-sentences"].map(|name| {
        let bytes = fs::read(families.join(name).join("tokenizer.json")).unwrap();
        Vocabulary::from_tokenizer(TokenizerFiles::Json((name.as_ref(), &bytes)), &settings).unwrap()
    });
    let word = "a".repeat(500_000);
    for vocabulary in native_vocabularies.into_iter().chain(hugging_face) {
        // The first call allocates the tokenizer's caches.
        vocabulary.encode("a");
        let peak_bytes = measure_peak_bytes(|| vocabulary.template().wrap(vocabulary.encode(&word)));
        assert!(peak_bytes <= MAX_BYTES_PER_INPUT_BYTE * word.len(), "{vocabulary:?}: {peak_bytes}");
    }
}

#[test]
fn glossary_memory_is_bounded() {
    // Each nested term is a prefix and a suffix of the long one.
    let lengths = (1..300).chain([60_000]);
    let terms: BTreeMap<_, _> = lengths.map(|length| ("-".repeat(length), String::new())).collect();
    let input_bytes: usize = terms.keys().map(String::len).sum();
    let peak_bytes = measure_peak_bytes(|| Glossary::from(terms));
    assert!(peak_bytes <= MAX_BYTES_PER_INPUT_BYTE * input_bytes, "{peak_bytes}");
}
