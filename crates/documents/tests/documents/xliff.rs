//! XLIFF 1.2 and 2.x.

use fastrand::Rng;
use regex::Regex;
use tolka_documents::{Document, DocumentOptions, Format};
use tolka_text::Passage;

use crate::mock::{create_options, create_segmenter, scramble_words, translate, translate_passage};

fn create_version_1(units: &str) -> String {
    format!(
        r#"<xliff version="1.2"><file source-language="en" target-language="pl"><body>{units}</body></file></xliff>"#
    )
}

fn create_version_2(units: &str) -> String {
    format!(r#"<xliff version="2.0" srcLang="en" trgLang="pl"><file id="f">{units}</file></xliff>"#)
}

fn create_unit(source: &str, target: &str) -> String {
    format!(r#"<trans-unit id="1"><source>{source}</source>{target}</trans-unit>"#)
}

fn translate_to_uppercase(text: &str) -> String {
    translate(&create_segmenter(), Format::Xliff, text, str::to_uppercase)
}

/// Translates to upper case, and marks every translation for review.
fn translate_for_review(text: &str, options: &DocumentOptions) -> String {
    let (document, segmenter) = (Document::parse(Format::Xliff, text, options).unwrap(), create_segmenter());
    let translations = document.passages().map(|passage| translate_passage(&segmenter, &passage, str::to_uppercase));
    document.render(translations.map(|translation| Passage { needs_review: true, ..translation }))
}

/// Returns the content of the target that `model` produces for `source`.
fn translate_source(source: &str, model: impl FnMut(&str) -> String) -> String {
    let output = translate(&create_segmenter(), Format::Xliff, &create_version_1(&create_unit(source, "")), model);
    output.split_once("<target ").unwrap().1.split_once('>').unwrap().1.rsplit_once("</target>").unwrap().0.into()
}

#[test]
fn missing_target_follows_its_source_with_the_same_indentation() {
    let create_file = |language, target| {
        format!(
            "\u{FEFF}<?xml version='1.0'?>\r\n<x:xliff xmlns:x='u' version='1.2'><x:file source-language='en'{language}>\
             <x:body><x:trans-unit id='a'>\r\n\t <x:source xml:lang='en'>Open</x:source>{target}\r\n\t <x:note>Verb</x:note>\
             <x:alt-trans><x:target>Old</x:target></x:alt-trans></x:trans-unit></x:body></x:file></x:xliff>"
        )
    };
    let target = "\r\n\t <x:target xml:lang=\"pl\" state=\"translated\">OPEN</x:target>";
    assert_eq!(translate_to_uppercase(&create_file("", "")), create_file(" target-language=\"pl\"", target));
}

#[test]
fn state_decides_whether_a_target_is_filled() {
    let filled = r#"<target state="translated">OPEN</target>"#;
    let cases = [
        ("<target/>", Some(filled)),
        ("<target state='translated'> </target>", Some(filled)),
        ("<target state='new'>Open</target>", Some(filled)),
        ("<target state='new' state-qualifier='id-match'>%%Open%%</target>", Some(filled)),
        ("<target state='needs-translation'>Open</target>", Some(filled)),
        (
            "<target state='needs-translation'>a---b</target>",
            Some(&*format!("{filled}<!-- Previous target: a- - -b -->")),
        ),
        ("<target state='new'>Otwórz</target>", None),
        ("<target state='needs-review-translation'>Otwórz</target>", None),
        ("<target state='translated'>Open</target>", None),
        ("<target state='final'/>", None),
        ("<target>Open</target>", None),
    ];
    let other = create_unit("Close", "<target>Zamknij</target>");
    let create_file = |target| create_version_1(&(create_unit("Open", target) + &other));
    for (target, expected) in cases {
        assert_eq!(translate_to_uppercase(&create_file(target)), create_file(expected.unwrap_or(target)));
    }
}

#[test]
fn file_that_has_only_copies_is_translated() {
    let create_file = |first, second| create_version_1(&(create_unit("Open", first) + &create_unit("42", second)));
    let expected =
        create_file(r#"<target state="translated">OPEN</target>"#, r#"<target state="translated">42</target>"#);
    assert_eq!(translate_to_uppercase(&create_file("<target>Open</target>", "<target>42</target>")), expected);
}

#[test]
fn translate_attribute_is_inherited() {
    let segment = "<segment><source>Open</source></segment>";
    let create_file = |last: &str| {
        create_version_2(&format!(
            r#"<group translate="no"><unit>{segment}</unit><unit translate="yes">{last}</unit></group>"#
        ))
    };
    let expected = r#"<segment state="translated"><source>Open</source><target>OPEN</target></segment>"#;
    assert_eq!(translate_to_uppercase(&create_file(segment)), create_file(expected));
    let skipped = create_version_1(r#"<trans-unit translate="no"><source>Open</source></trans-unit>"#);
    assert_eq!(translate_to_uppercase(&skipped), skipped);
}

#[test]
fn review_is_marked_with_the_state() {
    let options = create_options("pl");
    let expected = create_unit("Open", r#"<target state="needs-review-translation">OPEN</target>"#);
    assert_eq!(
        translate_for_review(&create_version_1(&create_unit("Open", "")), &options),
        create_version_1(&expected)
    );

    let create_file = |state, target| {
        create_version_2(&format!("<unit><segment {state} id='s'><source>OK</source>{target}</segment></unit>"))
    };
    let marked = create_file(r#"state="initial" subState="tolka:needs-review""#, "<target order='1'>OK</target>");
    assert_eq!(translate_for_review(&create_file("state='initial'", "<target order='1'/>"), &options), marked);
    assert_eq!(translate_to_uppercase(&marked), marked);
}

#[test]
fn needs_review_option_translates_marked_entries_again() {
    let options = DocumentOptions { needs_review: true, ..create_options("pl") };
    let create_file = |text, comment| {
        create_version_1(&create_unit(
            "Open",
            &format!(r#"<target state="needs-review-translation">{text}</target>{comment}"#),
        ))
    };
    let expected = create_file("OPEN", "<!-- Previous target: Stary -->");
    assert_eq!(translate_for_review(&create_file("Stary", ""), &options), expected);
    assert_eq!(translate_for_review(&expected, &options), expected);
}

#[test]
fn declared_target_language_must_match() {
    let create_file = |language| format!("\n<xliff version='2.1' srcLang='en' trgLang='{language}'/>");
    let parse =
        |declared, requested| Document::parse(Format::Xliff, &create_file(declared), &create_options(requested));
    for (declared, requested, expected) in [
        ("de-DE", "de", "de-DE"),
        ("pt", "pt-BR", "pt-BR"),
        ("zh_CN", "zh-Hans", "zh_CN"),
        ("en", "de", "de"),
        ("", "de", "de"),
    ] {
        assert_eq!(parse(declared, requested).unwrap().render([]), create_file(expected));
    }
    for (declared, requested) in [("fr", "de"), ("pt-PT", "pt-BR"), ("zh-TW", "zh-Hans")] {
        let expected =
            format!("line 2: the file has trgLang=\"{declared}\", but the requested target language is {requested}");
        assert_eq!(parse(declared, requested).err().unwrap().to_string(), expected);
    }
}

#[test]
fn template_is_translated_from_its_target() {
    let template = create_version_1(&create_unit("menu.open", "<target>Open</target>")).replace("\"pl\"", "\"en\"");
    let expected = create_version_1(&create_unit("menu.open", r#"<target state="translated">OPEN</target>"#));
    assert_eq!(translate_to_uppercase(&template), expected);
}

#[test]
fn paired_codes_move_with_their_words() {
    let pairs = [
        ("<g id='1'>", "</g>"),
        ("<bx id='1' rid='r'/>", "<ex id='2' rid='r'/>"),
        ("<bpt id='1'>&lt;b></bpt>", "<ept id='1'>&lt;/b></ept>"),
        ("<mrk mtype='term'>", "</mrk>"),
        ("<x id='START_LINK_1'/>", "<x id='CLOSE_LINK'/>"),
        ("<pc id='1'>", "</pc>"),
        ("<sc id='1'/>", "<ec startRef='1'/>"),
        ("<sm id='m'/>", "<em startRef='m'/>"),
    ];
    for (start, end) in pairs {
        let output = translate_source(&format!("Today {start}Anna{end} visits Berlin."), |source| {
            assert_eq!(source, "Today Anna visits Berlin.");
            "Berlin sieht heute Anna.".into()
        });
        assert_eq!(output, format!("Berlin sieht heute {start}Anna{end}."));
    }
}

#[test]
fn placeholders_and_protected_text_stand_for_a_word() {
    let codes = [
        "<x id='INTERPOLATION' equiv-text='{{ name }}'/>",
        "<ph id='1'>%s</ph>",
        "<cp hex='0001'/>",
        "<mrk mtype='protected'>red door</mrk>",
        "<mrk id='1' translate='no'>red door</mrk>",
        "<sm id='1' translate='no'/>red door<em startRef='1'/>",
        "<x id='START_TAG_MAT_ICON'/>search<x id='CLOSE_TAG_MAT_ICON'/>",
        "&product;",
    ];
    for code in codes {
        let output = translate_source(&format!("Open {code} now."), |source| {
            assert_eq!(source, "Open X1 now.");
            "X1 jetzt starten.".into()
        });
        assert_eq!(output, format!("{code} jetzt starten."));
    }
}

#[test]
fn wrapped_lines_are_joined_unless_space_is_preserved() {
    let source = "\n  The road is not\n  open.\nCall us\n";
    assert_eq!(translate_source(source, str::to_uppercase), "\n  THE ROAD IS NOT OPEN.\nCALL US\n");
    assert_eq!(translate_source(source, str::to_owned), source);
    let preserved = create_version_1(&format!("<group xml:space='preserve'>{}</group>", create_unit(source, "")));
    assert!(translate_to_uppercase(&preserved).contains(&source.to_uppercase()));
}

#[test]
fn angular_icu_message_is_translated_branch_by_branch() {
    let create_message = |[none, you_have, new, messages]: [&str; 4]| {
        format!(
            "{{VAR_SELECT, select, none {{{none}}}\n  other {{{you_have} <x id='START_BOLD_TEXT'/><x id='INTERPOLATION'/> \
             {new}<x id='CLOSE_BOLD_TEXT'/> {messages}<x id='LINE_BREAK'/>OK}}}}"
        )
    };
    let output = translate_source(&create_message(["No mail", "You have", "new", "messages."]), str::to_uppercase);
    assert_eq!(output, create_message(["NO MAIL", "YOU HAVE", "NEW", "MESSAGES."]).replace("\n  ", " "));
}

#[test]
fn cdata_stays_cdata() {
    assert_eq!(
        translate_source("<![CDATA[You & me]]>", |_| "a & b ]]> c".into()),
        "<![CDATA[a & b ]]]]><![CDATA[> c]]>"
    );
}

#[test]
fn segments_are_translated_separately_and_existing_ones_stay() {
    let create_segments = |first, second| {
        format!("<g id='1'><mrk mtype='seg' mid='1'>{first}</mrk> <mrk mtype='seg' mid='2'>{second}</mrk></g>")
    };
    let create_file = |target: &str| {
        let segmented = create_segments("Go left", "then stop");
        create_version_1(&create_unit("Go left then stop", &format!("<seg-source>{segmented}</seg-source>{target}")))
    };
    let create_target =
        |first, second| format!(r#"<target state="translated">{}</target>"#, create_segments(first, second));
    let reverse_words = |source: &str| source.rsplit(' ').collect::<Vec<_>>().join(" ");
    for (target, first) in
        [(String::new(), "left Go"), (create_target("", ""), "left Go"), (create_target("W lewo", ""), "W lewo")]
    {
        let output = translate(&create_segmenter(), Format::Xliff, &create_file(&target), reverse_words);
        assert_eq!(output, create_file(&create_target(first, "stop then")));
    }
}

#[test]
fn xliff_is_detected_by_extension_or_signature() {
    let text = "<?xml version='1.0'?>\n<!-- a -->\n<!DOCTYPE xliff PUBLIC 'a' 'b'>\n<xliff\n version='1.2'>";
    for (name, head) in [("a.xlf", ""), ("a.XLIFF", ""), ("a.xml", text), ("", text)] {
        assert_eq!(Format::detect(name, head.as_bytes(), None), Ok(Format::Xliff), "{name}");
    }
    assert!(Format::detect("a.xml", b"<project name='a'/>", None).is_err());
    assert_eq!(Format::detect("", b"<xliff> is the root element.\n", None), Ok(Format::Text));
}

#[test]
fn bad_input_is_rejected_with_its_line() {
    let cases = [
        ("\n<tmx/>", "line 2: it is not XLIFF: the root element is tmx"),
        ("<xliff version='3.0'/>", "line 1: the XLIFF version is 3.0"),
        ("<xliff>\n<file>\n</xliff>", "line 3: invalid XML"),
    ];
    for (text, expected) in cases {
        let error = Document::parse(Format::Xliff, text, &create_options("pl")).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

fn generate_inline(rng: &mut Rng, depth: usize, max_count: usize) -> String {
    let count = rng.usize(max_count / 4..=max_count);
    let generate_node = |_| match rng.usize(..if depth == 0 { 4 } else { 6 }) {
        0..3 => ["The mill ", "is closed. ", " red ", "\n ", "R&amp;D ", "12 "][rng.usize(..6)].to_owned(),
        3 => ["<x/>", "<bx id='1'/>", "<ex id='1'/>", "<x ctype='lb'/>", "<it/>", "<!-- a -->"][rng.usize(..6)].into(),
        4 => format!("<g>{}</g>", generate_inline(rng, depth - 1, 4)),
        _ => format!("<mrk mtype='seg'>{}</mrk>", generate_inline(rng, depth - 1, 4)),
    };
    (0..count).map(generate_node).collect()
}

#[test]
fn no_model_changes_the_structure() {
    let (mut rng, tag) = (Rng::with_seed(1), Regex::new("<[^>]*>").unwrap());
    let list_tags = |text: &str| {
        let mut tags: Vec<_> = tag.find_iter(text).map(|tag| tag.as_str().to_owned()).collect();
        tags.sort();
        tags
    };
    let list_letters = |text: &str| tag.replace_all(text, "").replace(char::is_whitespace, "");
    for index in 0..60 {
        let source = generate_inline(&mut rng, 3, 8) + &"<g>a</g> ".repeat(if index == 0 { 600 } else { 0 });
        let copied = translate_source(&source, str::to_owned);
        assert_eq!((list_letters(&copied), list_tags(&copied)), (list_letters(&source), list_tags(&source)));
        let scrambled = translate_source(&source, |text| scramble_words(&mut rng, text));
        assert_eq!(list_tags(&scrambled), list_tags(&source));
        let file = create_version_1(&create_unit(&scrambled, ""));
        let document = Document::parse(Format::Xliff, &file, &create_options("pl")).unwrap();
        assert!(document.passages().all(|passage| passage.markers.len() <= 1024));
    }
}
