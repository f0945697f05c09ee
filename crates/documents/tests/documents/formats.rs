//! HTML, subtitles and gettext catalogs, with mock models.

use fastrand::Rng;
use html5gum::{Token, Tokenizer};
use tolka_documents::{Document, Format};
use tolka_text::{Passage, Segmenter};

use crate::mock::{create_segmenter, scramble_words, translate};

fn translate_to_uppercase(format: Format, text: &str) -> String {
    translate(&create_segmenter(), format, text, str::to_uppercase)
}

#[test]
fn html_translation_changes_only_text() {
    let cases = [
        ("<p CLASS=a>The mill\n\tby the <b>river</b>.</p >", "<p CLASS=a>THE MILL\n\tBY THE <b>RIVER</b>.</p >"),
        ("<i>open tag &amp; 1 &lt; 2", "<i>OPEN TAG &amp; 1 &lt; 2"),
        ("<script>a<b('x')</script><style>p{}</style>go", "<script>a<b('x')</script><style>p{}</style>GO"),
        ("run <code>a &gt; <b>c</b></code> now<!-- so -->", "RUN <code>a &gt; <b>c</b></code> NOW<!-- so -->"),
        ("<div translate=no>a<p translate=yes>b</p>c</div>d", "<div translate=no>a<p translate=yes>B</p>c</div>D"),
        (
            "<li translate=no>a<li>b <img id=a alt=cat title = 'it&#39;s'>",
            "<li translate=no>a<li>B <img id=a alt=\"CAT\" title = 'IT&#39;S'>",
        ),
        ("<td>&copy; 1999</td><title>a b</title>c <a", "<td>&copy; 1999</td><title>A B</title>C <a"),
        ("\u{FEFF}<p>one\r\ntwo</p>\r\n", "\u{FEFF}<p>ONE\r\nTWO</p>\r\n"),
    ];
    for (source, expected) in cases {
        assert_eq!(translate_to_uppercase(Format::Html, source), expected);
    }
    let reordered = translate(&create_segmenter(), Format::Html, "<b>Anna</b> saw <a>the <i>hotel</i></a>.", |_| {
        "Das Hotel sah Anna.".into()
    });
    assert!(reordered.contains("<i>Hotel</i>") && reordered.ends_with("<b>Anna</b>."), "{reordered}");
}

/// Returns the path from the root to each start tag, and each unmatched end tag.
fn list_element_paths(html: &str) -> Vec<Vec<String>> {
    let (mut open, mut paths) = (Vec::<(String, String)>::new(), Vec::new());
    for Ok(token) in Tokenizer::new(html) {
        match token {
            Token::StartTag(tag) => {
                let name = String::from_utf8_lossy(&tag.name).into_owned();
                open.push((name.clone(), format!("{:?}", tag.attributes.get(&b"id"[..]).map(|id| id.to_vec()))));
                paths.push(open.iter().map(|(name, id)| format!("{name}{id}")).collect());
                open.pop_if(|_| name == "img" || name == "br");
            }
            Token::EndTag(tag) if open.pop_if(|(name, _)| name.as_bytes() == &tag.name[..]).is_none() => {
                paths.push(vec![String::from_utf8_lossy(&tag.name).into_owned()]);
            }
            _ => {}
        }
    }
    paths.sort();
    paths
}

fn generate_fragment(rng: &mut Rng, depth: usize) -> String {
    let leaves = [
        "the ",
        "Red door. ",
        "x",
        " ",
        "\n",
        "{a} ",
        "&lt;",
        "Łó",
        "<img>",
        "<br>",
        "<!--c-->",
        "<code>k</code>",
        "😀",
        "1",
    ];
    let generate_part = |_| match ["b", "a", "span", "sup", "div"].get(rng.usize(..14)).filter(|_| depth > 0) {
        Some(name) => format!("<{name} id={}>{}</{name}>", rng.u32(..), generate_fragment(rng, depth - 1)),
        None if rng.u8(..) < 3 => ["<i>", "</u>"][rng.usize(..2)].into(),
        None => leaves[rng.usize(..leaves.len())].into(),
    };
    (0..6).map(generate_part).collect()
}

