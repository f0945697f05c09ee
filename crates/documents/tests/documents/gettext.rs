//! gettext catalogs: the header, plural forms, accelerators, format strings and fuzzy marks.

use fastrand::Rng;
use tolka_documents::{Document, DocumentOptions, Format};
use tolka_text::Passage;

use crate::mock::{create_options, create_segmenter, scramble_words, translate_document};

const CONTENT_TYPE: &str = "msgid \"\"\nmsgstr \"\"\n\"Content-Type: text/plain; charset=UTF-8\\n\"\n";
const ENGLISH_RULE: &str = "Plural-Forms: nplurals=2; plural=(n != 1);";

fn format_catalog(fields: &[&str], entries: &str) -> String {
    let lines: String = fields.iter().map(|field| format!("\"{field}\\n\"\n")).collect();
    format!("{CONTENT_TYPE}{lines}\n{entries}")
}

/// Replaces each passage with the result of `model`, which marks it for review if that ends in `?`.
fn render(source: &str, options: &DocumentOptions, model: impl Fn(&str) -> String) -> String {
    let document = Document::parse(Format::Po, source, options).unwrap();
    document.render(document.passages().map(|passage| {
        let text = model(&passage.text);
        Passage { needs_review: options.needs_review || text.ends_with('?'), text, ..passage }
    }))
}

/// Returns the text of each `msgstr` of `entries`, in a catalog with the header `fields`.
fn list_msgstrs(language: &str, fields: &[&str], entries: &str, model: impl Fn(&str) -> String) -> Vec<String> {
    let output = render(&format_catalog(fields, entries), &create_options(language), model);
    let lines = output.lines().filter(|line| line.starts_with("msgstr")).skip(1);
    lines.map(|line| line.split_once('"').unwrap().1.strip_suffix('"').unwrap().to_owned()).collect()
}

fn format_plural(flags: &str, singular: &str, plural: &str) -> String {
    format!("#, {flags}\nmsgid \"{singular}\"\nmsgid_plural \"{plural}\"\nmsgstr[0] \"\"\nmsgstr[1] \"\"\n")
}

#[test]
fn catalog_of_another_language_is_rejected() {
    for (declared, target) in [("fr", "de"), ("pt_PT", "pt-BR"), ("zh_TW", "zh-Hans"), ("French", "de")] {
        let source = format_catalog(&[&format!("Language: {declared}")], "");
        let error = Document::parse(Format::Po, &source, &create_options(target)).err().unwrap();
        assert_eq!(error.line, 4);
        assert!(error.reason.contains(declared) && error.reason.contains(target), "{}", error.reason);
    }
}

#[test]
fn header_gets_the_language_and_rule_of_the_target() {
    // These are the rules of the gettext manual and of CLDR's chart for Welsh.
    let welsh_rule = "nplurals=6; plural=(n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n==3 ? 3 : n==6 ? 4 : 5);";
    let cases: [(&[&str], _, _, _); 5] = [
        (&["Language: en", ENGLISH_RULE], "pt-BR", "pt_BR", "nplurals=2; plural=(n > 1);"),
        (&["Language: ", ENGLISH_RULE], "cy", "cy", welsh_rule),
        (&["Language: en_US"], "ja", "ja", "nplurals=1; plural=0;"),
        (&[], "es", "es", "nplurals=2; plural=(n != 1);"),
        (
            &["Language: fr", "Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;"],
            "fr",
            "fr",
            "nplurals=2; plural=(n > 1);",
        ),
    ];
    for (fields, target, code, rule) in cases {
        let expected = format_catalog(&[&format!("Language: {code}"), &format!("Plural-Forms: {rule}")], "");
        assert_eq!(render(&format_catalog(fields, ""), &create_options(target), str::to_owned), expected);
    }
}

#[test]
fn header_of_the_target_language_keeps_its_bytes() {
    for (declared, target) in [("de_AT", "de"), ("sr@latin", "sr-Latn"), ("zh_CN", "zh-Hans"), ("nb_NO", "no")] {
        let source =
            format_catalog(&[&format!("Language: {declared}"), "Plural-Forms: nplurals=1; \"\n\"plural=0;"], "");
        assert_eq!(render(&source, &create_options(target), str::to_owned), source);
    }
    let source = format_catalog(&["Team: a long \"\n\"name", "Language: en", ENGLISH_RULE], "").replace('\n', "\r\n");
    assert_eq!(render(&source, &create_options("de"), str::to_owned), source.replace(": en", ": de"));
}

