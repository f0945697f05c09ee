//! The LibreTranslate and OpenAI routes return the same results as the command, in their own response formats.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
/// A source for which the model generates a repetition loop.
const LOOPING_SOURCE: &str = "a a a a a a a a a a a a";

#[test]
fn translations_match_cli() {
    let server = TestServer::start(&[]);
    let text = "finds small dog\n\n  river under green a. Red {{id}} lamp & door.\n";
    let expected = server.run_command(&["translate", "-m", MODEL], text);
    assert!(expected.starts_with("klein findet Hund\n"), "{expected}");
    assert_eq!(server.post("/translate", create_german_request(text)).parse_json()["translatedText"], expected);
    let lines = |text: &str| json!(text.lines().collect::<Vec<_>>());
    assert_eq!(
        server.post("/translate", create_german_request(lines(text))).parse_json()["translatedText"],
        lines(&expected)
    );

    let red = json!({"translatedText": "rot"});
    assert_eq!(
        server
            .send_request("POST /translate", &[FORM], "q=r%65d&source=en&target=deu&format=&alternatives=0")
            .parse_json(),
        red
    );
    assert_eq!(server.send_request("POST /translate?q=red&source=EN&target=de", &[], "").parse_json(), red);
    assert_eq!(
        server
            .send_request("POST /translate", &[FORM], format!("\u{FEFF}{}", create_german_request("red")))
            .parse_json(),
        red
    );
    assert_eq!(
        server.send_request("POST /translate?q=dog&source=en", &[FORM], "q=red&source=en&target=de").parse_json(),
        red
    );
    let repeated = server.send_request("POST /translate", &[FORM], "q=red&q=finds+small+dog&source=en&target=de");
    assert_eq!(repeated.parse_json()["translatedText"], json!(["rot", "klein findet Hund"]));

    let html = "<p>finds <b>small</b> dog</p>";
    let result =
        server.post("/translate", json!({"q": html, "source": "en", "target": "de", "format": "html"})).parse_json();
    assert_eq!(result["translatedText"], server.run_command(&["translate", "-m", MODEL, "--to", "de", "--html"], html));
}

#[test]
fn warnings_match_cli() {
    let (server, looping_text) = (TestServer::start(&[]), format!("red\n{LOOPING_SOURCE}"));
    let printed = server.run_command(&["translate", "-m", MODEL, "--json"], &looping_text);
    let expected = serde_json::from_str::<Value>(printed.lines().nth(1).unwrap()).unwrap()["warnings"].take();
    assert_eq!(expected[0]["line"], 2);
    assert_eq!(server.post("/translate", create_german_request(&*looping_text)).parse_json()["warnings"], expected);
    assert_eq!(
        server.post("/translate", create_german_request(json!(["red", looping_text]))).parse_json()["warnings"],
        json!([[], expected])
    );
    assert_eq!(
        server.post("/translate", create_german_request(json!(["red"]))).parse_json(),
        json!({"translatedText": ["rot"]})
    );
    let upload = |text: &str| server.upload_file(&[("source", "en"), ("target", "de")], "a.txt", text).parse_json();
    assert_eq!(upload(&looping_text)["warnings"], expected);
    assert_eq!(upload("red").get("warnings"), None);

    let raw = TestServer::start(&["--raw"]);
    assert_eq!(
        raw.post("/translate", create_german_request(LOOPING_SOURCE)).parse_json()["warnings"][0]["kind"],
        "cut_off"
    );
}

#[test]
fn query_api_key_is_accepted_with_any_body() {
    let server = TestServer::start(&["--api-key", "k"]);
    assert_eq!(server.send_request("POST /detect?api_key=k", &[FORM], "q=red&api_key=k").status, 200);
    server.send_request("POST /detect?api_key=k", &[FORM], "{").assert_error(400, "JSON");
    server.send_request("POST /detect", &[FORM], "{").assert_error(401, "key is needed");
}

#[test]
fn alternatives_match_n_best_list() {
    let server = TestServer::start(&[]);
    let list = server.run_command(&["translate", "-m", MODEL, "--n-best", "3"], "finds small dog");
    let list: Vec<_> = list.lines().map(|line| line.split('\t').nth(1).unwrap()).collect();
    let send_request =
        |q| server.post("/translate", json!({"q": q, "source": "en", "target": "de", "alternatives": 2})).parse_json();
    assert_eq!(send_request(json!("finds small dog")), json!({"translatedText": list[0], "alternatives": list[1..]}));
    assert_eq!(send_request(json!(["finds small dog", "417"]))["alternatives"], json!([list[1..], []]));
}

