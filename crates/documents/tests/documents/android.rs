//! Android string resources. The expected escapes follow aapt2's `StringBuilder`.

use fastrand::Rng;
use tolka_documents::{Document, Format};
use tolka_text::Passage;

use crate::mock::{create_options, create_segmenter, scramble_words, translate, translate_document};

fn wrap_resources(resources: &str) -> String {
    format!(
        "<!DOCTYPE resources [<!ENTITY app \"Notes\">]>\n<resources xmlns:xliff=\"x\">\n{resources}\n</resources>\n"
    )
}

fn parse_resources(language: &str, resources: &str) -> Document {
    Document::parse(Format::Android, &wrap_resources(resources), &create_options(language)).unwrap()
}

fn assert_uppercase_translation(language: &str, resources: &str, expected: &str) {
    let output = translate_document(&create_segmenter(), &parse_resources(language, resources), str::to_uppercase);
    assert_eq!(output, wrap_resources(expected));
}

fn format_string(content: &str) -> String {
    format!("<string name=\"a\">{content}</string>")
}

#[test]
fn only_translatable_text_changes() {
    let source = r#"<!-- A comment. -->
        <string name="a">red door</string> <item name="b" type="string">old mill</item> <string name="c"/>
        <string name="d" translatable="false">keep it</string> <string name="e">@string/a</string>
        <string name="f">?attr/title</string> <string name="g">https://example.com</string> <color name="h">tan</color>
        <string-array name="i"><item>dark</item> <item>@android:string/ok</item></string-array>
        <string-array name="theme_values"><item>light</item></string-array> <style name="j"><item name="k">bold</item></style>"#;
    let expected = source.replace("red door", "RED DOOR").replace("old mill", "OLD MILL").replace("dark", "DARK");
    assert_uppercase_translation("de", source, &expected);
}

