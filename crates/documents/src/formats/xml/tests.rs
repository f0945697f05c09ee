use super::{NodeKind, XmlSyntax, XmlTree};

fn get_parse_error(source: &str) -> String {
    XmlTree::parse(source).err().expect(source).to_string()
}

#[test]
fn nodes_have_their_source_ranges() {
    let source = "\u{FEFF}<?xml version='1.0'?>\r\n<!-- c --><a xmlns='u' xmlns:p='v'>é<p:b\n/><c x='>' >t</c ></a>\n";
    let tree = XmlTree::parse(source).unwrap();
    let [text, b, c] = tree.root().children().collect::<Vec<_>>()[..] else { panic!("expected three children") };
    assert_eq!((&source[text.range()], text.name()), ("é", ""));
    assert_eq!((b.prefix(), b.name(), b.namespace()), ("p:", "b", "v"));
    assert_eq!([b.start_tag(), b.content(), b.end_tag()].map(|range| &source[range]), ["<p:b\n/>", "", ""]);
    assert_eq!([c.start_tag(), c.content(), c.end_tag()].map(|range| &source[range]), ["<c x='>' >", "t", "</c >"]);
    assert_eq!((c.namespace(), c.parent().unwrap().name()), ("u", "a"));
    assert_eq!([b, c].map(|node| &source[node.range().start..node.get_attributes_end()]), ["<p:b", "<c x='>'"]);
    assert!(tree.root().parent().is_none());
    assert_eq!(tree.root().descendants().count(), 4);
}

#[test]
fn text_is_decoded() {
    let source = "<!DOCTYPE a [<!ENTITY name 'A > B'>]><a>1\r\n&lt;&#13;&#x41;<![CDATA[&amp;\r]]>&name;<b>2</b></a>";
    let tree = XmlTree::parse(source).unwrap();
    let kinds: Vec<_> = tree.root().children().map(|node| node.kind()).collect();
    assert_eq!(kinds, [NodeKind::Text, NodeKind::CData, NodeKind::EntityReference, NodeKind::Element]);
    assert_eq!(tree.root().collect_text(), "1\n<\rA&amp;\n2");
}

#[test]
fn attributes_are_found_by_local_or_qualified_name() {
    let source = "<a xmlns:style='u' style:style = \"1\n&amp;&#10;\" empty='' entity='&name;'/>";
    let tree = XmlTree::parse(source).unwrap();
    let root = tree.root();
    assert_eq!(root.get_attribute("style").unwrap(), "1 &\n");
    assert_eq!(root.get_attribute("xmlns:style").unwrap(), "u");
    assert!(source[..root.find_attribute("empty").unwrap().value_range.start].ends_with("empty='"));
    assert_eq!(root.get_attribute("entity"), None);
}

#[test]
fn malformed_document_is_rejected_with_its_line() {
    let cases = [
        ("", "line 1: invalid XML: no element"),
        ("<a>\n<b>\n", "line 2: invalid XML: the element is not closed"),
        ("<a>\n</b>", "line 2: invalid XML: expected `</a>`"),
        ("<a/>\n</a>", "line 2: invalid XML"),
        ("<a/>\n<a/>", "line 2: invalid XML: a second root"),
        ("<a/>text", "line 1: invalid XML: text outside"),
        ("<a>\nR & D; and more</a>", "line 2: invalid XML: `&`"),
        ("<a>\nR & D</a>", "line 2: invalid XML"),
        ("<a>\n1 <2/> 3</a>", "line 2: invalid XML: `<`"),
        ("<a>&#xD800;</a>", "line 1: invalid XML"),
        ("<a b='1' b='2'/>", "line 1: invalid XML"),
        ("<a b=1/>", "line 1: invalid XML"),
        ("<a><![CDATA[", "line 1: invalid XML"),
        ("<!DOCTYPE a [<!ENTITY b 'x'><!ENTITY c '&b;&b;'>]><a/>", "line 1: an XML entity"),
        ("<!DOCTYPE a [<!ENTITY b SYSTEM 'b.txt'>]><a/>", "line 1: an XML entity"),
        (&"<a>".repeat(257), "line 1: the XML elements are nested deeper than the limit of 256"),
    ];
    for (source, expected) in cases {
        let error = get_parse_error(source);
        assert!(error.starts_with(expected), "{source}: {error}");
    }
}

#[test]
fn escaped_text_is_decoded_to_itself() {
    let text = "<a b=\"c\" d='e'>&amp; ]]>\r\n\té";
    let [mut content, mut attribute] = [String::new(), String::new()];
    XmlSyntax::Content.escape_text(&format!("{text}\0\u{B}\u{FFFF}"), &mut content);
    XmlSyntax::Attribute.escape_text(text, &mut attribute);
    let source = format!("<a b='{attribute}'>{content}</a>");
    let tree = XmlTree::parse(&source).unwrap();
    assert_eq!(tree.root().collect_text(), text);
    assert_eq!(tree.root().get_attribute("b").unwrap(), text);
}
