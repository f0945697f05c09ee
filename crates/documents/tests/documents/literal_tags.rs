//! Tags that are literal text in a passage.

use fastrand::Rng;
use tolka_documents::Format;
use tolka_text::{Passage, PassageStep, Pipeline, PlaceholderStyle, Regex, Segmenter, WarningKind};

use crate::mock::{create_segmenter, scramble_words, translate};

/// Returns the translation of `text` by a model that reverses the words, and the model's inputs.
fn reverse_words(text: &str) -> (String, Vec<String>) {
    let mut inputs = Vec::new();
    let output = translate(&create_segmenter(), Format::Text, text, |input| {
        inputs.push(input.to_owned());
        input.rsplit(' ').collect::<Vec<_>>().join(" ")
    });
    (output, inputs)
}

#[test]
fn pairs_move_with_their_words() {
    for (open, close) in [
        ("<a href=\"/r\">", "</a>"),
        ("<a href=https://example.org>", "</a>"),
        ("<a class=link href=https://example.org/>", "</a>"),
        ("<0>", "</0>"),
        ("<a href='{url}' title=\"a > b\">", "</A>"),
        ("<a %(attributes)s>", "</a>"),
        ("[url=https://example.org/a]", "[/url]"),
        ("{{#bold}}", "{{/bold}}"),
    ] {
        let (output, inputs) = reverse_words(&format!("click {open}here{close} for some help"));
        assert_eq!(inputs, ["click here for some help"]);
        assert_eq!(output, format!("help some for {open}here{close} click"));
    }
    assert_eq!(reverse_words("open <b>%s</b> for reading").0, "reading for <b>%s</b> open");
    assert_eq!(reverse_words("one <b>two <i>three</i></b> four").0, "four <b><i>three</i> two</b> one");
}

#[test]
fn code_empty_elements_and_footnotes_are_copied() {
    let (output, inputs) = reverse_words("type <code>make <b>all</b></code> then <1></1> quit<sup>2</sup> now");
    assert_eq!(inputs, ["type X1 then X2 quit now"]);
    assert_eq!(output, "now quit<sup>2</sup> <1></1> then <code>make <b>all</b></code> type");
}

#[test]
fn unmatched_tag_with_an_unquoted_attribute_is_protected() {
    assert_eq!(reverse_words("see <a class=link href=/help> now").1, ["see X1 now"]);
}

#[test]
fn model_reads_a_number_for_a_count() {
    for (source, expected_input, expected_output) in [
        ("delete <b>%d</b> photos", "delete 25 photos", "photos <b>%d</b> delete"),
        ("%1$s sent %2$d new file", "X1 sent 1 new file", "file new %2$d sent %1$s"),
        ("{{count}} days or 25", "37 days or 25", "25 or days {{count}}"),
        ("{name} files", "X1 files", "files {name}"),
        ("%d file contains", "X1 file contains", "contains file %d"),
    ] {
        assert_eq!(reverse_words(source), (expected_output.into(), vec![expected_input.into()]));
    }
}

#[test]
fn block_tags_separate_sentences() {
    let (output, inputs) = reverse_words("<p>Red door</p><ul><li>Old mill<br/>New roof</li></ul>");
    assert_eq!(inputs, ["Red door", "Old mill", "New roof"]);
    assert_eq!(output, "<p>door Red</p><ul><li>mill Old<br/>roof New</li></ul>");
    assert_eq!(reverse_words("red oak<br>old elm"), ("elm old<br>oak red".into(), vec!["red oak old elm".into()]));
    assert_eq!(reverse_words("the <p> element").1, ["the X1 element"]);
}

#[test]
fn tags_in_protected_spans_stay_there() {
    assert_eq!(reverse_words("write `<b>bold text</b>` here").0, "here `<b>bold text</b>` write");
    assert_eq!(reverse_words("see {{ link(\"<b>my page</b>\") }} now").0, "now {{ link(\"<b>my page</b>\") }} see");
    let segmenter = Segmenter { patterns: vec![Regex::new("<q>.*</q>").unwrap()], ..create_segmenter() };
    assert_eq!(translate(&segmenter, Format::Text, "say <q>my name</q>", str::to_uppercase), "SAY <q>my name</q>");
}

