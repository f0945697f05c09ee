//! Markdown: what is translated, and how a translation is written.

use tolka_documents::{Document, Format};
use tolka_text::{Marker, MarkerKind, Passage};

use crate::mock::{create_options, create_segmenter, translate};

fn uppercase(source: &str) -> String {
    translate(&create_segmenter(), Format::Markdown, source, str::to_uppercase)
}

fn parse(source: &str) -> Document {
    Document::parse(Format::Markdown, source, &create_options("de")).unwrap()
}

fn list_texts(source: &str) -> Vec<String> {
    parse(source).passages().map(|passage| passage.text).collect()
}

/// Renders `source` with `template` as the translation of each passage. In it, `‹N›` stands for the marker at index N.
fn render(source: &str, template: &str) -> String {
    let document = parse(source);
    document.render(document.passages().map(|passage| {
        let mut parts = template.split('‹');
        let mut translation = Passage::from_text(parts.next().unwrap());
        for (index, text) in parts.map(|part| part.split_once('›').unwrap()) {
            let marker = &passage.markers[index.parse::<usize>().unwrap()];
            translation.markers.push(Marker { offset: translation.text.len(), ..marker.clone() });
            translation.text.extend((marker.kind == MarkerKind::LineBreak).then_some(' '));
            translation.text += text;
        }
        translation
    }))
}

#[track_caller]
fn assert_uppercases(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(uppercase(source), *expected);
        let to_windows = |text: &str| format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        assert_eq!(uppercase(&to_windows(source)), to_windows(expected));
    }
}

#[track_caller]
fn assert_renders(cases: &[(&str, &str, &str)]) {
    for (source, template, expected) in cases {
        assert_eq!(render(source, template), *expected, "{template}");
    }
}

#[test]
fn prose_is_translated_and_code_stays() {
    assert_uppercases(&[
        ("# Title #\n\nOther\n-----\n", "# TITLE #\n\nOTHER\n-----\n"),
        (
            "Run `make all` now.\n\n```sh\nmake\n```\n\n    make\n",
            "RUN `make all` NOW.\n\n```sh\nmake\n```\n\n    make\n",
        ),
        ("- [x] done\n- [ ] open\n  1. nested\n", "- [x] DONE\n- [ ] OPEN\n  1. NESTED\n"),
        ("| name | use |\n|:--|--:|\n| a \\| b | ~~old~~ |\n", "| NAME | USE |\n|:--|--:|\n| A \\| B | ~~OLD~~ |\n"),
        ("> [!note]\n> Be careful.\n", "> [!note]\n> BE CAREFUL.\n"),
        ("A claim.[^note]\n\n[^note]: The source.\n", "A CLAIM.[^note]\n\n[^note]: THE SOURCE.\n"),
        ("Let $a_b$ be small.\n\n$$\na\n\n- b\n$$\n", "LET $a_b$ BE SMALL.\n\n$$\na\n\n- b\n$$\n"),
        (
            "See <https://a.example> or https://a.example/_b_/c now.\n",
            "SEE <https://a.example> OR https://a.example/_b_/c NOW.\n",
        ),
    ]);
}

#[test]
fn link_targets_stay_and_references_keep_resolving() {
    assert_uppercases(&[
        ("[guide](a.md \"the guide\")\n", "[GUIDE](a.md \"THE GUIDE\")\n"),
        ("![a *red* door](a.png 'front')\n", "![A *RED* DOOR](a.png 'FRONT')\n"),
        ("[![build](a.svg)](b)\n", "[![BUILD](a.svg)](b)\n"),
        ("[guide][id]\n\n[id]: a.md \"title\"\n", "[GUIDE][id]\n\n[id]: a.md \"title\"\n"),
        (
            "[guide]\n\n[guide][]\n\n![guide]\n\n[guide]: a\n",
            "[GUIDE][guide]\n\n[GUIDE][guide]\n\n![GUIDE][guide]\n\n[guide]: a\n",
        ),
        ("Use [`Vec`] here.\n\n[`Vec`]: a\n", "USE [`Vec`] HERE.\n\n[`Vec`]: a\n"),
        ("[guide][defined elsewhere]\n", "[GUIDE][defined elsewhere]\n"),
    ]);
    assert_eq!(list_texts("[Home](a) | [Shop](b)\n[Help](c)"), ["Home\nShop\nHelp"]);
}

