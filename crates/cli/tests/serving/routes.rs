//! Several models: pairs, pivoting and detection, in the command and in the server.

use super::*;

/// No fixture model translates into English, but routing depends only on the declared language pair.
fn format_german_to_english_model() -> String {
    format!("de:en={MODEL}")
}

fn start_two_model_server() -> TestServer {
    TestServer::start_in(TestDirectory::new(), &["serve", "-m", &format_german_to_english_model(), "-m", T5])
}

#[test]
fn languages_and_detection_do_not_load_models() {
    let server = start_two_model_server();
    let expected = json!([
        {"code": "de", "name": "German", "targets": ["en", "fr"]},
        {"code": "en", "name": "English", "targets": ["de", "fr"]},
        {"code": "fr", "name": "French", "targets": []},
    ]);
    assert_eq!(server.get("/languages").parse_json(), expected);
    let detect = |q: &str| server.post("/detect", json!({"q": q})).parse_json()[0].take();
    assert_eq!(detect("Hello World")["language"], "en");
    assert_eq!(detect("Das Haus am Fluss ist klein, und die Tür ist rot.")["language"], "de");
    assert_eq!(detect("La maison au bord de la rivière est petite.")["language"], "fr");
    assert_eq!(detect("Το σπίτι είναι μικρό."), json!({"language": "el", "confidence": 100.0}));
    assert_eq!(detect("417"), json!({"language": "en", "confidence": 0.0}));
    let greek = json!({"q": "Το σπίτι είναι μικρό.", "source": "auto", "target": "fr"});
    server.post("/translate", greek).assert_error(400, "it seems to be in el");
    server
        .post("/translate", json!({"q": "rouge", "source": "fr", "target": "de"}))
        .assert_error(400, "they read de, en");
    for (source, target) in [("german", "fr"), ("en", "dee")] {
        let body = json!({"q": "red", "source": source, "target": target});
        server.post("/translate", body).assert_error(400, "did you mean de (German)?");
    }
    assert_eq!(server.read_metric("tolka_model_bytes"), 0.0);
}

#[test]
fn pair_without_a_model_pivots_through_english() {
    let (server, first) = (start_two_model_server(), format_german_to_english_model());
    let pivot = |args: &[&str], text| {
        server.run_command(&[&["translate", "-m", &first, "-m", T5, "--from", "de", "--to", "fr"], args].concat(), text)
    };
    let text = "finds small dog\n\nred https://example.org/a-b door {{id}}\nred\n";
    for raw in [&[][..], &["--raw"]] {
        let pivot_text = server.run_command(&[&["translate", "-m", MODEL], raw].concat(), text);
        assert_eq!(
            pivot(raw, text),
            server.run_command(&[&["translate", "-m", T5, "--to", "fr"], raw].concat(), &pivot_text)
        );
    }
    let expected = pivot(&[], text);
    assert!(expected.contains("https://example.org/a-b") && expected.contains("{{id}}"), "{expected}");
    assert_eq!(
        server.post("/translate", json!({"q": text, "source": "de", "target": "fr"})).parse_json()["translatedText"],
        expected
    );

    let html = pivot(&["--html"], "<p>finds <a href=\"x\">small</a> <code>dog</code></p>");
    for part in ["<p>", "<a href=\"x\">", "</a>", "<code>dog</code>", "</p>"] {
        assert_eq!(html.matches(part).count(), 1, "{html}");
    }
    // The second pivot stage must not treat the output of the first as an existing translation.
    let catalog = pivot(&["--format", "po"], "msgid \"red\"\nmsgstr \"\"\n");
    assert!(catalog.contains(&format!("msgstr \"{}\"", pivot(&[], "red").trim_end())), "{catalog}");
    server.test_directory.write_file("terms.tsv", "dog\tsmall boat\n");
    assert!(pivot(&["--glossary", "terms.tsv"], "finds red dog").contains("small boat"));
}