#[test]
fn html_preserves_elements_and_lines_for_random_output() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(2));
    for _ in 0..500 {
        let source = generate_fragment(&mut rng, 3);
        let output = translate(&segmenter, Format::Html, &source, |source| scramble_words(&mut rng, source));
        assert!(list_element_paths(&output) == list_element_paths(&source), "{source}\n\n{output}");
        assert_eq!(output.matches('\n').count(), source.matches('\n').count());
    }
    let deep = format!("a{}b{}c", "<b>x ".repeat(5000), "</b>".repeat(5000));
    assert_eq!(translate(&segmenter, Format::Html, &deep, str::to_uppercase).matches("b>").count(), 10_000);
}

#[test]
fn subtitles_preserve_cues() {
    let srt = "\u{FEFF}1\r\n00:00:01,000 --> 00:00:02,000\r\n{\\an8}<i>a big\r\nold house</i>\r\n\
               2\r\n00:00:03,000 --> 00:00:04,000\r\n- who\r\n- me";
    let mut model_inputs = Vec::new();
    let output = translate(&create_segmenter(), Format::Srt, srt, |source| {
        model_inputs.push(source.to_owned());
        source.to_uppercase()
    });
    assert_eq!(model_inputs, ["a big old house", "who", "me"]);
    assert_eq!(output, srt.to_uppercase().replace("AN8", "an8").replace("I>", "i>"));
    let short = translate(&create_segmenter(), Format::Srt, "1\n0:0:1,0 --> 0:0:2,0\na\nb\nc\n\n", |_| "x-->y".into());
    assert_eq!(short, "1\n0:0:1,0 --> 0:0:2,0\nx->y\n\n");

    let head = "WEBVTT film\n\nNOTE keep\n\nname\n00:01.000 --> 00:02.000 align:start\n<v Ann>";
    assert_eq!(
        translate_to_uppercase(Format::Vtt, &format!("{head}tea &amp; <00:01.500>cake\n")),
        format!("{head}TEA &amp; <00:01.500>CAKE\n")
    );
}

#[test]
fn po_fills_only_missing_translations() {
    let format_header = |charset, language, forms| {
        format!(
            "msgid \"\"\nmsgstr \"\"\n\"Content-Type: text/plain; charset={charset}\\n\"\n\
             \"Language: {language}\\n\"\n{forms}\n"
        )
    };
    let format_entries = |[first, forms, label]: [&str; 3]| {
        format!(
            "#, c-format\nmsgid \"\"\n\"say \\\"%s\\\"\\n\"\n\"\\tpct\\n\"\nmsgstr \"{first}\"\n\n\
             msgid \"a cat\"\nmsgid_plural \"%d cats\"\n{forms}\n\n\
             msgctxt \"menu\"\nmsgid \"E&xit\"\nmsgstr \"{label}\"\n\n\
             msgid \"old\"\nmsgstr \"stary\"\n\n#~ msgid \"gone\"\n#~ msgstr \"\"\n"
        )
    };
    let template = format_header("CHARSET", "", "") + &format_entries(["", "msgstr[0] \"\"\nmsgstr[1] \"\"", ""]);
    let output =
        translate(&create_segmenter(), Format::Po, &template, |source| source.replace("pct", "a % b").to_uppercase());
    let rule =
        "\"Plural-Forms: nplurals=3; plural=(n==1 ? 0 : n%10>=2 && n%10<=4 && (n%100<12 || n%100>14) ? 1 : 2);\\n\"\n";
    let forms = "msgstr[0] \"A CAT\"\nmsgstr[1] \"%d CATS\"\nmsgstr[2] \"%d CATS\"";
    assert_eq!(
        output,
        format_header("UTF-8", "pl", rule) + &format_entries(["SAY \\\"%s\\\"\\n\\tA %% B\\n", forms, "&EXIT"])
    );
}

#[test]
fn malformed_document_error_has_line_number() {
    let cases = [
        (Format::Po, "msgid \"a\"\nmsgstr \"b", 2),
        (Format::Po, "\nmsgid \"a\"", 2),
        (Format::Vtt, "hello", 1),
        (Format::Srt, "hello", 1),
    ];
    for (format, text, line) in cases {
        assert_eq!(Document::parse(format, text, &Default::default()).err().unwrap().line, line);
    }
}