#[test]
fn sentence_continues_across_soft_breaks() {
    assert_eq!(
        list_texts("> - The council has not\n>   paid.  \n>   It will."),
        ["The council has not paid.\nIt will."]
    );
    assert_uppercases(&[(
        "> - It has not\n>   paid.  \n>   It will.\\\n>   Yes.\n",
        "> - IT HAS NOT\n>   PAID.  \n>   IT WILL.\\\n>   YES.\n",
    )]);
    assert_renders(&[
        ("> on\n> May 1", "am‹0›1. Mai", "> am 1.\n> Mai"),
        ("in\nthe year", "im Jahr‹0›2020.", "im Jahr 2020."),
        ("a\nb\nc", "x‹0›‹1›y", "x\ny"),
        ("a\nb <!-- c --> d", "x‹0›‹1›y", "x <!-- c -->y"),
    ]);
}

#[test]
fn emphasis_parses_at_its_new_position() {
    assert_renders(&[
        ("the _red_ door", "die ‹0›Rot‹1›tür", "die *Rot*tür"),
        ("the *red* door", "die‹0› rote ‹1›Tür", "die *rote* Tür"),
        ("**Note:** wait", "‹0›注意：‹1›请等待", "**注意**：请等待"),
        ("the **red** door", "a‹0›(b)‹1›c", "&#97;**(b)**&#99;"),
        ("*red* *door*", "‹0›Rot‹1›‹2›tür‹3›", "*Rot*_tür_"),
        ("**a *b* c**", "‹0›‹1›x‹2›‹3›", "**_x_**"),
        ("the *red* door", "die ‹0›‹1›Tür", "die *&#8203;*&#84;ür"),
        ("See [this](a).", "Achtung!‹0›hier‹1›", "Achtung\\![hier](a)"),
        ("See `a` or `b`.", "x ‹0›‹1›", "x `a` `b`"),
        ("See https://a.example now.", "请看‹0›网站", "请看 https://a.example 网站"),
    ]);
}

#[test]
fn translation_never_becomes_markup() {
    assert_renders(&[
        ("text", "- a", "\\- a"),
        ("text", "1. Mai", "1\\. Mai"),
        ("text", "# a", "\\# a"),
        ("text", "> a", "\\> a"),
        ("a  \nb", "a‹0›===", "a  \n\\==="),
        ("# text", "a #", "# a \\#"),
        ("|text|\n|-|", "a | b", "|a \\| b|\n|-|"),
        ("text", "*a* _b_ `c` ~~d~~ $e$", "\\*a\\* \\_b\\_ \\`c\\` \\~\\~d\\~\\~ \\$e\\$"),
        ("text", "<b> &amp; {{ a }} \\. [a](b)", "&lt;b> &amp;amp; &#123;{ a }} \\\\. \\[a\\](b)"),
        ("text\n\n[Id]: a", "[id] [other]", "\\[id\\] [other]\n\n[Id]: a"),
        ("[text](a)", "‹0›a] b‹1›", "[a\\] b](a)"),
        ("- text", "[x] a", "- \\[x\\] a"),
        ("[1](a \"text\")", "a \"b\"", "[1](a \"a \\\"b\\\"\")"),
    ]);
}

#[test]
fn ordinary_text_is_not_escaped() {
    let texts = [
        "Nutzer*innen zahlen 2 * 3 $ (netto) & mehr!",
        "snake_case und _id, C:\\Temp, a < b > c, AT&T, ~5 [optional] #1 a|b",
        "-5 Grad, 1.000 Stück, $20 oder $30, It`s {name}",
    ];
    texts.into_iter().for_each(|text| assert_eq!(render("text", text), text));
}