#[test]
fn language_is_detected_per_text() {
    let (server, first) = (start_two_model_server(), format_german_to_english_model());
    let translate = |from, to, text: &str| {
        server.run_command(&["translate", "-m", &first, "-m", T5, "--from", from, "--to", to], text)
    };
    let [english, german] = ["the small dog sees the river", "der kleine Hund sieht die Mühle"];
    let expected = [translate("en", "fr", english), translate("de", "fr", german), translate("en", "fr", english)];
    assert_eq!(translate("auto", "fr", &[english, german, english].join("\n")), expected.concat());
    assert_eq!(translate("auto", "de", german).trim_end(), german);

    let result = server
        .post("/translate", json!({"q": [english, german, english], "source": "auto", "target": "fr"}))
        .parse_json();
    assert_eq!(result["translatedText"], json!(expected.each_ref().map(|line| line.trim_end())));
    assert_eq!(
        [0, 1, 2].map(|index| result["detectedLanguage"][index]["language"].as_str().unwrap()),
        ["en", "de", "en"]
    );
    let html =
        "<p class=\"the quick brown fox jumps over the lazy dog and runs through the woods\">die Tür ist grün</p>";
    let result =
        server.post("/translate", json!({"q": html, "source": "auto", "target": "fr", "format": "html"})).parse_json();
    assert_eq!(result["detectedLanguage"]["language"], "de");
}

#[test]
fn unsupported_script_is_rejected() {
    let nllb = concat!(env!("CARGO_MANIFEST_DIR"), "/../tolka/tests/fixtures/multilingual/nllb");
    let server = TestServer::start_in(TestDirectory::new(), &["serve", "-m", nllb]);
    let translate = |source, target| server.post("/translate", json!({"q": "red", "source": source, "target": target}));
    for (source, target) in [("en", "sr-Latn"), ("sr-Latn", "en"), ("sr-Cyrl", "sr-Latn")] {
        translate(source, target).assert_error(400, "sr-Latn");
    }
    assert_eq!(translate("en", "sr-Cyrl").parse_json(), translate("en", "sr").parse_json());
}

#[test]
fn invalid_code_is_rejected_although_the_model_declares_no_languages() {
    let server = TestServer::start_in(TestDirectory::new(), &["serve", "-m", MODEL]);
    for (source, target) in [("en", "zzz"), ("zzz", "de"), ("auto", "zzz")] {
        let body = json!({"q": "red", "source": source, "target": target});
        server.post("/translate", body).assert_error(400, "\"zzz\" is not an ISO 639 code");
    }
    let (status, _, message) = server.test_directory.run(&["translate", "-m", MODEL, "--to", "zzz"]);
    assert!(status == 1 && message.contains("\"zzz\" is not an ISO 639 code"), "{message}");
}

#[test]
fn directory_argument_expands_to_its_models() {
    let test_directory = TestDirectory::new();
    for (name, model) in [("small-nl-en", MODEL), ("undeclared", MODEL), ("t5", T5)] {
        test_directory.copy_model(model, &format!("models/{name}"));
    }
    std::fs::create_dir(test_directory.0.path().join("models/empty")).unwrap();
    let server = TestServer::start_in(test_directory, &["serve", "-m", "models"]);
    for warning in ["empty is skipped", "undeclared declares no languages"] {
        assert!(server.startup_log.contains(warning), "{}", server.startup_log);
    }
    assert_eq!(
        server.get("/languages").parse_json()[3],
        json!({"code": "nl", "name": "Dutch", "targets": ["de", "en", "fr"]})
    );
    assert_eq!(server.run_command(&["translate", "-m", "models", "--from", "nl", "--to", "en"], "red"), "rot\n");
    for (languages, cause) in
        [(["--from", "nl", "--to", "ja"], "nl is translated to de, en, fr"), (["--beam", "1", "--from", "en"], "name")]
    {
        let (status, _, message) =
            server.test_directory.run(&[&["translate", "-m", "models", "input"][..], &languages].concat());
        assert!(status == 1 && message.contains(cause), "{message}");
    }
}
