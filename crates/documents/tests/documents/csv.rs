//! CSV and TSV tables.

use fastrand::Rng;
use tolka_documents::{Document, DocumentOptions, Format};

use crate::mock::{create_segmenter, translate_document};

fn parse_table(text: &str, columns: &str) -> Result<Document, String> {
    let options =
        DocumentOptions { columns: columns.split_terminator(',').map(String::from).collect(), ..Default::default() };
    Document::parse(Format::Csv, text, &options).map_err(|error| error.to_string())
}

fn translate_table(text: &str, columns: &str, model: impl FnMut(&str) -> String) -> String {
    translate_document(&create_segmenter(), &parse_table(text, columns).unwrap(), model)
}

#[test]
fn only_selected_cells_change() {
    // Only the words `red` and `door` are in selected cells.
    let cases = [
        ("id,text,note\n1,red door,keep\n", "text"),
        ("id;Text;price\r\n1;red, door;1,50\r\n\r\n2;\"red\r\n\"\"door\"\"\";2,50", "text"),
        ("\u{FEFF}name\tnote\tmore\nred\tkeep, this; too\tdoor\n", "name,3"),
        ("sep=|\nid|text\n1|red, door\n", "text"),
        ("Our products,,\nAs of May,by Ann,\n,,\nid,text,note\n1,red,keep\n", "text"),
        ("Our products\n\nid,text\n1,red\n2,door\n", "2"),
        ("text\nid,text,note\n1\n2,red\n3,door,keep,more\n", "text"),
        ("id, text, note\n1, \"red, door\" , keep\n2, red, keep\n", "text"),
        ("text\nred, door\nred, red\n", "text"),
        ("id\ttext\n1\t\"red\" door\n", "text"),
        ("1,red\n2,door\n", "2"),
        ("title,red door\nintro,red\n", "2"),
        ("key,en\ntitle,red\n", "2"),
        ("red door.\nred.\n", "1"),
        ("id,text\n1,\"=IF(A1,\"\"yes\"\")\"\n2,+SUM(A1)\n3,https://example.org\n4,- red\n5,snake_case\n6,\n", "text"),
        ("", "text"),
    ];
    for (source, columns) in cases {
        assert_eq!(
            translate_table(source, columns, str::to_uppercase),
            source.replace("red", "RED").replace("door", "DOOR")
        );
    }
}

#[test]
fn cell_is_quoted_only_if_necessary() {
    let cases = [
        ("a;b\n1;red\n", "rot, ja", "a;b\n1;rot, ja\n"),
        ("a;b\n1;red\n", "rot; ja", "a;b\n1;\"rot; ja\"\n"),
        ("a,b\n1,red\n", "sag \"rot\"", "a,b\n1,\"sag \"\"rot\"\"\"\n"),
        ("a,b\n1,\"red\"\n", "rot", "a,b\n1,\"rot\"\n"),
        ("a,b\n1, \"red\"\n", "rot, ja", "a,b\n1,\"rot, ja\"\n"),
        ("b\nred\n", "rot, ja", "b\n\"rot, ja\"\n"),
    ];
    for (source, translation, expected) in cases {
        assert_eq!(translate_table(source, "b", |_| translation.into()), expected);
    }
}

#[test]
fn translation_never_becomes_a_formula() {
    for translation in ["=rot", "+rot", "-rot", "@rot"] {
        assert_eq!(translate_table("a,b\n1,red\n", "b", |_| translation.into()), format!("a,b\n1,'{translation}\n"));
    }
    assert_eq!(translate_table("a,b\n1,-red\n", "b", |_| "-rot".into()), "a,b\n1,-rot\n");
    assert_eq!(translate_table("a,b\n1,-red\n", "b", |_| "-SUM(A1)".into()), "a,b\n1,'-SUM(A1)\n");
}

#[test]
fn error_names_the_cause() {
    let (table, names) = ("id,text\n1,red\n", "the header has 1 \"id\", 2 \"text\"");
    let cases = [
        (table, "", format!("select the columns to translate with --columns, by name or by number from 1; {names}")),
        (table, "text,body", format!("the column \"body\" of --columns does not exist; {names}")),
        (table, "0", format!("the column \"0\" of --columns does not exist; {names}")),
        (table, "3", format!("the column \"3\" of --columns does not exist; {names}")),
        ("id,text\n1,red\n2,\"door\n3,red\n", "text", "line 3: a cell starts with a quote that is not closed".into()),
        ("id,text\n1,\"red\n2,\"door\"\n", "text", "line 2: a cell starts with a quote that is not closed".into()),
    ];
    for (source, columns, expected) in cases {
        assert_eq!(parse_table(source, columns).err(), Some(expected));
    }
}

#[test]
fn random_tables_keep_their_cells() {
    let (segmenter, mut rng) = (create_segmenter(), Rng::with_seed(8));
    let values = ["red door", "red, door", "red; door", "the \"red\" door", "red\ndoor", "12", ""];
    for _ in 0..200 {
        let (delimiter, line_end) = (rng.choice([",", ";", "\t"]).unwrap(), rng.choice(["\n", "\r\n"]).unwrap());
        let rows: Vec<[_; 3]> = (0..4).map(|_| std::array::from_fn(|_| rng.choice(values).unwrap())).collect();
        let format_cell = |text: &str| match text.contains(['"', '\n']) || text.contains(delimiter) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        };
        let format_table = |translate_cell: &dyn Fn(&str) -> String| {
            let lines =
                rows.iter().map(|[a, b, c]| [*a, &translate_cell(b), c].map(format_cell).join(delimiter) + line_end);
            ["a", "b", "c"].join(delimiter) + line_end + &String::from_iter(lines)
        };
        let source = format_table(&str::to_owned);
        let document = parse_table(&source, "b").unwrap();
        assert_eq!(translate_document(&segmenter, &document, str::to_owned), source);
        let add_syntax = |text: &str| text.replace("door", "\"x\",y;z");
        assert_eq!(translate_document(&segmenter, &document, add_syntax), format_table(&add_syntax));
    }
}