#[test]
fn linked_headings_get_an_anchor() {
    let source = "# Set up\n# Other\n# Set up\n# `a` & ü\n[1](#set-up-1) [2](#a-%C3%BC)\n";
    let expected = "# x\n# x\n# <a id=\"set-up-1\"></a>x\n# <a id=\"a-ü\"></a>x\n[1](#set-up-1) [2](#a-%C3%BC)\n";
    assert_eq!(render(source, "x"), expected);
    assert_renders(&[
        ("+++\n+++\n# Set up\n[1](#set-up)", "x", "+++\n+++\n# x {#set-up}\n[1](#set-up)"),
        ("# Set up {#set-up}\n[1](#set-up)", "x ‹0›", "# x {#set-up}\n[1](#set-up)"),
        ("# Set up\n[1]: #set-up", "x", "# <a id=\"set-up\"></a>x\n[1]: #set-up"),
    ]);
}

#[test]
fn html_text_is_translated() {
    assert_uppercases(&[
        ("Press <kbd>ctrl</kbd> <b>now</b> <!-- note -->\n", "PRESS <kbd>ctrl</kbd> <b>NOW</b> <!-- note -->\n"),
        ("An icon <img src=\"a\" alt=\"door\">\n", "AN ICON <img src=\"a\" alt=\"DOOR\">\n"),
        ("> <p>Red door.\n> Blue door.</p>\n", "> <p>RED DOOR.\n> BLUE DOOR.</p>\n"),
        (
            "<details>\n<summary>More</summary>\n\nText\n\n</details>\n",
            "<details>\n<summary>MORE</summary>\n\nTEXT\n\n</details>\n",
        ),
        ("<div translate=\"no\">\n\nname\n\n</div>\n\ntext\n", "<div translate=\"no\">\n\nname\n\n</div>\n\nTEXT\n"),
        ("<div><script>\na\n\nb\n</script></div>\n", "<div><script>\na\n\nb\n</script></div>\n"),
    ]);
}

#[test]
fn site_generator_syntax_stays() {
    assert_uppercases(&[
        ("[home]({{ site.url | a: \"b\" }}/c) of {{ a_b }}\n", "[HOME]({{ site.url | a: \"b\" }}/c) OF {{ a_b }}\n"),
        (
            "{% if a > 1 %}\nMany\n{% else %}\nOne\n{% endif %}\n",
            "{% if a > 1 %}\nMANY\n{% else %}\nONE\n{% endif %}\n",
        ),
        (
            "{% highlight c %}\nint a;\n\nint b;\n{% endhighlight %}\nText\n",
            "{% highlight c %}\nint a;\n\nint b;\n{% endhighlight %}\nTEXT\n",
        ),
        ("{{< note kind=\"a\" >}}\nText\n{{< /note >}}\n", "{{< note kind=\"a\" >}}\nTEXT\n{{< /note >}}\n"),
        ("Use `{{` and `}}` here.\n", "USE `{{` AND `}}` HERE.\n"),
        (":::note Title\nText\n:::\n:::tip[Title]{.a}\n:::\n", ":::note TITLE\nTEXT\n:::\n:::tip[TITLE]{.a}\n:::\n"),
        (
            "!!! note \"Title\"\n\n    Text\n\n        code\n\n    ??? tip\n        Text\n",
            "!!! note \"TITLE\"\n\n    TEXT\n\n        code\n\n    ??? tip\n        TEXT\n",
        ),
        ("=== \"Tab\"\n\n    Text\n", "=== \"TAB\"\n\n    TEXT\n"),
        (
            "# Title {#id}\nText\n{: .note}\n\n[go](a){ .button }\n",
            "# TITLE {#id}\nTEXT\n{: .note}\n\n[GO](a){ .button }\n",
        ),
        ("See [[Main page|home]] first.\n\n[[toc]]\n", "SEE [[Main page|home]] FIRST.\n\n[[toc]]\n"),
        ("Term\n:   Meaning\n\n    More\n", "TERM\n:   MEANING\n\n    MORE\n"),
        (
            "import Tabs from '@theme/Tabs';\n\nText \\(a_b\\) here\n",
            "import Tabs from '@theme/Tabs';\n\nTEXT \\(a_b\\) HERE\n",
        ),
    ]);
}