#[test]
fn text_is_decoded_as_by_aapt2() {
    let cases = [
        ("\n  red\n   door\n", "red door"),
        (r#""it's  red " door"#, "it's  red  door"),
        (r#"it\'s \"red\"\n\t\\ \u00e9 \@ \x &amp; &quot;a  b&quot;"#, "it's \"red\"\n\t\\ é @ x & a  b"),
        (r#"<![CDATA[ <a href="/a">it\'s</a> ]]>"#, "<a href=\"/a\">it's</a>"),
        ("hi <xliff:g id='n'>the name</xliff:g> and &app;", "hi \u{FFFC} and \u{FFFC}"),
    ];
    for (content, expected) in cases {
        assert_eq!(parse_resources("de", &format_string(content)).passages().next().unwrap().text, expected);
    }
}

#[test]
fn translation_is_escaped_for_aapt2() {
    let cases = [
        ("\n red\n", "@l'a \"b\" \\ <c> & @", "\n \\@l\\'a \\\"b\\\" \\\\ &lt;c&gt; &amp; @\n"),
        ("\"red \"", " a  b\n\u{A0} ", r"\u0020a \u0020b\n\u00A0\u0020"),
        ("red", "?a 5% x", r"\?a 5% x"),
        ("%1$d red", "%1$d% 5% x %s", "%1$d%% 5%% x %%s"),
        ("<![CDATA[<b>red</b>]]>", "<b>l'a</b> ]]>", r"<![CDATA[<b>l\'a</b> ]]]]><![CDATA[>]]>"),
        ("&lt;a href=\"/a\">red", "<a href=\"/a\">\"b\"", r#"&lt;a href="/a"&gt;\"b\""#),
    ];
    for (content, translation, expected) in cases {
        let output = parse_resources("de", &format_string(content)).render([Passage::from_text(translation)]);
        assert_eq!(output, wrap_resources(&format_string(expected)));
    }
    let output = parse_resources("de", &format_string("five percent")).render([Passage::from_text("5% a 6% b")]);
    assert_eq!(output, wrap_resources("<string name=\"a\" formatted=\"false\">5% a 6% b</string>"));
}

#[test]
fn markup_stays_with_its_words() {
    let cases = [
        ("the <b>red</b> door<br/>of &app;", "THE <b>RED</b> DOOR<br/>OF &app;"),
        ("<ul> <li>red</li> <li>tan</li> </ul>", "<ul> <li>RED</li> <li>TAN</li> </ul>"),
        ("\"it's <xliff:g>%s</xliff:g>\"", r"IT\'S <xliff:g>%s</xliff:g>"),
        ("\"see <xliff:g>Al's</xliff:g> now\"", "SEE \"<xliff:g>Al's</xliff:g>\" NOW"),
    ];
    for (content, expected) in cases {
        assert_uppercase_translation("de", &format_string(content), &format_string(expected));
    }
    let content = "<b>red</b> door ".repeat(2000);
    let expected = content.replace("red", "RED").replace("door", "DOOR");
    assert_uppercase_translation("de", &format_string(&content), &format_string(&expected));
}

#[test]
fn plurals_get_the_quantities_of_the_target() {
    let format_plurals = |items: &[(&str, &str)]| {
        let lines = items.iter().map(|(quantity, text)| format!("\r\n  <item quantity=\"{quantity}\">{text}</item>"));
        format!("<plurals name=\"a\"><!-- n -->{}\r\n</plurals>", String::from_iter(lines))
    };
    let (source, many) = (format_plurals(&[("one", "a day"), ("other", "%d <b>days</b>")]), "%d <b>DAYS</b>");
    let cases: [(_, &[_]); 4] = [
        ("de", &[("one", "A DAY"), ("other", many)]),
        ("ja", &[("other", many)]),
        ("ru", &[("one", "%d DAY"), ("few", many), ("many", many), ("other", many)]),
        ("ar", &[("zero", many), ("one", "A DAY"), ("two", many), ("few", many), ("many", many), ("other", many)]),
    ];
    for (language, items) in cases {
        assert_uppercase_translation(language, &source, &format_plurals(items));
    }
}

#[test]
fn invalid_resources_are_rejected_with_their_line() {
    let cases = [
        ("\n<manifest/>".to_owned(), 2, "<manifest>"),
        (wrap_resources(&format_string(r"a \uXYZ")), 3, "\\u escape"),
        (wrap_resources("<plurals>\n<item quantity='some'>a</item></plurals>"), 4, "quantity"),
    ];
    for (source, line, reason) in cases {
        let error = Document::parse(Format::Android, &source, &create_options("de")).err().unwrap();
        assert!(error.line == line && error.reason.contains(reason), "{error:?}");
    }
}

#[test]
fn any_translation_keeps_the_structure() {
    let fragments = [
        "red",
        " door",
        ". ",
        "\"it's  \"",
        r"\'",
        r"\n",
        r"\\",
        " &amp; ",
        " %1$s",
        " <b>old</b> ",
        "<br/>",
        " &app; ",
        " <xliff:g>%2$d</xliff:g> ",
        "<![CDATA[ a < b ]]>",
        "<!-- c -->",
        "\n  ",
        "<p>é</p>",
    ];
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(1));
    for _ in 0..200 {
        let content = String::from_iter((0..rng.usize(..10)).map(|_| rng.choice(fragments).unwrap()));
        let source = wrap_resources(&format_string(&content));
        assert_eq!(translate(&segmenter, Format::Android, &source, str::to_owned), source);
        let output = translate(&segmenter, Format::Android, &source, |text| scramble_words(&mut rng, text) + " ]]> \\");
        assert!(Document::parse(Format::Android, &output, &create_options("de")).is_ok(), "{output}");
        for markup in ["<b>", "</b>", "<br/>", "</p>", "&app;", "<xliff:g>%2$d</xliff:g>", "<!-- c -->", "%1$s"] {
            assert_eq!(output.matches(markup).count(), source.matches(markup).count(), "{source}\n{output}");
        }
    }
}
