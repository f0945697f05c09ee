//! Properties that hold for any generated paragraph and any model.

use fastrand::Rng;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::docx_fields::{FIELD_END, format_field, format_field_start};
use super::expand_runs;
use super::fixture::Fixture;
use crate::mock::scramble_words;

fn generate_content(rng: &mut Rng, depth: usize) -> String {
    let mut content = String::new();
    for _ in 0..rng.usize(1..6) {
        let (id, word) = (rng.u32(..), *rng.choice(&["red", "The door", "is open.", "tea &amp; milk", "42"]).unwrap());
        content += &match rng.usize(..if depth < 3 { 16 } else { 10 }) {
            0..4 => format!("[{word} ]"),
            4 => format!("[*{word}][ ]"),
            5 => format!("<w:r><w:t>{word}</w:t><w:{}/></w:r>", rng.choice(["tab", "br", "endnoteRef"]).unwrap()),
            6 => format!(r#"<w:del w:id="{id}"><w:r><w:delText>gone</w:delText></w:r></w:del>"#),
            7 => format_field("PAGE", "[7]"),
            8 => format!(r#"<w:bookmark{} w:id="{}"/>"#, rng.choice(["Start", "End"]).unwrap(), id % 2),
            9 => "<m:oMath><m:t>x</m:t></m:oMath>".into(),
            10 => format!(r#"<w:hyperlink w:anchor="a{id}">{}</w:hyperlink>"#, generate_content(rng, depth + 1)),
            11 => format!(r#"<w:ins w:id="{id}">{}</w:ins>"#, generate_content(rng, depth + 1)),
            12 => format_field("HYPERLINK a", &generate_content(rng, depth + 1)),
            13 => format!("<w:ins>{}</w:ins>[{word} ]<w:ins>{FIELD_END}</w:ins>", format_field_start("HYPERLINK a")),
            14 if depth == 0 => format_field("HYPERLINK a", &format!("[{word}]</w:p><w:p>[{word}]")),
            _ => format!("<w:r><w:txbxContent><w:p>{}</w:p></w:txbxContent></w:r>", generate_content(rng, depth + 1)),
        };
    }
    content
}

/// Returns the text of each paragraph, and the sorted paths of all elements other than runs and their formatting.
///
/// It also checks that the XML is well-formed, that the fields are in order, and that no `w:t` element is empty.
fn summarize_body(body: &str) -> (Vec<String>, Vec<String>) {
    let (mut reader, mut path, mut paths) = (Reader::from_str(body), Vec::new(), Vec::new());
    let (mut open_texts, mut texts, mut field_states) = (Vec::<String>::new(), Vec::new(), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => {
                open_texts.extend((&*tag == "w:p").then(String::new));
                path.push(tag.to_string());
                paths.extend((!["w:r", "w:rPr", "w:t"].contains(&tag.name().0)).then(|| path.join("/")));
            }
            Event::Empty(tag) if &*tag != "w:b" => {
                match tag.strip_prefix("w:fldChar w:fldCharType=") {
                    Some("\"begin\"") => field_states.push(false),
                    Some("\"separate\"") => assert!(!std::mem::replace(field_states.last_mut().unwrap(), true)),
                    Some(_) => assert_eq!(field_states.pop(), Some(true), "{body}"),
                    None => {}
                }
                paths.push(format!("{}/{}", path.join("/"), &*tag));
            }
            Event::End(_) => texts.extend(open_texts.pop_if(|_| path.pop().unwrap() == "w:p")),
            Event::Text(text) if path.last().unwrap().starts_with("w:t") => *open_texts.last_mut().unwrap() += &text,
            Event::Eof => break,
            _ => {}
        }
    }
    assert!(path.is_empty() && field_states.is_empty() && !body.contains("></w:t>"), "{body}");
    paths.sort();
    texts.sort();
    (texts, paths)
}

#[test]
fn structure_survives_any_model() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let body = expand_runs(&format!("<w:p>{}</w:p>", generate_content(&mut rng, 0)));
        let (fixture, expected) = (Fixture::create_docx(&body), summarize_body(&body));
        let document = fixture.read(&Default::default()).unwrap();
        let unchanged = document.encode(document.render(document.passages())).unwrap();
        assert_eq!(super::read_entries(&unchanged), fixture.entries, "seed {seed}");
        assert_eq!(summarize_body(fixture.translate(str::to_owned).get_body()), expected, "seed {seed}: {body}");
        let scrambled = fixture.translate(|source| scramble_words(&mut rng, source));
        assert_eq!(summarize_body(scrambled.get_body()).1, expected.1, "seed {seed}: {body}");
        assert_eq!(scrambled.entries[..4], fixture.entries[..4]);
    }
}