#[test]
fn positional_directives_keep_their_order() {
    for source in [
        "click <a href=\"%s\">here</a> to see %d items",
        "user %d has <a href=\"%s\">one reply</a> today",
        "use <a href=\"%s\">this link</a> or <a href=\"%d\">that page</a>",
        "copy <code>%s</code> into <code>%d</code> now",
    ] {
        let (output, _) = reverse_words(source);
        let list_directives = |text: &str| text.split('%').skip(1).map(|rest| rest[..1].to_owned()).collect::<Vec<_>>();
        assert_eq!(list_directives(&output), list_directives(source), "{output}");
        assert!(!output.contains("\"></a>"), "{output}");
    }
}

#[test]
fn defect_that_marks_an_entry_for_review_is_reported() {
    let (pipeline, segmenter) = (Pipeline::default(), create_segmenter());
    let list_defects = |source: &str, model_output: &str| {
        let (plan, mut part) = (pipeline.plan_passage(&segmenter, Passage::from_text(source)), Passage::default());
        for step in pipeline.iter_steps(&segmenter, &plan) {
            if let PassageStep::Sentence(sentence) = step {
                part.append(&sentence.mask_spans(PlaceholderStyle::Numbered, false).restore(model_output, None));
            }
        }
        let mut defects = Vec::new();
        let translation = plan.assemble(vec![part], |(kind, _), text| defects.push((kind, text.to_owned())));
        assert_eq!(translation.needs_review, !defects.is_empty());
        defects
    };
    let source = "<b>red</b> <i>old</i> <u>door</u>";
    assert_eq!(list_defects(source, "rote alte Tür"), []);
    assert_eq!(list_defects(source, "门"), [(WarningKind::Span, source.into())]);
    assert_eq!(list_defects("{n, plural, other {# doors}}", "Türen"), [(WarningKind::Number, "25 doors".into())]);
}

#[test]
fn literal_pairs_nest_with_document_pairs() {
    let source = "<p>one &lt;b&gt;two <i>three&lt;/b&gt; four</i> &lt;u&gt;five&lt;/u&gt;</p>";
    let output = translate(&create_segmenter(), Format::Html, source, str::to_uppercase);
    assert_eq!(output, "<p>ONE &lt;b&gt;TWO <i>THREE&lt;/b&gt; FOUR</i> &lt;u&gt;FIVE&lt;/u&gt;</p>");
}

fn generate_text(rng: &mut Rng, depth: usize) -> String {
    let words = ["red", "door", "mill.", "%s", "{name}", "<br>", "<1/>", "The", "it's", "<code>x</code>"];
    let parts = (0..rng.usize(1..4)).map(|_| match rng.choice(["b", "0", "a", "", ""]).unwrap() {
        name if !name.is_empty() && depth > 0 => format!("<{name}>word {}</{name}>", generate_text(rng, depth - 1)),
        _ => rng.choice(words).unwrap().into(),
    });
    parts.collect::<Vec<_>>().join(" ")
}

#[test]
fn any_model_keeps_tags_nested_and_filled() {
    let (segmenter, tags) = (create_segmenter(), Regex::new("<(/?)(b|0|a|code)>").unwrap());
    let (mut rng, empty_pair) = (Rng::with_seed(1), Regex::new(r"<[b0a]>\s*</").unwrap());
    for _ in 0..300 {
        let source = generate_text(&mut rng, 3);
        assert_eq!(translate(&segmenter, Format::Text, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Text, &source, |input| scramble_words(&mut rng, input));
        let mut open_names = Vec::new();
        for (_, [slash, name]) in tags.captures_iter(&output).map(|captures| captures.extract()) {
            match slash {
                "" => open_names.push(name),
                _ => assert_eq!(open_names.pop(), Some(name), "{source} -> {output}"),
            }
        }
        for part in ["<b>", "</b>", "<0>", "<a>", "%s", "{name}", "<br>", "<1/>", "<code>x</code>"] {
            assert_eq!(output.matches(part).count(), source.matches(part).count(), "{source} -> {output}");
        }
        assert!(!empty_pair.is_match(&output), "{source} -> {output}");
    }
}