#[test]
fn untranslated_html_element_closes_as_in_browsers() {
    let cases = [
        ("<p translate=no>a <b>b<p>c", "<p translate=no>a <b>b<p>C"),
        ("<tr><td translate=no><p><i>a<td>b", "<tr><td translate=no><p><i>a<td>B"),
        ("<li translate=no>a<ul><li>b</ul><li>c", "<li translate=no>a<ul><li>b</ul><li>C"),
        ("<svg><title/><style/><text>a</text></svg><p>b", "<svg><title/><style/><text>a</text></svg><p>B"),
        ("<p class='a\nnotranslate'>b", "<p class='a\nnotranslate'>b"),
        (
            "<iframe title='a'>b</iframe><style title='c'></style>",
            "<iframe title='A'>b</iframe><style title='c'></style>",
        ),
    ];
    for (source, expected) in cases {
        assert_eq!(translate_to_uppercase(Format::Html, source), expected);
    }
}

#[test]
fn custom_element_is_inline_mid_sentence() {
    let source = "<a>one</a> <x-a>two</x-a><p>the <x-b>big</x-b> old\n<label>red</label> house";
    let document = Document::parse(Format::Html, source, &Default::default()).unwrap();
    let texts: Vec<_> = document.passages().map(|passage| passage.text).collect();
    assert_eq!(texts, ["one ", "two", "the big old red house"]);
}

#[test]
fn cue_boundaries_match_players() {
    let srt = "1\n0:0:1,0 --> 0:0:2,0\n\nab\n\ncd\n\n2\n0:0:3,0 -> 0:0:4,0\nef\n";
    assert_eq!(translate_to_uppercase(Format::Srt, srt), srt.to_uppercase());
    let vtt = "WEBVTT\n\n00:01.000 --> 00:02.000\n \nab\n \nname\n00:03.000 --> 00:04.000\ncd\n\nNOTE keep\n";
    assert_eq!(translate_to_uppercase(Format::Vtt, vtt), vtt.replace("ab", "AB").replace("cd", "CD"));
    for (format, text) in [(Format::Srt, srt), (Format::Vtt, vtt), (Format::Po, "# a\nmsgid \"a\"\nmsgstr \"\"\n")] {
        assert_eq!(translate_to_uppercase(format, &text.replace('\n', "\r")), translate_to_uppercase(format, text));
    }
}

#[test]
fn generated_markup_is_stripped_from_cue() {
    let output =
        translate(&create_segmenter(), Format::Srt, "1\n0:0:1,0 --> 0:0:2,0\na\n", |_| "<<b>i>x{\\an8} ---> <3".into());
    assert_eq!(output, "1\n0:0:1,0 --> 0:0:2,0\nx -> <3\n");
}

#[test]
fn brackets_on_joined_lines_are_not_stripped_as_tag() {
    let source = "1\n0:0:1,0 --> 0:0:2,0\nif x<y and\nthus z>w\n";
    let output = translate(&create_segmenter(), Format::Srt, source, |source| {
        format!("{source} holds for each pair of numbers")
    });
    assert!(output.contains("if x< y and thus z>w"), "{output}");
}

#[test]
fn po_preserves_format_directives() {
    let header = "msgid \"\"\nmsgstr \"Plural-Forms: nplurals = 1; plural=0;\\n\"\n";
    let source = format!(
        "{header}#, ruby-format\nmsgid \"a\"\nmsgid_plural \"pct %{{n}} or %<m>d, 5%% %s\"\nmsgstr[0] \"\"\n\
         msgid \"<b>Go _on</b>\"\nmsgstr \"\"\n"
    );
    let output = translate(&create_segmenter(), Format::Po, &source, |source| source.replace("pct", "1%d %"));
    assert!(output.contains("msgstr[0] \"1%%d %% %{n} or %<m>d, 5%% %s\"\nmsgid"), "{output}");
    assert!(output.ends_with("msgstr \"<b>Go _on</b>\"\n"), "{output}");
}