#[test]
fn each_plural_form_comes_from_the_source_that_fits_its_numbers() {
    let list_forms =
        |language, fields: &[&str], entry: &str| list_msgstrs(language, fields, entry, str::to_owned).join("|");
    let entry = format_plural("c-format", "One file", "%d files");
    assert_eq!(list_forms("de", &[], &entry), "One file|%d files");
    assert_eq!(list_forms("ru", &[], &entry), "%d file|%d files|%d files");
    assert_eq!(list_forms("fr", &[], &entry), "%d file|%d files");
    assert_eq!(
        list_forms("fr", &[], &format_plural("c-format", "Yesterday", "%d days ago")),
        "%d days ago|%d days ago"
    );
    assert_eq!(list_forms("ar", &[], &entry), "%d files|One file|%d files|%d files|%d files|%d files");
    assert_eq!(list_forms("ja", &[], &entry), "%d files");
    let reversed_rule = ["Language: de", "Plural-Forms: nplurals=2; plural=n==1;"];
    assert_eq!(list_forms("de", &reversed_rule, &entry), "%d files|One file");
    assert_eq!(list_forms("ru", &[], &format_plural("c-format", "%d file", "%d files")), "%d file|%d files|%d files");

    // `msgfmt -c` accepts a singular without the named count, but not one that shifts or omits items of a tuple.
    let cases = [
        ("python-format", "One file", "%(n)d files", "One file"),
        ("python-brace-format", "One file in {dir}", "{n} files in {dir}", "One file in {dir}"),
        ("python-format", "One file", "%d files", "%d file"),
        ("c-format", "One file in %s", "%d files in %s", "%d file in %s"),
    ];
    for (flag, singular, plural, expected) in cases {
        assert_eq!(list_forms("de", &[], &format_plural(flag, singular, plural)), format!("{expected}|{plural}"));
    }
    let partial = "msgid \"%d day\"\nmsgid_plural \"%d days\"\nmsgstr[0] \"\"\nmsgstr[1] \"%d dni\"\n";
    assert_eq!(list_forms("pl", &["Language: pl"], partial), "%d day|%d dni|%d days");
}

#[test]
fn only_labels_have_accelerators() {
    let cases = [
        ("_Open", "_OPEN"),
        ("E&xit", "&EXIT"),
        ("Cu_t", "_CUT"),
        ("Save _As…", "_SAVE AS…"),
        ("Select _all", "_SELECT ALL"),
        ("Find && &Replace", "&FIND && REPLACE"),
        ("%1 &Help", "%1 &HELP"),
        ("Max_size is too large", "MAX_SIZE IS TOO LARGE"),
        ("Rock&roll music", "ROCK&ROLL MUSIC"),
        ("Missing _id field", "MISSING _ID FIELD"),
        ("R&D budget", "R&D BUDGET"),
        ("Tom &amp; Ann", "TOM &AMP; ANN"),
        ("Open _config.yml", "OPEN _CONFIG.YML"),
    ];
    let entries: String = cases.iter().map(|(id, _)| format!("msgid \"{id}\"\nmsgstr \"\"\n")).collect();
    assert_eq!(list_msgstrs("de", &[], &entries, str::to_uppercase), cases.map(|(_, expected)| expected));
    assert_eq!(list_msgstrs("ja", &[], "msgid \"_open Recent\"\nmsgstr \"\"\n", str::to_owned), ["_open Recent"]);
    assert_eq!(list_msgstrs("ja", &[], "msgid \"E&xit...\"\nmsgstr \"\"\n", |_| "終了...".into()), ["終了(&X)..."]);
}

#[test]
fn translation_adds_no_directive() {
    let cases = [
        ("c-format", "%d left", "%d %d 5% x", "%d %%d 5%% x"),
        ("python-brace-format", "{n} left", "{n} {x} } {{", "{n} {{x}} }} {{"),
        ("c-format", "%s has %d", "%2$d %1$s %1$s %3$s", "%2$d %1$s %1$s %%3$s"),
        ("python-brace-format", "{} of {}", "{1} {0} {2}", "{1} {0} {{2}}"),
        ("python-format", "Hi %(name)s", "%(name)s, %(name)s", "%(name)s, %(name)s"),
        ("c-format", "{n, plural, other {%s}}", "{n, plural, one {%s} other {%s}}", "{n, plural, one {%s} other {%s}}"),
        ("java-format", "It''s {0}", "C'est {0}", "C''est {0}"),
        ("no-c-format", "5% off", "5% x", "5% x"),
    ];
    for (flag, source, translation, expected) in cases {
        let entry = format!("#, {flag}\nmsgid \"{source}\"\nmsgstr \"\"\n");
        assert_eq!(list_msgstrs("de", &[], &entry, |_| translation.into()), [expected]);
    }
}

