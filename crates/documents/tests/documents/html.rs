//! Labels, attributes, languages and form controls in HTML, and XHTML.

use fastrand::Rng;
use quick_xml::events::Event;
use tolka_documents::{Document, DocumentOptions, Format};

use crate::mock::{create_options, create_segmenter, scramble_words, translate, translate_document};

const XHTML_ROOT: &str = "<html xmlns=\"http://www.w3.org/1999/xhtml\">";

/// The trimmed texts of the passages of `source` that have letters, with `_` for each object.
pub fn list_texts(source: &str) -> Vec<String> {
    let document = Document::parse(Format::Html, source, &create_options("de")).unwrap();
    let texts = document.passages().map(|passage| passage.text.trim().replace('\u{FFFC}', "_"));
    texts.filter(|text| tolka_text::has_letters(text)).collect()
}

/// Checks that a model that upper-cases changes exactly the parts of `page` between `«` and `»`.
pub fn assert_translated_parts(format: Format, page: &str) {
    let convert_part = |(index, part): (usize, &str)| if index % 2 == 1 { part.to_uppercase() } else { part.into() };
    let expected: String = page.split(['«', '»']).enumerate().map(convert_part).collect();
    assert_eq!(translate(&create_segmenter(), format, &page.replace(['«', '»'], ""), str::to_uppercase), expected);
}

fn translate_with_options(source: &str, options: &DocumentOptions) -> String {
    translate_document(&create_segmenter(), &Document::parse(Format::Html, source, options).unwrap(), str::to_uppercase)
}

#[test]
fn text_stays_inside_spans_if_its_source_is() {
    let format_page = |before, after| {
        format!("<p><span class=a>{before}</span><span class=b>Anna</span><span class=a>{after}</span></p>")
    };
    let source = format_page("Berlin has seen ", " on Monday.");
    let output = translate(&create_segmenter(), Format::Html, &source, |_| "In Berlin war Anna am Monday da.".into());
    assert_eq!(output, format_page("In Berlin war ", " am Monday da."));
}

#[test]
fn ordinal_suffix_does_not_make_a_word_superscript() {
    let source = "<p>The 1<sup>st</sup> room.</p>";
    assert_eq!(
        translate(&create_segmenter(), Format::Html, source, |_| "Der erste Raum.".into()),
        "<p>Der erste Raum.</p>"
    );
    assert_eq!(translate(&create_segmenter(), Format::Html, source, str::to_owned), source);
}

#[test]
fn drop_cap_encloses_one_letter() {
    let source = "<p><span class=cap>A</span>nna is here.</p>";
    let output = translate(&create_segmenter(), Format::Html, source, |_| "Annas Bruder ist hier.".into());
    assert_eq!(output, "<p><span class=cap>A</span>nnas Bruder ist hier.</p>");
}

#[test]
fn adjacent_labels_are_separate_passages() {
    for source in [
        "<span><a href=/a>Garden</a></span> <span><a href=/b>Kitchen</a></span>",
        "<b><span><a>Garden</a></span><span><img><a>Kitchen</a></span></b>",
        "<a>Garden</a>&nbsp;<!-- a --><a>Kitchen</a>",
        "<a>Garden</a> | <a>Kitchen</a>",
        "<a>Garden</a>, <a>Kitchen</a>",
        "<a>Garden</a> &raquo; Kitchen",
        "<span>Garden</span>\n<span>Kitchen</span>",
        "<span>Garden</span><span>Kitchen</span>",
        "<strong>Garden</strong> <small>Kitchen</small>",
        "Garden <span class='badge'>Kitchen</span>",
        "<button>Garden</button> <button>Kitchen</button>",
        "Garden <button>Kitchen</button>",
        "<input type=radio> Garden <input type=radio> Kitchen",
    ] {
        assert_eq!(list_texts(source), ["Garden", "Kitchen"], "{source}");
        let output = translate(&create_segmenter(), Format::Html, source, |_| "Raum".into());
        let expected = source.replace("Garden", "Raum").replace("Kitchen", "Raum").replace("&raquo;", "»");
        assert_eq!(output, expected);
    }
}

#[test]
fn formatting_runs_of_a_sentence_stay_in_one_passage() {
    for (source, expected) in [
        ("The <b>old</b> <i>mill</i> is closed.", "The old mill is closed."),
        ("<span>We visit </span><span>Berlin</span>", "We visit Berlin"),
        ("<span>We</span> <span>visit</span> <span>it</span>", "We visit it"),
        ("<span>Gar</span><span>den</span>", "Garden"),
        ("Ask <a>Anna</a>, <a>Ben</a> or me.", "Ask Anna, Ben or me."),
        ("Press the <span class=btn>Save</span> button.", "Press the Save button."),
        ("<router-link>Sign in</router-link> to reply.", "Sign in to reply."),
        ("Show <input> rows", "Show rows"),
    ] {
        assert_eq!(list_texts(source), [expected]);
    }
}

