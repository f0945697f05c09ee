//! Template syntax in HTML.

use fastrand::Rng;
use tolka_documents::{Document, Format};

use crate::html::{assert_translated_parts, list_texts};
use crate::mock::{create_options, create_segmenter, scramble_words, translate};

const EXPRESSIONS: [&str; 15] = [
    "{{ link(\"<b>x</b>\") }}",
    "{{ a > b ? 'yes' : \"no\" }}",
    "{{ format({a: {b: '}}'}}) }}",
    "{{{ raw_name }}}",
    "{{ name\n  | upcase }}",
    "{% trans \"the sea\" %}",
    "<%= x %>",
    "<%= link_to \"a > b\", path %>",
    "<?php echo $a->name; ?>",
    "<?php echo '?> a'; ?>",
    "<?= $a['b'] ?>",
    "${user.age > 1 && b}",
    "#{bean.name}",
    "{!! $a->b !!}",
    "{$a->b|escape}",
];
const STATEMENTS: [&str; 13] = [
    "{% if count > 1 and a<b %}",
    "{%- for a in b -%}",
    "{{#each items as |item|}}",
    "{{> header}}",
    "{{ range .Pages }}",
    "<% if a < b && c %>",
    "<%= form_for @user do |f| %>",
    "<%@ page import=\"a.b\" %>",
    "<?php if ($a->b): // it's so ?>",
    "<?php $a = <<<EOT\nit's ?> text\nEOT;\n?>",
    "<#if (a > b)>",
    "{#if a < b}",
    "{% comment %}a note{% endcomment %}",
];
const COMMENTS: [&str; 5] =
    ["{# it's <b> #}", "{{!-- a }} b --}}", "{{/* it's */}}", "<%-- a %> b --%>", "{{-- don't --}}"];

#[test]
fn template_tags_are_copied_in_every_context() {
    for tag in [&EXPRESSIONS[..], &STATEMENTS, &COMMENTS].concat() {
        for page in [
            "TAG\n<p>«we saw» TAG «today»</p>",
            "<img alt=\"«photo of» TAG\" src=\"TAG\" title='«a view»'>«text»",
            "<a TAG title='«a link»' id=TAG>«text»</a>",
            "<title>«home of» TAG</title><script>a = TAG;</script><!-- TAG -->«end»",
        ] {
            assert_translated_parts(Format::Html, &page.replace("TAG", tag));
            assert_translated_parts(Format::Xhtml, &format!("<div>{}</div>", page.replace("TAG", tag)));
        }
    }
}

#[test]
fn expression_moves_with_its_sentence() {
    for tag in EXPRESSIONS {
        let output = translate(&create_segmenter(), Format::Html, &format!("<p>We met {tag} today.</p>"), |text| {
            assert_eq!(text, "We met X1 today.", "{tag}");
            "X1 trafen wir heute.".into()
        });
        assert_eq!(output, format!("<p>{tag} trafen wir heute.</p>"));
    }
}

#[test]
fn no_word_crosses_a_statement() {
    for tag in STATEMENTS {
        assert_eq!(list_texts(&format!("one {tag} two")), ["one", "two"], "{tag}");
    }
    assert_eq!(list_texts("We have {{ n }} room{% if n > 1 %}s{% endif %} left."), ["We have _ room left."]);
}

#[test]
fn directives_and_tag_libraries_are_copied() {
    for page in [
        "---\ntitle: a > b\n---\n<p>«text»",
        "\u{FEFF}---\r\nlayout: page\r\n---\r\n«text»",
        "<p>«text»</p><?php echo 'unclosed';",
        "<h{{ n }}>«text»</h{{ n }}><{{ tag }} title='«tip»'>«more»</{{ tag }}>",
        "<a {% if a %}title='«open»'{% else %}title='«close»'{% endif %}>",
        "<%@ taglib prefix='c' %><a href=\"<c:url value=\"/a\"/>\">«see» <c:out value=\"${a}\"/> «now»</a>",
        "@extends('layout')\n@if ($a->b > 1)\n«many»\n@else\n«one»\n@endif\n<a @click=\"go\" title='«tip»'>",
        "@model Shop.Cart\n@if (a < b) {\n«dear» @Model.Name\n} else {\n«guest»\n}",
        "{% block bodyclass %}wide page{% endblock %}{% block title %}«home»{% endblock %}",
    ] {
        assert_translated_parts(Format::Html, page);
    }
}

