//! Access control: origins, hosts, the API key and the model list.

use super::*;

const TRANSLATE: &str = "POST /translate?q=red&source=en&target=de";

#[test]
fn cross_origin_request_is_rejected_unless_allowed() {
    let server = TestServer::start(&["--allow-origin", "https://app.example/", "--allow-host", "mt.example"]);
    assert!(server.address.starts_with("127.0.0.1:"));
    let port = server.address.rsplit(':').next().unwrap();
    let disallowed_origins =
        ["https://other.example", "https://app.example.org", "http://app.example", "http://127.0.0.1", "null"];
    for origin in disallowed_origins.map(|origin| format!("Origin: {origin}")) {
        for request in [TRANSLATE, "OPTIONS /translate", "GET /languages"] {
            let response = server.send_request(request, &[&origin], "");
            response.assert_error(403, "--allow-origin");
            assert!(!response.head.contains("access-control"));
        }
    }
    server
        .send_request("GET /languages", &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: script"], "")
        .assert_error(403, "embed");
    // With DNS rebinding, the origin matches the host, so the host itself must be checked.
    for name in ["other.example", "localhost.other.example", "127.0.0.1.other.example"] {
        let (host, origin) = (format!("Host: {name}:{port}"), format!("Origin: http://{name}:{port}"));
        server.send_request(TRANSLATE, &[&host, &origin], "").assert_error(403, "--allow-host");
        server.send_request("GET /metrics", &[&host], "").assert_error(403, "--allow-host");
    }
    assert_eq!(server.read_metric("tolka_model_bytes"), 0.0);

    assert_eq!(
        server.send_request("GET /", &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], "").status,
        200
    );
    for name in ["localhost", "127.0.0.1", "[::1]", "MT.example"] {
        let (host, origin) = (format!("Host: {name}:{port}"), format!("Origin: http://{name}:{port}"));
        assert_eq!(server.send_request(TRANSLATE, &[&host, &origin], "").status, 200);
    }
    let allowed = ["Origin: https://app.example", "Access-Control-Request-Headers: authorization"];
    for (request, status) in [(TRANSLATE, 200), ("POST /translate", 400), ("OPTIONS /translate", 204)] {
        let response = server.send_request(request, &allowed, "");
        assert!(
            response.status == status && response.head.contains("allow-origin: https://app.example\r"),
            "{response:?}"
        );
        assert!(response.head.contains("access-control-allow-headers: authorization"));
    }
}

#[test]
fn api_key_is_required_except_for_health_and_downloads() {
    let server = TestServer::start(&["--api-key", "open sesame"]);
    let description = server.get("/openapi.json?api_key=open+sesame").parse_json();
    let mut requests = ["GET /", "GET /openapi.json", "GET /nowhere", "OPTIONS /detect"].map(String::from).to_vec();
    for (path, methods) in description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !["/health", "/download_file/{id}"].contains(&path.as_str()))
    {
        let path = path.replace(['{', '}'], "");
        requests.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(requests.len() > 12);
    for request in &requests {
        server.send_request(request, &[], "").assert_error(401, "key is needed");
        server.send_request(request, &[], "{").assert_error(401, "key is needed");
        server.send_request(request, &["Authorization: Bearer open"], "").assert_error(401, "key is wrong");
        server.send_request(request, &[], "api_key=open+sesame2").assert_error(403, "key is wrong");
        assert!(![401, 403].contains(&server.send_request(request, &["Authorization: Bearer open sesame"], "").status));
    }
    assert_eq!(server.get("/health").parse_json(), json!({"status": "ok"}));

    // `me:open sesame`
    assert_eq!(server.send_request("GET /", &["Authorization: Basic bWU6b3BlbiBzZXNhbWU="], "").status, 200);
    assert_eq!(server.send_request("GET /languages", &[], "api_key=open+sesame").status, 200);
    assert_eq!(server.post("/detect", json!({"q": "red", "api_key": "open sesame"})).status, 200);
    let upload = server.upload_file(&[("source", "en"), ("target", "de"), ("api_key", "open sesame")], "a.txt", "red");
    assert!(!upload.body.contains("sesame"), "{upload:?}");
    assert_eq!(server.download_file(&upload).body, "rot");
    server.get("/download_file/a.txt").assert_error(404, "no such file");

    let empty = server
        .test_directory
        .create_command(&["serve", "-m", MODEL, "--port", "0"])
        .env("TOLKA_API_KEY", "")
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(empty.stderr).unwrap(), "tolka: the API key is empty\n");
}

#[test]
fn unlisted_model_is_rejected() {
    let server = TestServer::start(&["-m", EMBEDDER]);
    server.test_directory.copy_model(MODEL, "unlisted");
    let embed = |model: &str| server.post("/v1/embeddings", json!({"model": model, "input": "red"}));
    for name in ["unlisted", T5, &format!("{EMBEDDER}/../mpnet-sentences"), "someone/model", ".."] {
        embed(name).assert_error(404, "is not among the models");
    }
    embed(MODEL).assert_error(400, "does not embed");
    assert!(server.get("/v1/models/someone/model").body.contains("model_not_found"));
    let models = server.get("/v1/models").parse_json();
    assert_eq!([0, 1, 2].map(|index| models["data"][index]["id"].as_str()), [Some(MODEL), Some(EMBEDDER), None]);
    assert_eq!(server.get(&format!("/v1/models/{EMBEDDER}")).parse_json(), models["data"][1]);
    assert_eq!(server.read_metric("tolka_model_bytes"), 0.0);
}

#[test]
fn log_contains_server_errors_and_no_request_text() {
    let test_directory = TestDirectory::new();
    test_directory.copy_model(MODEL, "broken");
    let server =
        TestServer::start_in(test_directory, &["serve", "-m", "en:de=broken", "-m", &format!("en:nl={MODEL}")]);
    server.test_directory.write_file("broken/model.npz", "");
    let translate =
        |target| server.post("/translate?note=secret", json!({"q": "secret", "source": "en", "target": target}));
    let failure = translate("de");
    assert!(failure.status == 500 && !failure.body.contains("model.npz"), "{failure:?}");
    assert_eq!([translate("nl").status, translate("secret").status, server.get("/secret").status], [200, 400, 404]);
    assert!(!server.get("/metrics").body.contains("secret"));
    server.terminate();
    let log = server.wait_for_exit();
    assert!(log.contains("model.npz") && !log.contains("secret"), "{log}");
}

#[test]
fn api_key_is_trimmed_and_invalid_allow_host_is_rejected() {
    let server = TestServer::start(&["--api-key", "k\r\n"]);
    assert_eq!(server.send_request("GET /languages", &["Authorization: Bearer k"], "").status, 200);
    for name in ["mt.example.org:8443", "https://mt.example.org", "*.example.org", "a.example.org,b.example.org"] {
        let (status, _, message) = server.test_directory.run(&["serve", "-m", "absent", "--allow-host", name]);
        assert!(status == 1 && message.contains("--allow-host"), "{message}");
    }
}