#[test]
fn human_readable_attributes_are_translated() {
    for page in [
        "<input placeholder='«name»' aria-label=\"«your name»\" aria-labelledby=a value=anna>",
        "<textarea placeholder='«message»'>text</textarea><svg aria-label='«map»'><g title=a /></svg>",
        "<input type=SUBMIT value='«send»'><input value='«clear»' type=reset><input type=button name=a value='«go»'>",
        "<input type=submit name=action value=save><input type=hidden value=a><button value=b>«next»</button>",
        "<meta name=Description content='«a mill»'><meta content='«the mill»' property=og:title>",
        "<meta name=twitter:description content='«old»'><meta name=viewport content=width><meta name=author content=a>",
        "<optgroup label='«colors»'><option value=r label='«red»'></optgroup><track label='«captions»'>",
        "<p translate=no title=a>b</p><link title=style><p title='«one»\n  «two»'>",
    ] {
        assert_translated_parts(Format::Html, page);
    }
}

#[test]
fn language_and_direction_become_those_of_the_target() {
    let cases = [
        ("de", "<html lang=en-US xml:lang='en' dir=ltr><p>a", "<html lang=de xml:lang='de' dir=ltr><p>A"),
        ("ar", "<html lang=\"en\"><body lang=en>a", "<html lang=\"ar\" dir=\"rtl\"><body lang=ar>A"),
        ("he", "<html dir=ltr><p>a <span dir=ltr>1</span>", "<html dir=rtl><p>A <span dir=ltr>1</span>"),
        ("ar", "<html dir=auto lang='{{ code }}'>a", "<html dir=auto lang='{{ code }}'>A"),
        ("pt-BR", "<meta property=og:locale content=en_US>", "<meta property=og:locale content=pt_BR>"),
        ("de", "<meta property=og:locale content=en_US>", "<meta property=og:locale content=de_DE>"),
        ("de", "<meta property=og:locale:alternate content=fr>", "<meta property=og:locale:alternate content=fr>"),
        ("de", "<p>a <q lang=fr title=b>oui</q> c", "<p>A <q lang=fr title=b>oui</q> C"),
        ("de", "<div lang=fr>oui<p lang=en>a</p>non</div>", "<div lang=fr>oui<p lang=de>A</p>non</div>"),
        ("de", "<a lang=en hreflang=en>English</a>", "<a lang=en hreflang=en>English</a>"),
        ("de", "<p lang=en translate=no>a", "<p lang=en translate=no>a"),
        ("de", "<html lang=fr><p>a", "<html lang=de><p>A"),
    ];
    for (language, source, expected) in cases {
        assert_eq!(translate_with_options(source, &create_options(language)), expected);
    }
    let options = DocumentOptions { source_language: None, ..create_options("de") };
    let output = translate_with_options("<html lang=ar dir=rtl><p dir=rtl>a<p lang=ar>b<p lang=en>c", &options);
    assert_eq!(output, "<html lang=de dir=ltr><p dir=ltr>A<p lang=de>B<p lang=en>c");
    assert_eq!(translate_with_options("<html lang=en>a", &DocumentOptions::default()), "<html lang=en>A");
}

#[test]
fn icon_fonts_and_teletype_text_are_not_translated() {
    for page in [
        "<button><i class=\"material-icons\">search</i> «find»</button>",
        "<span class='a material-symbols-outlined' title='«start»'>home</span><mat-icon>delete</mat-icon>",
        "«run» <tt>make all</tt> «now»",
        "<i class='fa fa-home'>«home»</i><p><span class=with-icon>«Save it»</span>",
    ] {
        assert_translated_parts(Format::Html, page);
    }
    assert_eq!(list_texts("<i class=material-icons>search</i> Find"), ["Find"]);
}

#[test]
fn ruby_annotation_stays_at_the_end_of_its_element() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(4));
    let annotation = "<rp>(</rp>\n<rt>mil</rt><rp>)</rp> </ruby>";
    let source = format!("The <ruby>old mill{annotation} is closed.");
    assert_eq!(list_texts(&source), ["The old mill is closed."]);
    for _ in 0..20 {
        let output = translate(&segmenter, Format::Html, &source, |text| scramble_words(&mut rng, text));
        assert!(output.contains(annotation), "{output}");
    }
}

#[test]
fn option_submits_its_source_text() {
    let cases = [
        ("<option>Red</option>", "<option value=\"Red\">RED</option>"),
        (
            "<option id=a>\n a &amp;\n\"b\"<option>1",
            "<option id=a value=\"a &amp; &quot;b&quot;\">\n A &amp;\n\"B\"<option>1",
        ),
        ("<option value>Any</option><option :value=a>b", "<option value>ANY</option><option :value=a>B"),
        ("<option>Size {{ n }}</option><p>a", "<option>Size {{ n }}</option><p>A"),
    ];
    for (source, expected) in cases {
        assert_eq!(translate_with_options(source, &create_options("de")), expected);
        assert_eq!(translate(&create_segmenter(), Format::Html, source, str::to_owned), source);
    }
}

