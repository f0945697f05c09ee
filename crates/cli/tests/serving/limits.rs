//! Limits on size, queue length, time and memory; client disconnects, and shutdown.

use std::io::ErrorKind;

use super::*;

const QUEUE_SLOTS_METRIC: &str = "tolka_queue_places";

#[test]
fn body_size_limit_and_timeout_are_enforced() {
    let server = TestServer::start(&["--max-body", "100", "--timeout", "0.2"]);
    server.post("/translate", create_german_request("red ".repeat(1 << 20))).assert_error(413, "limit of 100 bytes");
    let mut chunked = server.connect();
    let chunks = format!("50\r\n{}\r\n", "x".repeat(0x50)).repeat(2);
    let head = "POST /detect HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked";
    write!(chunked, "{head}\r\n\r\n{chunks}0\r\n\r\n").unwrap();
    Response::read(chunked).assert_error(413, "limit of 100 bytes");
    server.send_request("POST /translate", &["Content-Length: 50"], "q=red").assert_error(408, "within 200ms");
}

#[test]
fn incomplete_bodies_share_a_limit_that_exempts_short_bodies() {
    let server = TestServer::start(&["--max-body", "200000", "--max-queue", "2"]);
    let stalled = server.start_request("POST /detect", &["Content-Length: 200000"], "q".repeat(199_999));
    let post_long_body = |server: &TestServer| server.post("/detect", json!({"q": "red ".repeat(20_000)}));
    // The request that arrives second is rejected.
    stalled.set_nonblocking(true).unwrap();
    server.wait_until(|server| post_long_body(server).status == 429 || stalled.peek(&mut [0]).is_ok());
    assert_eq!(server.post("/translate", create_german_request("red")).status, 200);
    drop(stalled);
    server.wait_until(|server| post_long_body(server).status == 200);
}

#[test]
fn connection_above_max_connections_waits() {
    let server = TestServer::start(&["--max-connections", "1"]);
    let (socket, _) = tungstenite::client(format!("ws://{}/translate", server.address), server.connect()).unwrap();
    let waiting = server.start_request("GET /health", &[], "");
    waiting.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert!(waiting.peek(&mut [0]).is_err());
    drop(socket);
    waiting.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert_eq!(Response::read(waiting).status, 200);
}

#[test]
fn write_timeout_closes_connection() {
    let server = TestServer::start(&["--timeout", "0.2"]);
    let mut client = server.connect();
    client.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
    let requests = "GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(1000);
    let error = std::iter::repeat_with(|| client.write_all(requests.as_bytes())).find_map(Result::err).unwrap();
    assert!(![ErrorKind::WouldBlock, ErrorKind::TimedOut].contains(&error.kind()), "{error}");
}

#[cfg(unix)]
#[test]
fn stalled_body_does_not_block_shutdown() {
    let server = TestServer::start(&[]);
    let mut stalled = server.start_request("POST /translate", &["Content-Length: 50", "Expect: 100-continue"], "");
    stalled.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    server.terminate();
    Response::read(stalled).assert_error(503, "stopping");
    server.wait_for_exit();
}

#[test]
fn slow_request_times_out() {
    let server = TestServer::start(&["--timeout", "2"]);
    let timed_out = server.post("/translate", create_german_request(create_long_text()));
    timed_out.assert_error(503, "limit of 2s");
    assert!(timed_out.head.contains("retry-after: 1"));
    server.wait_until(|server| server.read_metric(QUEUE_SLOTS_METRIC) == 0.0);
}

#[test]
fn full_queue_rejects_until_client_disconnects() {
    let server = TestServer::start(&["--max-queue", "4"]);
    let client = server.start_post("/translate", create_german_request(create_long_text()));
    server.wait_until(|server| server.read_metric(QUEUE_SLOTS_METRIC) == 4.0);
    let rejected = server.post("/translate", create_german_request("red"));
    rejected.assert_error(429, "queue of 4 permits is full");
    assert!(rejected.head.contains("retry-after: 1"));
    assert_eq!([server.get("/health").status, server.get("/languages").status], [200; 2]);

    drop(client);
    server.wait_until(|server| server.read_metric(QUEUE_SLOTS_METRIC) == 0.0);
    assert_eq!(server.read_metric("tolka_requests_total{route=\"/translate\",status=\"499\"}"), 1.0);
    assert_eq!(server.read_metric("tolka_translated_tokens_total"), 0.0);
    assert_eq!(server.post("/translate", create_german_request("red")).parse_json()["translatedText"], "rot");
}

#[test]
fn short_request_is_not_blocked_by_long_request() {
    let server = TestServer::start(&[]);
    let _long = server.start_post("/translate", create_german_request(create_long_text()));
    server.wait_until(|server| server.read_metric("tolka_model_bytes") > 0.0);
    for _ in 0..3 {
        assert_eq!(server.post("/translate", create_german_request("red")).parse_json()["translatedText"], "rot");
    }
    assert!(server.read_metric(QUEUE_SLOTS_METRIC) > 0.0);
}

#[test]
fn models_are_evicted_to_fit_memory_budget() {
    let models = ["nl", "fr", "it"].map(|target| format!("--model=en:{target}={MODEL}"));
    let start = |megabytes: &str| TestServer::start(&[&models[0], &models[1], &models[2], "--memory", megabytes]);
    let start_translation = |server: &TestServer, target: &str, q: &str| {
        server.start_post("/translate", json!({"q": q, "source": "en", "target": target}))
    };
    let server = start("4000");
    assert_eq!(Response::read(start_translation(&server, "de", "red")).status, 200);
    let model_bytes = server.read_metric("tolka_model_bytes");

    let server = start(&(1.5 * model_bytes / 1e6).round().to_string());
    // A canceled request releases its model.
    let long = start_translation(&server, "it", &create_long_text());
    server.wait_until(|server| server.read_metric("tolka_model_bytes") == model_bytes);
    let clients = ["de", "nl", "fr", "de", "nl", "fr"].map(|target| start_translation(&server, target, "red"));
    drop(long);
    for client in clients {
        assert_eq!(Response::read(client).parse_json()["translatedText"], "rot");
        assert!(server.read_metric("tolka_model_bytes") <= model_bytes);
    }

    let server = start("1");
    Response::read(start_translation(&server, "de", "red")).assert_error(500, "budget");
}

#[cfg(unix)]
#[test]
fn accepted_requests_complete_after_sigterm() {
    let server = TestServer::start(&[]);
    let clients =
        [(); 4].map(|()| server.start_post("/translate", create_german_request("finds small dog\n".repeat(200))));
    let (_idle, mut slow_client) = (server.connect(), server.connect());
    slow_client.write_all(b"GET /hea").unwrap();
    server.wait_until(|server| {
        let metrics = server.get("/metrics").body;
        sum_metric(&metrics, QUEUE_SLOTS_METRIC) + sum_metric(&metrics, "tolka_requests_total{route=\"/translate\"")
            == 4.0
    });
    server.terminate();
    // This is shorter than the idle connection timeout.
    slow_client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(slow_client.read(&mut [0]).unwrap(), 0);
    for client in clients {
        assert_eq!(Response::read(client).parse_json()["translatedText"], "klein findet Hund\n".repeat(200));
    }
    assert!(server.wait_for_exit().contains("stopping"));
}