#[test]
fn unmatched_delimiters_are_text() {
    for page in [
        "<p>«open with» <code>{{</code> «and close with» <code>}}</code></p>",
        "<style>@media print{#a{color:red}}</style><p>«text»</p><script>a = '#}'</script>",
        "<script>a = '<%'</script><p>«text»</p><script>b = '%>'</script>",
    ] {
        assert_translated_parts(Format::Html, page);
    }
}

#[test]
fn translation_never_becomes_a_template_tag() {
    let output = translate(&create_segmenter(), Format::Html, "<p>a", |_| "b {{ c }} <% d %>".into());
    assert_eq!(output, "<p>b &#123;&#123; c }} &lt;% d %&gt;");
    assert_translated_parts(Format::Html, "<p>«write» &#123;&#123; a }} «or» &#64;");
    assert_translated_parts(Format::Html, "<p>«dear» {name}");
}

#[test]
fn jsp_charset_is_declared_as_utf8() {
    let page = "<%@ page contentType=\"text/html; charset=NAME\" pageEncoding=\"NAME\" %>©<p>a";
    let output = translate(&create_segmenter(), Format::Html, &page.replace("NAME", "ISO-8859-1"), str::to_owned);
    assert_eq!(output, page.replace("NAME", "utf-8"));
}

#[test]
fn generated_templates_keep_their_tags() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(6));
    let texts = ["the ", "Red door. ", "\n", "<b>", "</b>", "<p>", "<a title='go'>Up</a> ", "<code>k</code>"];
    for _ in 0..200 {
        let generate_part = |_| {
            let list = [&texts[..], &texts, &EXPRESSIONS, &STATEMENTS, &COMMENTS][rng.usize(..5)];
            list[rng.usize(..list.len())]
        };
        let parts: Vec<_> = (0..12).map(generate_part).collect();
        let source = parts.concat();
        let document = Document::parse(Format::Html, &source, &create_options("de")).unwrap();
        assert_eq!(document.render(document.passages()), source);
        let output = translate(&segmenter, Format::Html, &source, |text| scramble_words(&mut rng, text));
        for tag in EXPRESSIONS.iter().chain(&COMMENTS) {
            assert_eq!(output.matches(tag).count(), source.matches(tag).count(), "{source}\n\n{output}");
        }
        let mut rest = &*output;
        for statement in parts.iter().filter(|part| STATEMENTS.contains(part)) {
            rest = rest.split_once(statement).unwrap_or_else(|| panic!("{source}\n\n{output}")).1;
        }
    }
}

#[test]
fn random_delimiters_do_not_panic() {
    let fragments: Vec<_> =
        "{{|}}|{%|%}|<%|%>|<?php |?>|${|}|{#|#}|@if (|)|@a|<<<|'|\"|\\|<|>|</|=|<a |title=|<option>|\
        <c:a|<!--|-->|<html lang=en|/>|<tt>|</tt>|<li>|<a>|</a>|é|a|Go| |\n|&|---\n|{% endif %}|{% if a %}"
            .split('|')
            .collect();
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(7));
    for _ in 0..600 {
        let source: String = (0..rng.usize(..24)).map(|_| fragments[rng.usize(..fragments.len())]).collect();
        let document = Document::parse(Format::Html, &source, &Default::default()).unwrap();
        assert_eq!(document.render(document.passages()), source);
        let document = Document::parse(Format::Html, &source, &create_options("ar")).unwrap();
        crate::mock::translate_document(&segmenter, &document, str::to_uppercase);
    }
}