#[test]
fn xhtml_is_parsed_as_xml_in_both_formats() {
    for body in [
        "<head><title/><script src=\"a.js\"/></head><body><p>«one» <a id=\"x\"/>«two»<br></br>«Three»</p></body>",
        "<body><code/>«text» <style>a &gt; b</style><script><![CDATA[ a </script> b ]]></script><p>«end»</p></body>",
        "<body><m:math xmlns:m='m'><m:mi>sin</m:mi></m:math><p title = '«a» &amp; «b»'>«see» &product; «now»</p></body>",
        // These are not well-formed.
        "<head><title/><script src=\"a.js\"/></head><body><p>«one»<br>«Two»<code/><p class=a>«three»</body>",
        "<head><script src=\"a.js\"/>var a</script></head><p>«text»",
    ] {
        for format in [Format::Html, Format::Xhtml] {
            assert_translated_parts(format, &format!("<?xml version=\"1.0\"?>\r\n{XHTML_ROOT}{body}</html>"));
            assert_translated_parts(format, &format!("\u{FEFF}{XHTML_ROOT}{body}</html>"));
        }
    }
}

#[test]
fn xhtml_output_needs_no_named_entity() {
    let source = "<p title='a th&eacute;'>caf&eacute; <![CDATA[a < b]]></p>";
    let output = translate(&create_segmenter(), Format::Xhtml, source, |text| format!("x\u{A0}{text} ]]>"));
    assert_eq!(output, "<p title='x&#160;a thé ]]&gt;'>x&#160;café a &lt; b ]]&gt;</p>");
}

#[test]
fn xhtml_rejects_external_entities_and_deep_nesting() {
    let external = "<!DOCTYPE html [<!ENTITY a SYSTEM 'a.txt'>]><html>&a;</html>".to_owned();
    for (source, expected) in [(external, "entity"), ("<div>".repeat(300), "nested deeper")] {
        let error = Document::parse(Format::Xhtml, &source, &Default::default()).err().unwrap();
        assert!(error.line == 1 && error.reason.contains(expected), "{error}");
    }
}

#[test]
fn pages_are_detected_by_extension_or_signature() {
    let xhtml = format!("<?xml version='1.0'?>\n{XHTML_ROOT}<head/></html>");
    for (name, text, expected) in [
        ("a.xht", "<p/>", Format::Xhtml),
        ("a.xml", &xhtml, Format::Xhtml),
        ("", &xhtml, Format::Xhtml),
        ("a.html", &xhtml, Format::Html),
        ("show.html.erb", "<p>a", Format::Html),
        ("", "{% load static %}\n<!DOCTYPE html>\n<p>", Format::Html),
        ("", "---\nlayout: none\n---\n<html>\n<p>", Format::Html),
    ] {
        assert_eq!(Format::detect(name, text.as_bytes(), None), Ok(expected), "{name} {text}");
    }
    assert!(Format::detect("a.xml", b"<?xml version='1.0'?><feed/>", None).is_err());
}

/// The sorted paths of the elements of `xml`, which must be well-formed.
pub fn list_xml_paths(xml: &str) -> Vec<String> {
    let (mut reader, mut open_names, mut paths) = (quick_xml::Reader::from_str(xml), Vec::new(), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => {
                let names: Vec<_> = tag.attributes().map(|attribute| attribute.unwrap().key.0.to_owned()).collect();
                open_names.push(format!("{}{names:?}", tag.name().0));
                paths.push(open_names.join("/"));
            }
            Event::End(_) => drop(open_names.pop()),
            Event::GeneralRef(name) => {
                assert!(name.is_char_ref() || quick_xml::escape::resolve_xml_entity(&name).is_some(), "{xml}");
            }
            Event::Eof => break,
            _ => {}
        }
    }
    assert!(open_names.is_empty(), "{xml}");
    paths.sort();
    paths
}

pub fn generate_xhtml_content(rng: &mut Rng, depth: usize) -> String {
    let leaves: Vec<_> = "the |Red door|. |Go| |\n|, | / |&amp;|é|1|<br/>|<a id='a'/>|<!--c-->|<img alt='a cat'/>|\
        <input placeholder='b'/>|<code title='c'>k</code>|<q lang='fr'>oui</q>|<script/>"
        .split('|')
        .collect();
    let generate_part = |_| match ["b", "a", "span", "sup", "p", "tt"].get(rng.usize(..14)).filter(|_| depth > 0) {
        Some(name) => {
            let attribute = ["", " title='tip'", " class='badge'", " translate='yes'"][rng.usize(..4)];
            format!("<{name}{attribute}>{}</{name}>", generate_xhtml_content(rng, depth - 1))
        }
        None => leaves[rng.usize(..leaves.len())].into(),
    };
    (0..5).map(generate_part).collect()
}

#[test]
fn generated_xhtml_keeps_its_structure() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(5));
    for _ in 0..200 {
        let source = format!("{XHTML_ROOT}{}</html>", generate_xhtml_content(&mut rng, 3));
        let document = Document::parse(Format::Xhtml, &source, &create_options("de")).unwrap();
        assert_eq!(document.render(document.passages()), source);
        let output = translate_document(&segmenter, &document, |text| scramble_words(&mut rng, text) + "\u{A0}'x");
        assert!(list_xml_paths(&output) == list_xml_paths(&source), "{source}\n\n{output}");
    }
}