#[test]
fn request_glossary_overrides_the_servers_terms() {
    let test_directory = TestDirectory::new();
    test_directory.write_file("terms.tsv", "dog\tKöter\nboat\tKahn\n");
    let model = format!("en:de={MODEL}");
    let server =
        TestServer::start_in(test_directory, &["serve", "-m", &model, "--glossary", "terms.tsv", "--protect", "river"]);
    let translate = |glossary: Value| {
        server.post(
            "/translate",
            json!({"q": ["dog", "boat", "river"], "source": "en", "target": "de", "glossary": glossary}),
        )
    };
    for absent in [json!(null), json!(""), json!({})] {
        assert_eq!(translate(absent).parse_json()["translatedText"], json!(["Köter", "Kahn", "river"]));
    }
    let terms = json!({" dog ": "Dackel"});
    for glossary in [terms.clone(), json!(terms.to_string())] {
        assert_eq!(translate(glossary).parse_json()["translatedText"], json!(["Dackel", "Kahn", "river"]));
    }
    let upload =
        server.upload_file(&[("source", "en"), ("target", "de"), ("glossary", &terms.to_string())], "a.txt", "dog");
    assert_eq!(server.download_file(&upload).body, "Dackel");

    for invalid in [json!(["dog"]), json!({"dog": 1}), json!("dog")] {
        translate(invalid).assert_error(400, "`glossary` must be an object");
    }
    for invalid in [json!({"dog": " "}), json!({"dog": "x".repeat(201)})] {
        translate(invalid).assert_error(400, "1 to 200 characters");
    }
}

#[test]
fn unchecked_target_language_produces_warning() {
    let test_directory = TestDirectory::new();
    test_directory.copy_model(MODEL, "model");
    let server = TestServer::start_in(test_directory, &["serve", "-m", "model"]);
    assert!(server.startup_log.contains("model declares no languages"), "{}", server.startup_log);
    let translate = |target| server.post("/translate", json!({"q": "red", "source": "en", "target": target}));
    let response = translate("fr").parse_json();
    assert_eq!([&response["translatedText"], &response["warnings"][0]["kind"]], ["rot", "unchecked_target"]);
    translate("zzz").assert_error(400, "zzz");
}

#[test]
fn bad_requests_name_their_cause() {
    let server = TestServer::start(&[]);
    let cases = [
        ("q", json!(null), "`q` is missing"),
        ("q", json!(""), "`q` is empty"),
        ("q", json!([]), "`q` is an empty list"),
        ("q", json!(["red", 1]), "`q` must be a string or a list"),
        ("q", json!(vec![""; 2049]), "the limit is 2048"),
        ("source", json!(null), "`source` is missing"),
        ("source", json!("fr"), "from \"fr\""),
        ("target", json!(7), "`target` must be a string"),
        ("target", json!("xx"), "to \"xx\""),
        ("target", json!("x".repeat(101)), "`target` is too long"),
        ("format", json!("x".repeat(9000)), "`format` is too long"),
        ("format", json!("pdf"), "`format` is unknown"),
        ("alternatives", json!(16), "`alternatives` must be a whole number from 0 to 15"),
        ("alternatives", json!("many"), "`alternatives` must be"),
    ];
    for (field, value, cause) in cases {
        let mut body = create_german_request("red");
        body[field] = value;
        server.post("/translate", body).assert_error(400, cause);
    }
    server
        .send_request("POST /translate", &["Content-Type: application/json"], "{\"q\":")
        .assert_error(400, "line 1 column 5");
    server
        .send_request("POST /translate", &["Content-Type: application/json"], "[".repeat(9999))
        .assert_error(400, "JSON");
    server.send_request("POST /translate", &[FORM], "q=r%F6d&source=en&target=de").assert_error(400, "UTF-8");
    server.send_request("POST /translate", &["Content-Type: text/xml"], "<q/>").assert_error(415, "text/xml");
    server.get("/translate").assert_error(400, "WebSocket");
    server.get("/detect").assert_error(405, "GET");
    server.get("/nowhere").assert_error(404, "route");
    assert_eq!(server.read_metric("tolka_model_bytes"), 0.0);
}

