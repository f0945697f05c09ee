//! `translate -o`: trees, several languages, repeated runs, and outputs that must not be replaced.

use std::path::PathBuf;

use super::*;

const T5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/t5");

impl TestDirectory {
    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_nested_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        self.write_file(name, contents);
    }

    fn read_output(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Runs `translate` with the Marian fixture, and returns the exit status and standard error.
    fn run_job(&self, args: &[&str]) -> (i32, String) {
        let (status, stdout, stderr) = self.run(&[&["translate", "-m", MODEL, "--beam", "4"], args].concat());
        assert_eq!(stdout, "");
        (status, stderr)
    }
}

fn create_site() -> (TestDirectory, String) {
    let (directory, (source, target)) = (TestDirectory::new(), load_example());
    directory.write_nested_file("site/a.txt", format!("{source}\r\n\r\n"));
    directory.write_nested_file("site/sub/b.html", format!("<p>{source}</p>"));
    (directory, target)
}

#[test]
fn tree_is_mirrored_and_other_files_are_listed() {
    let (directory, target) = create_site();
    for name in ["site/app.js", "site/LICENSE", "site/.git/x.txt", "site/package.json"] {
        directory.write_nested_file(name, "{}");
    }
    let (status, stderr) = directory.run_job(&["site", "-o", "out"]);
    assert_eq!(status, 0, "{stderr}");
    assert_eq!(directory.read_output("out/a.txt"), format!("{target}\r\n\r\n"));
    assert_eq!(directory.read_output("out/sub/b.html"), format!("<p>{target}</p>"));
    for name in ["app.js", "LICENSE", ".git", "package.json"] {
        assert!(stderr.contains(&format!("{name}: it")) && !directory.get_path("out").join(name).exists(), "{stderr}");
    }
    assert!(stderr.ends_with("2 files translated, 4 skipped\n"), "{stderr}");
}

#[test]
fn later_run_translates_only_what_changed() {
    let (directory, target) = create_site();
    let get_summary = |args: &[&str]| directory.run_job(&[&["site", "-o", "site/out"], args].concat()).1;
    get_summary(&[]);
    assert!(get_summary(&[]).ends_with("0 files translated, 2 up to date, 1 skipped\n"));
    directory.write_file("site/a.txt", load_example().0);
    assert!(get_summary(&[]).contains("1 file translated, 1 up to date"));
    assert_eq!(directory.read_output("site/out/a.txt"), target);
    fs::remove_file(directory.get_path("site/out/sub/b.html")).unwrap();
    assert!(get_summary(&[]).contains("1 file translated, 1 up to date"));
    assert!(get_summary(&["--protect", "x+"]).contains("2 files translated"));
}

#[test]
fn edited_and_unknown_outputs_are_replaced_only_with_force() {
    let (directory, target) = create_site();
    directory.write_nested_file("out/a.txt", "by a person");
    assert!(directory.run_job(&["site", "-o", "out"]).1.contains("no record of writing it"));
    directory.write_file("out/sub/b.html", "edited");
    directory.write_file("site/sub/b.html", load_example().0);
    let (status, stderr) = directory.run_job(&["site", "-o", "out"]);
    assert!(status == 0 && stderr.contains("edited, and its source has changed"), "{stderr}");
    assert_eq!(directory.run_job(&["site", "-o", "out", "--strict"]).0, 1);
    assert_eq!(directory.run_job(&["site/a.txt", "-o", "out/sub/b.html"]).0, 1);
    assert_eq!(["out/a.txt", "out/sub/b.html"].map(|name| directory.read_output(name)), ["by a person", "edited"]);
    assert_eq!(directory.run_job(&["site", "-o", "out", "--force"]).0, 0);
    assert_eq!(directory.read_output("out/sub/b.html"), target);
}

#[test]
fn input_is_never_replaced() {
    let (directory, _) = create_site();
    let source = directory.read_output("site/a.txt");
    for args in [["site", "-o", "site"], ["site/a.txt", "-o", "site"], ["site/a.txt", "-o", "./site/a.txt"]] {
        assert_eq!(directory.run_job(&[&args[..], &["--force"]].concat()).0, 1);
    }
    // The output of one source would be another source.
    directory.write_nested_file("site/site/a.txt", "red");
    assert_eq!(directory.run_job(&["site/site", "site/a.txt", "-o", ".", "--force"]).0, 1);
    assert_eq!(directory.read_output("site/a.txt"), source);
}

#[test]
fn bad_file_does_not_stop_the_others() {
    let (directory, target) = create_site();
    directory.write_file("site/bad.srt", "no cues");
    directory.write_file("site/latin.txt", b"red\ncaf\xE9\n");
    let (status, stderr) = directory.run_job(&["site", "-o", "out"]);
    assert!(status == 1 && stderr.contains("bad.srt: line 1") && stderr.contains("latin.txt: line 2"), "{stderr}");
    assert!(stderr.ends_with("2 files translated, 2 failed\n"), "{stderr}");
    assert!(directory.read_output("out/sub/b.html").contains(&target) && !directory.get_path("out/bad.srt").exists());
}

#[test]
fn run_continues_after_an_interruption_between_the_record_and_the_file() {
    let (directory, target) = create_site();
    directory.run_job(&["site", "-o", "out"]);
    let (journal, output) = (directory.read_output("out/.tolka-journal"), directory.read_output("out/a.txt"));
    directory.write_file("site/a.txt", load_example().0);
    directory.run_job(&["site", "-o", "out"]);
    directory.write_file("out/.tolka-journal", journal + &directory.read_output("out/.tolka-journal") + "{\"path");
    directory.write_file("out/a.txt", output);
    assert!(directory.run_job(&["site", "-o", "out"]).1.contains("1 file translated, 1 up to date"));
    assert_eq!(directory.read_output("out/a.txt"), target);
}

