//! Encodings, line endings and file types of the input.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use crate::{MODEL, TestDirectory, load_example};

fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn encode_latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn translate(test_directory: &TestDirectory, arguments: &[&str]) -> (i32, String, String) {
    test_directory.run(&[&["translate", "-m", MODEL, "--beam", "4"], arguments].concat())
}

/// The standard output of a successful command whose standard input is the file `input_name`.
fn run_with_stdin(test_directory: &TestDirectory, arguments: &[&str], input_name: &str) -> String {
    let output = test_directory
        .create_command(arguments)
        .stdin(File::open(test_directory.0.path().join(input_name)).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn encoding_and_line_endings_do_not_change_output() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    let text = format!("{source}\n\n©\n{source}\n");
    let variants = [
        (encode_utf16(&format!("\u{FEFF}{}", text.replace('\n', "\r\n"))), &[][..]),
        (encode_utf16(&text), &["--encoding", "utf-16le"]),
        (encode_latin1(&text), &["--encoding", "latin1"]),
        (text.replace('\n', "\r").into_bytes(), &[]),
        (text.replacen('\n', "\r", 3).into_bytes(), &[]),
    ];
    for (bytes, flags) in variants {
        test_directory.write_file("in.txt", bytes);
        let expected = (0, format!("{target}\n\n©\n{target}\n"), String::new());
        assert_eq!(translate(&test_directory, &[&["in.txt"], flags].concat()), expected, "{flags:?}");
    }
    let (status, _, message) = translate(&test_directory, &["in.txt", "--encoding", "ansi"]);
    assert!(status == 2 && message.contains("unknown encoding \"ansi\""), "{message}");
}

#[test]
fn glossary_uses_the_encoding_option() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("in.txt", encode_latin1("café\n"));
    test_directory.write_file("terms.csv", encode_latin1("café,Kaffeehäuschen\n"));
    assert_eq!(
        translate(&test_directory, &["in.txt", "--glossary", "terms.csv", "--encoding", "latin1"]).1,
        "Kaffeehäuschen\n"
    );
}

#[test]
fn latin1_catalog_is_written_as_utf8_from_a_file_or_stdin() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    let format_catalog = |charset: &str, translation: &str| {
        let header = format!("# José\nmsgid \"\"\nmsgstr \"\"\n\"Content-Type: text/plain; charset={charset}\\n\"\n");
        format!("{header}\nmsgid \"{source}\"\nmsgstr \"{translation}\"\n")
    };
    test_directory.write_file("de.po", encode_latin1(&format_catalog("ISO-8859-1", "")));
    assert_eq!(translate(&test_directory, &["de.po"]).1, format_catalog("UTF-8", &target));
    let output = run_with_stdin(&test_directory, &["translate", "-m", MODEL, "--beam", "4"], "de.po");
    assert_eq!(output, format_catalog("UTF-8", &target));
}

#[test]
fn unsupported_input_is_rejected_before_the_model_loads() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("en.toml", "a = 1");
    test_directory.write_file("a.docx", b"PK\x03\x04\x14\0\xFF");
    test_directory.write_file("a.po", "");
    test_directory.write_file("a.txt", "");
    fs::create_dir(test_directory.0.path().join("pages")).unwrap();
    let cases = [
        (
            &["translate", "a.txt", "en.toml"][..],
            "en.toml: it is a key-value file, which translation as prose would corrupt; --format text",
        ),
        (&["translate", "--format", "text", "a.docx"], "a.docx: it is a Word document, not a text file"),
        (&["embed", "a.docx"], "a.docx: it is a Word document, not a text file"),
        (&["translate", "pages"], "pages: it is a directory"),
        (&["translate", "a.po", "a.po"], "a.po: a document cannot share standard output"),
        (&["translate", "a.txt", "a.po"], "a.po: a document cannot share standard output"),
    ];
    for (arguments, expected) in cases {
        let (status, output, message) = test_directory.run(&[arguments, &["-m", "./absent"]].concat());
        assert!(status == 1 && output.is_empty() && message.starts_with(&format!("tolka: {expected}")), "{message}");
    }
}

#[test]
fn marian_and_train_reject_binary_file_and_directory() {
    let test_directory = TestDirectory::for_marian();
    test_directory.write_file("a.docx", b"PK\x03\x04\x14\0\xFF");
    fs::create_dir(test_directory.0.path().join("pages")).unwrap();
    let model = "-m transformer.npz -v source.yml target.yml";
    for (file, expected) in [("a.docx", "a.docx: it is a Word document"), ("pages", "pages: it is a directory")] {
        for arguments in [
            format!("marian decode {model} -i {file}"),
            format!("marian train {model} -a 1u -t en {file}"),
            format!("train {file} -o out"),
        ] {
            let (status, _, message) = test_directory.run(&Vec::from_iter(arguments.split(' ')));
            assert!(status == 1 && message.contains(expected), "{arguments}: {message}");
        }
    }
}