#[test]
fn front_matter_has_only_titles_and_descriptions_translated() {
    assert_uppercases(&[
        (
            "---\ntitle: Home\nlayout: wide page\nseo:\n  description: 'A page'\n---\nText\n",
            "---\ntitle: HOME\nlayout: wide page\nseo:\n  description: 'A PAGE'\n---\nTEXT\n",
        ),
        (
            "+++\nlinkTitle = \"Home\" # title = 'a'\ntags = [\"red door\"]\n+++\n",
            "+++\nlinkTitle = \"HOME\" # title = 'a'\ntags = [\"red door\"]\n+++\n",
        ),
        (
            "{\n  \"title\": \"Home\",\n  \"tag\": \"red door\"\n}\nText\n",
            "{\n  \"title\": \"HOME\",\n  \"tag\": \"red door\"\n}\nTEXT\n",
        ),
        ("---\ntitle: a: b\n---\nText\n", "---\ntitle: a: b\n---\nTEXT\n"),
        ("---\nText\n\n---\n", "---\nTEXT\n\n---\n"),
    ]);
    assert_renders(&[
        ("---\ntitle: Home\n---\n", "a: b", "---\ntitle: \"a: b\"\n---\n"),
        ("+++\ntitle = 'Home'\n+++\n", "l'\"a\"", "+++\ntitle = \"l'\\\"a\\\"\"\n+++\n"),
    ]);
}

#[test]
fn huge_and_deeply_nested_blocks_are_split_into_bounded_passages() {
    let units = ["a *b* ", "a\n", "> ", "![a", "a `b` ", "{{ a ", "<b>a "];
    let nested = format!("{}a{}", "*a _".repeat(1500), "_ a*".repeat(1500));
    for source in units.map(|unit| unit.repeat(3000) + "a").into_iter().chain([nested]) {
        let document = parse(&source);
        assert!(document.passages().all(|passage| passage.markers.len() <= 1024));
        let to_uppercase = |passage: Passage| Passage { text: passage.text.to_uppercase(), ..passage };
        assert!(!document.render(document.passages().map(to_uppercase)).contains('a'), "{}", &source[..20]);
    }
}

#[test]
fn dialects_with_embedded_code_are_rejected() {
    assert_eq!(Format::detect("README.md", b"", None), Ok(Format::Markdown));
    assert!(["a.mdx", "a.Rmd", "a.qmd"].iter().all(|name| Format::detect(name, b"Text", None).is_err()));
}

#[test]
fn icu_branch_is_neither_an_attribute_nor_a_template() {
    assert_uppercases(&[
        ("{n, plural, one {# door} other {# **doors**}}", "{n, plural, one {# DOOR} other {# **DOORS**}}"),
        ("{n, plural, one {{n} door} other {{n} doors}}", "{n, plural, one {{n} DOOR} other {{n} DOORS}}"),
        ("# {n, plural, other {# doors}} {#doors}", "# {n, plural, other {# DOORS}} {#doors}"),
    ]);
}

#[test]
fn directives_and_unquoted_attributes_are_not_other_syntax() {
    assert_uppercases(&[
        ("%1$s sent %2$d photos", "%1$s SENT %2$d PHOTOS"),
        ("click <a href=/help/>here</a> to read", "CLICK <a href=/help/>HERE</a> TO READ"),
    ]);
}