#[test]
fn random_fragments_do_not_panic() {
    let fragments: Vec<_> = "<b>|</b>|<sup>|</sup>|<code>|</code>|<x-y>|</x-y>|<p translate=no>|<p>|\
        <svg><title/>|</svg>|<a title=é>|<br>|>|<|&|&#10;|&eacute|\
        \r|\n|\t| | | |. |é|ß|İ|出|。|😀|\u{AD}|\u{301}|\u{FFFC}|\u{FEFF}|\0|\
        X|X1|1|%s|%|{|}|a.com|@|.....|“|—|cat|the|Go|- "
        .split('|')
        .collect();
    let glossary = [("cat", "Katze"), ("ß a", "")].into_iter().collect();
    let (segmenter, mut rng) = (Segmenter { glossary, max_tokens: 16, ..create_segmenter() }, Rng::with_seed(3));
    for _ in 0..400 {
        let text: String = (0..rng.usize(..24)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
        let cue = format!("WEBVTT\n\n0:1.0 --> 0:2.0\n{text}");
        for (format, text) in [(Format::Html, &text), (Format::Srt, &cue), (Format::Vtt, &cue)] {
            let output = translate(&segmenter, format, text, |source| scramble_words(&mut rng, source));
            assert_eq!(output.matches("</b>").count(), text.matches("</b>").count(), "{text:?}\n{output:?}");
        }
        let output = translate(&segmenter, Format::Text, &text, |source| scramble_words(&mut rng, source));
        for preserved in ["\n", "😀"] {
            assert_eq!(output.matches(preserved).count(), text.matches(preserved).count(), "{text:?}\n{output:?}");
        }
    }
}

#[test]
fn passage_with_many_markers_is_split_between_sentences() {
    let html = "<i>The <b>red</b>\nhouse of Dr. Lind <img alt=map>is closed.\n".repeat(200);
    let html = format!("<font>{}</font>", html.replace("closed.", "closed</i>."));
    let document = Document::parse(Format::Html, &html, &Default::default()).unwrap();
    let texts: Vec<_> = document.passages().map(|passage| passage.text).filter(|text| text != "map").collect();
    assert!(texts.len() > 2 && texts.iter().all(|text| text.trim_end().ends_with("closed.")), "{texts:?}");
    let sentence = "<i>THE <b>RED</b>\nHOUSE OF DR. LIND <img alt=\"MAP\">IS CLOSED</i>.\n";
    assert_eq!(translate_to_uppercase(Format::Html, &html), format!("<font>{}</font>", sentence.repeat(200)));
}

#[test]
fn passage_size_is_bounded_for_any_number_of_tags() {
    for (format, prefix, tag) in [(Format::Html, "", "<wbr>"), (Format::Srt, "0:1 --> 0:2\n", "<b></b>")] {
        let source = format!("{prefix}red{} door", tag.repeat(5000));
        let document = Document::parse(format, &source, &Default::default()).unwrap();
        assert!(document.passages().all(|passage| passage.heap_bytes() < 33_000));
        assert_eq!(translate_to_uppercase(format, &source), source.replace("red", "RED").replace("door", "DOOR"));
    }
    let cue = format!("0:1 --> 0:2\n{}", "- go\n".repeat(1000));
    assert_eq!(translate_to_uppercase(Format::Srt, &cue), cue.to_uppercase());
}

#[test]
fn cloned_renderer_continues_independently() {
    let document = Document::parse(Format::Html, "<p title=a>b\n<p>c<p>d", &Default::default()).unwrap();
    assert_eq!(Vec::from_iter(document.passages().map(|passage| passage.line)), [1, 1, 2, 2]);
    let mut first = document.create_renderer();
    first.push(Passage::new(1, "w"));
    first.push(Passage::new(1, "x"));
    let mut second = first.clone();
    first.push(Passage::new(2, "y"));
    second.push(Passage::new(2, "z"));
    assert_eq!([first.finish(), second.finish()], ["<p title=\"w\">x<p>y<p>d", "<p title=\"w\">x<p>z<p>d"]);
}

#[test]
fn stray_carriage_return_separates_sentences_and_stays() {
    let mut sentences = Vec::new();
    let output = translate(&create_segmenter(), Format::Text, "red door\rsmall dog\r\nold mill", |source| {
        sentences.push(source.to_owned());
        source.to_uppercase()
    });
    assert_eq!(sentences, ["red door", "small dog", "old mill"]);
    assert_eq!(output, "RED DOOR\rSMALL DOG\r\nOLD MILL");
}