/// Translates standard input, which returns one of `chunks` for each read, as a slow pipe does.
fn translate_chunks(test_directory: &TestDirectory, chunks: &[&str]) -> (Option<i32>, String, String) {
    let (writer, reader) = UnixDatagram::pair().unwrap();
    for chunk in chunks.iter().chain(&[""]) {
        writer.send(chunk.as_bytes()).unwrap();
    }
    let output = test_directory
        .create_command(&["translate", "-m", MODEL, "--beam", "4"])
        .stdin(OwnedFd::from(reader))
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn signature_is_detected_across_reads_with_a_notice() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    let (status, output, message) =
        translate_chunks(&test_directory, &["# comment\n", &format!("msgid \"{source}\"\n"), "msgstr \"\"\n"]);
    let expected_entry = format!("# comment\nmsgid \"{source}\"\nmsgstr \"{target}\"\n");
    assert!(status == Some(0) && output.ends_with(&expected_entry), "{output}");
    assert!(message.contains("standard input: its first lines select --format po"), "{message}");

    let (status, _, message) = translate_chunks(&test_directory, &["{\n", "\"a\": \"b\"}\n"]);
    assert!(status == Some(0) && message.contains("its first lines select --format json"), "{message}");

    test_directory.write_file("a.po", format!("msgid \"{source}\"\nmsgstr \"\"\n"));
    assert_eq!(translate(&test_directory, &["a.po"]).2, "");
}

#[test]
fn signature_prefix_line_is_translated_while_pipe_is_open() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    let mut child = test_directory.create_command(&["translate", "-m", MODEL, "--beam", "4"]).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for (line, expected) in [("1", "1"), (&source, &target)] {
        writeln!(input, "{line}").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), expected);
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn text_format_reads_a_structured_file_as_lines() {
    let (test_directory, (source, target)) = (TestDirectory::new(), load_example());
    test_directory.write_file("notes.md", &source);
    test_directory.write_file("train.pl", &source);
    for arguments in [&["notes.md", "--format", "text"][..], &["notes.md", "--raw"], &["train.pl"]] {
        assert_eq!(translate(&test_directory, arguments), (0, format!("{target}\n"), String::new()));
    }
    test_directory.write_file("a.html", format!("<p>{source}"));
    assert_eq!(
        translate(&test_directory, &["--json", "a.html", "a.html"]).1.matches(&format!("<p>{target}")).count(),
        2
    );
}

#[test]
fn marian_vocab_decodes_its_input() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("in.txt", encode_latin1("café\r"));
    let vocabulary = run_with_stdin(&test_directory, &["marian", "vocab", "--encoding", "latin1"], "in.txt");
    assert!(vocabulary.contains("café: 2"), "{vocabulary}");
}

#[test]
fn training_is_independent_of_the_corpus_encoding() {
    let test_directory = TestDirectory::new();
    let corpus = "the red café\tdas rote Café\nthe small door\tdie kleine Tür\n".repeat(20);
    test_directory.write_file("utf8.tsv", &corpus);
    test_directory.write_file("latin1.tsv", encode_latin1(&corpus));
    let vocabularies = [("utf8.tsv", "utf-8"), ("latin1.tsv", "latin1")].map(|(file, label)| {
        let (status, _, message) =
            test_directory.run(&["train", file, "--valid", file, "--encoding", label, "--updates", "1", "-o", label]);
        assert_eq!(status, 0, "{message}");
        fs::read(test_directory.0.path().join(label).join("vocab.spm")).unwrap()
    });
    assert!(vocabularies[0] == vocabularies[1]);
}

#[test]
fn hard_wrapped_text_gets_one_notice() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("a.txt", "The council has not\npaid for the new roof.\n");
    test_directory.write_file("b.txt", "The council has not paid.\nThe roof is new.\n");
    let cases = [
        ("a.txt a.txt", 1),
        ("a.txt -o c.txt", 1),
        ("b.txt", 0),
        ("a.txt --raw", 0),
        ("a.txt --format text", 0),
        ("a.txt --format wrapped", 0),
    ];
    for (arguments, expected_count) in cases {
        let (status, _, errors) =
            test_directory.run(&Vec::from_iter(["translate", "-m", MODEL].into_iter().chain(arguments.split(' '))));
        assert_eq!((status, errors.matches("--format wrapped").count()), (0, expected_count), "{arguments}: {errors}");
    }
}