#[test]
fn each_target_language_has_its_own_output() {
    let (directory, _) = create_site();
    let run = |args: &[&str]| directory.run(&[&["translate", "-m", T5], args].concat());
    assert_eq!(run(&["--to", "de,fr", "site", "-o", "out/{lang}"]).0, 0);
    for language in ["de", "fr"] {
        let expected = run(&["--to", language, "site/sub/b.html"]).1;
        assert_eq!(directory.read_output(&format!("out/{language}/sub/b.html")), expected);
    }
    assert!(run(&["--to", "de,fr", "site", "-o", "other"]).2.contains("must contain {lang}"));
    assert_eq!(run(&["--to", "de,cy", "site", "-o", "other/{lang}"]).0, 1);
    assert!(!directory.get_path("other/de/a.txt").exists());
}

#[test]
fn strict_fails_while_a_warning_remains() {
    let directory = TestDirectory::new();
    // The fixture model copies no placeholder.
    directory.write_file("a.txt", "red {name} door");
    assert_eq!(directory.run_job(&["a.txt", "-o", "b.txt"]).0, 0);
    let (status, stderr) = directory.run_job(&["a.txt", "-o", "b.txt", "--strict"]);
    assert!(status == 1 && stderr.contains("up to date, with"), "{stderr}");
    let (status, stdout, _) = directory.run(&["translate", "-m", MODEL, "--strict", "a.txt"]);
    assert!(status == 1 && stdout.contains("{name}"));
}

#[test]
#[cfg(unix)]
fn device_and_descriptor_outputs_are_written_as_streams() {
    let (directory, target) = create_site();
    let run = |output| directory.run(&["translate", "-m", MODEL, "--beam", "4", "site/sub/b.html", "-o", output]);
    let expected = format!("<p>{target}</p>");
    assert_eq!(run("/dev/null"), (0, String::new(), String::new()));
    for output in ["/dev/stdout", "/dev/fd/1"] {
        assert_eq!(run(output), (0, expected.clone(), String::new()));
    }
}

#[test]
fn single_output_needs_no_writable_cache() {
    let (directory, target) = create_site();
    directory.write_nested_file("plans/journals", "a file in place of the directory");
    assert_eq!(directory.run_job(&["site/sub/b.html", "-o", "b.html"]), (0, String::new()));
    assert_eq!(directory.read_output("b.html"), format!("<p>{target}</p>"));
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_not_utf8_have_distinct_records() {
    use std::os::unix::ffi::OsStrExt;

    let (directory, _) = create_site();
    for (name, text) in [(b"caf\xE8.txt", "red\n"), (b"caf\xE9.txt", "small dog\n")] {
        fs::write(directory.get_path("site").join(std::ffi::OsStr::from_bytes(name)), text).unwrap();
    }
    directory.run_job(&["site", "-o", "out"]);
    assert_eq!(directory.run_job(&["site", "-o", "out"]).1, "tolka: 0 files translated, 4 up to date\n");
}

const GERMAN: &str = "Das Haus am Fluss ist klein, und die Tür ist rot, aber wir wohnen dort sehr gern.";

#[test]
fn language_of_plain_text_is_detected_for_each_line() {
    let directory = TestDirectory::new();
    let english = "The house by the river is small, and we would like to know whether they are living there.";
    directory.write_file("a.txt", format!("{GERMAN}\n{GERMAN}\n{english}\n"));
    let args = ["translate", "-m", T5, "--from", "auto", "--to", "de", "a.txt"];
    assert_eq!(directory.run(&[&args[..], &["-o", "b.txt"]].concat()).0, 0);
    let output = directory.read_output("b.txt");
    assert!(output.starts_with(GERMAN) && !output.contains(english), "{output}");
    assert_eq!(output, directory.run(&args).1);
}

#[test]
fn document_in_the_target_language_declares_utf8() {
    let directory = TestDirectory::new();
    let templates = [
        ("a.html", "<meta charset=CHARSET><p>TEXT</p>"),
        ("a.xml", r#"<?xml version="1.0" encoding="CHARSET"?><resources><string name="a">TEXT</string></resources>"#),
        (
            "a.po",
            "msgid \"\"\nmsgstr \"Content-Type: text/plain; charset=CHARSET\\n\"\n\nmsgid \"TEXT\"\nmsgstr \"\"\n",
        ),
    ];
    for (name, template) in templates {
        let fill_template = |charset| template.replace("TEXT", GERMAN).replace("CHARSET", charset);
        let latin1_bytes: Vec<u8> = fill_template("iso-8859-1").chars().map(|c| c.try_into().unwrap()).collect();
        directory.write_file(name, latin1_bytes);
        let (status, _, stderr) =
            directory.run(&["translate", "-m", T5, "--from", "auto", "--to", "de", name, "-o", "out/"]);
        assert_eq!(status, 0, "{stderr}");
        assert_eq!(directory.read_output(&format!("out/{name}")).replace("UTF-8", "utf-8"), fill_template("utf-8"));
    }
}

#[test]
fn temporary_file_of_a_killed_run_is_removed() {
    let (directory, _) = create_site();
    directory.run_job(&["site/a.txt", "-o", "out/"]);
    fs::rename(directory.get_path("out/a.txt"), directory.get_path("out/.a.txt.ZAYSEm")).unwrap();
    directory.write_file("out/.a.txt.backup", "by a person");
    assert_eq!(directory.run_job(&["site/a.txt", "-o", "out/"]).0, 0);
    let exists = ["a.txt", ".a.txt.ZAYSEm", ".a.txt.backup"].map(|name| directory.get_path("out").join(name).exists());
    assert_eq!(exists, [true, false, true]);
}