#[test]
fn entry_with_a_warning_or_a_lost_directive_is_fuzzy() {
    let format_entries = |[first, second, third]: [&str; 3], [why, lost, good]: [&str; 3]| {
        let entries = format!(
            "#: a.c:1\n{first}#| msgid \"how?\"\nmsgid \"why?\"\nmsgstr \"{why}\"\n\n\
             #,{second} c-format\nmsgid \"a %s\"\nmsgstr \"{lost}\"\n\n\
             #, fuzzy\n#~ msgid \"gone\"\n#~ msgstr \"weg\"\n\n{third}msgid \"good\"\nmsgstr \"{good}\"\n"
        );
        format_catalog(&["Language: de"], &entries)
    };
    let (source, model) = (format_entries([""; 3], [""; 3]), |text: &str| text.replace(" %s", "").to_uppercase());
    let translations = ["WHY?", "A", "GOOD"];
    assert_eq!(
        render(&source, &create_options("de"), model),
        format_entries(["#, fuzzy\n", " fuzzy,", ""], translations)
    );
    let options = DocumentOptions { needs_review: true, ..create_options("de") };
    let expected = format_entries(["#, fuzzy\n", " fuzzy,", "#, fuzzy\n"], translations);
    assert_eq!(render(&source, &options, model), expected);
    assert_eq!(render(&expected, &options, model), expected);
}

#[test]
fn stale_fuzzy_entry_is_translated_again_only_for_review() {
    let format_entry = |comment: &str, text: &str| {
        format_catalog(&["Language: de"], &format!("{comment}#: a.c:1\n#, fuzzy\nmsgid \"new\"\nmsgstr {text}\n"))
    };
    let source = format_entry("", "\"\"\n\"alt\\n\"\n\"er\"");
    assert_eq!(render(&source, &create_options("de"), str::to_uppercase), source);
    let options = DocumentOptions { needs_review: true, ..create_options("de") };
    assert_eq!(
        render(&source, &options, str::to_uppercase),
        format_entry("# Previous msgstr: \"alt\\ner\"\n", "\"NEW\"")
    );
}

#[test]
fn copied_source_text_counts_as_untranslated_in_a_source_catalog() {
    let entries = "msgid \"red\"\nmsgstr \"red\"\n\nmsgid \"blue\"\nmsgstr \"blau\"\n";
    assert_eq!(list_msgstrs("de", &["Language: en"], entries, str::to_uppercase), ["RED", "blau"]);
    assert_eq!(list_msgstrs("de", &["Language: de"], entries, str::to_uppercase), ["red", "blau"]);
}

#[test]
fn passages_have_the_line_of_their_msgid() {
    let source = format!("# A note.\n{}\n#: a.c:1\nmsgid \"c\"\nmsgstr \"\"\n", format_plural("c-format", "a", "b"));
    let document = Document::parse(Format::Po, &source, &create_options("ar")).unwrap();
    assert_eq!(Vec::from_iter(document.passages().map(|passage| passage.line)), [3, 3, 9]);
}

#[test]
fn keywords_out_of_order_are_rejected() {
    let entries = ["msgctxt \"a\"\nmsgstr \"\"", "msgid \"a\"\nmsgid \"b\"", "msgid \"a\"\nmsgstr[1] \"\"", "\n\"a\""];
    for source in entries {
        assert_eq!(Document::parse(Format::Po, source, &create_options("de")).err().unwrap().line, 2, "{source}");
    }
}

#[test]
fn any_translation_keeps_the_entries() {
    let fragments = ["red", " door", " %s", "\\n", "\\\"", "\\\\", " &Go", " {n}", " é", "\"\n\"", " 5%% "];
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(1));
    let list_fixed_lines = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.starts_with("msgstr") && !line.starts_with("#,"));
        lines.map(String::from).collect()
    };
    for _ in 0..100 {
        let mut create_text = || String::from_iter((0..rng.usize(1..6)).map(|_| rng.choice(fragments).unwrap()));
        let entries = format!(
            "#. Note\nmsgctxt \"c\"\nmsgid \"{}\"\nmsgstr \"\"\n\n{}",
            create_text(),
            format_plural("c-format", &create_text(), &format!("%d {}", create_text()))
        );
        let source = format_catalog(&["Language: de", ENGLISH_RULE], &entries);
        let document = Document::parse(Format::Po, &source, &create_options("de")).unwrap();
        let output = translate_document(&segmenter, &document, |text| format!("x {}", scramble_words(&mut rng, text)));
        assert_eq!(list_fixed_lines(&output), list_fixed_lines(&source), "{output}");
        let reparsed = Document::parse(Format::Po, &output, &create_options("de")).unwrap();
        assert!(reparsed.passages().all(|passage| passage.text.is_empty()), "{output}");
    }
}