#[test]
fn file_format_is_selected_by_extension() {
    let (server, pair) = (TestServer::start(&[]), [("source", "auto"), ("target", "de")]);
    let upload = server.upload_file(&pair, "../my notes.TXT", "\u{FEFF}red\r\nfinds small dog\r\n");
    let file = server.download_file(&upload);
    assert_eq!(file.body, "\u{FEFF}rot\r\nklein findet Hund\r\n");
    assert!(file.head.contains("content-disposition: attachment; filename=\"my_notes.txt\""), "{file:?}");
    let subtitles = server.upload_file(&pair, "film.srt", "1\n00:00:01,000 --> 00:00:02,000\nred\n");
    assert_eq!(server.download_file(&subtitles).body, "1\n00:00:01,000 --> 00:00:02,000\nrot\n");
    server.upload_file(&pair, ".srt", "red").assert_error(400, "SubRip");

    server.upload_file(&[("file", "dog")], "a.txt", "red").assert_error(400, "`file` is repeated");
    server.upload_file(&pair, "a.news", "red").assert_error(400, ".txt, .html");
    server.upload_file(&pair, "a.txt", b"red\nr\xF6d").assert_error(400, "a.txt: line 2: not valid UTF-8");
    let latin1 =
        server.upload_file(&[("source", "en"), ("target", "de"), ("encoding", "latin1")], "a.txt", b"red\n\xA7 1");
    assert_eq!(server.download_file(&latin1).body, "rot\n§ 1");
    assert_eq!(server.download_file(&server.upload_file(&pair, "a.txt", b"\xFF\xFEr\0e\0d\0")).body, "\u{FEFF}rot");
    server.upload_file(&[("encoding", "klingon")], "a.txt", "red").assert_error(400, "`encoding` is not valid");
    server.upload_file(&pair, "a.pdf", "%PDF-1.7").assert_error(400, "PDF");
    server.upload_file(&pair, "a.docx", "red").assert_error(400, "not a Word document");
    server.post("/translate_file", create_german_request("red")).assert_error(400, "`file` is missing");
    server.get("/download_file/..%2Finput").assert_error(404, "no such file");
}

#[test]
fn embeddings_match_cli() {
    let server = TestServer::start(&["-m", EMBEDDER]);
    let send_request = |mut body: Value| {
        body["model"] = json!("bert-sentences");
        server.post("/v1/embeddings", body)
    };
    let printed = server.run_command(&["embed", "-m", EMBEDDER, "--json"], "the red door\ndog\n");
    let [door, dog] = [0, 1].map(|index| serde_json::from_str::<Value>(printed.lines().nth(index).unwrap()).unwrap());
    let tokens = door["tokens"].as_u64().unwrap() + dog["tokens"].as_u64().unwrap();
    let item =
        |index: usize, result: &Value| json!({"object": "embedding", "index": index, "embedding": result["vector"]});
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    let expected =
        json!({"object": "list", "data": [item(0, &door), item(1, &dog)], "model": EMBEDDER, "usage": usage});
    assert_eq!(send_request(json!({"input": ["the red door", "dog"]})).parse_json(), expected);

    let vector = |body| send_request(body).parse_json()["data"][0]["embedding"].take();
    let full: Vec<f32> = serde_json::from_value(dog["vector"].clone()).unwrap();
    let encoded = vector(json!({"input": "dog", "encoding_format": "base64"}));
    assert_eq!(
        BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap(),
        Vec::from_iter(full.iter().flat_map(|x| x.to_le_bytes()))
    );
    let short: [f32; 2] = serde_json::from_value(vector(json!({"input": "dog", "dimensions": 2}))).unwrap();
    let length = full[0].hypot(full[1]);
    assert!((short[0] - full[0] / length).abs() < 1e-6 && (short[1] - full[1] / length).abs() < 1e-6, "{short:?}");

    let words = std::fs::read_to_string(format!("{EMBEDDER}/vocab.txt")).unwrap();
    let [start, word, end] =
        ["[CLS]", "dog", "[SEP]"].map(|token| words.lines().position(|line| line == token).unwrap());
    // LangChain sends OpenAI's ids, which have no special tokens.
    for ids in [json!([word]), json!([[start, word, end], [word]])] {
        send_request(json!({"input": ids})).assert_error(400, "check_embedding_ctx_length=False");
    }
    for ids in [json!([[start, word, end]]), json!([start, word, end])] {
        assert_eq!(vector(json!({"input": ids})), dog["vector"]);
    }

    send_request(json!({"input": [start, 99_999, end]})).assert_error(400, "token id 99999");
    send_request(json!({"input": ["dog", [1]]})).assert_error(400, "`input` must be");
    send_request(json!({"input": "dog", "encoding_format": "hex"})).assert_error(400, "float or base64");
    let message = "`dimensions` must be a whole number from 1 to 8";
    let error = json!({"message": message, "type": "invalid_request_error", "param": "dimensions", "code": null});
    assert_eq!(send_request(json!({"input": "dog", "dimensions": 9})).body, json!({"error": error}).to_string());
}
