//! The memory budget covers bodies, parsed forms, work in flight and unsent responses.

use tungstenite::Message;

use super::*;

const RESERVED_BYTES: &str = "tolka_request_memory_bytes";
const QUEUED_REQUESTS: &str = "tolka_queue_places";
/// The bytes that an idle server reserves for the connection that reads the metrics.
const IDLE_BYTES: f64 = 32_768.0;

/// Creates a request whose glossary expands each of `term_count` letters to 800 bytes, without running a model.
fn create_expanding_request(term_count: usize) -> Value {
    let mut body = create_german_request("a ".repeat(term_count));
    body["glossary"] = json!({"a": "𝄞".repeat(200)});
    body
}

impl TestServer {
    fn open_socket(&self, query: &str) -> tungstenite::WebSocket<TcpStream> {
        tungstenite::client(format!("ws://{}/translate{query}", self.address), self.connect()).unwrap().0
    }

    #[cfg(target_os = "linux")]
    fn read_peak_memory_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    }
}

#[test]
fn response_is_reserved_until_it_has_been_sent() {
    let server = TestServer::start(&["--request-memory", "80"]);
    // 24 MB, which is more than the kernel's socket buffers take.
    let unread = server.start_post("/translate", create_expanding_request(30_000));
    unread.peek(&mut [0]).unwrap();
    assert_eq!(server.read_metric(QUEUED_REQUESTS), 0.0);
    assert!((24e6..24.3e6).contains(&server.read_metric(RESERVED_BYTES)));
    server.post("/translate", create_expanding_request(30_000)).assert_error(429, "memory budget of 80 MB");
    assert_eq!(server.post("/translate", create_german_request("red")).parse_json()["translatedText"], "rot");

    assert_eq!(Response::read(unread).parse_json()["translatedText"].as_str().unwrap().len(), 30_000 * 801);
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) == IDLE_BYTES);
}

#[test]
fn output_that_can_never_fit_the_budget_is_rejected() {
    let server = TestServer::start(&["--request-memory", "20"]);
    server.post("/translate", create_expanding_request(100_000)).assert_error(413, "more than 17 MB of memory");
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) == IDLE_BYTES);
}

#[test]
fn translated_file_is_reserved_while_it_is_stored() {
    let server = TestServer::start(&[]);
    server.upload_file(&[("source", "en"), ("target", "de")], "a.txt", "1\n".repeat(5000)).parse_json();
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) == IDLE_BYTES + 10_000.0);
}

#[test]
fn idle_websocket_holds_no_message_memory() {
    let server = TestServer::start(&[]);
    let (mut socket, message) = (server.open_socket(""), "\n".repeat(20_000));
    socket.send(Message::text(&message)).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text(&message));
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) == 2.0 * IDLE_BYTES);
}

#[test]
fn large_request_head_is_reserved_while_it_arrives() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    write!(client, "GET /health?{}", "x".repeat(60_000)).unwrap();
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) > 2.0 * IDLE_BYTES + 60_000.0);
    drop(client);
    server.wait_until(|server| server.read_metric(RESERVED_BYTES) == IDLE_BYTES);
}

/// A body of about `bytes` in one of the shapes that cost the most memory for their size.
#[cfg(target_os = "linux")]
fn generate_worst_case_body(shape: usize, rng: &mut fastrand::Rng, bytes: usize) -> String {
    let repeat = |unit: &str, bytes: usize| unit.repeat(bytes / json!(unit).to_string().len().saturating_sub(2));
    let line = ["a\n", "\n", "1\n", "a. ", "a", "{a} "][rng.usize(..6)];
    let markup = ["<wbr>", "<b></b>", "<p>a", "<br>", "<b>a</b>", "<img alt=a>"][rng.usize(..6)];
    let mut body = match shape {
        0 => create_german_request(vec![repeat(line, bytes / 2048 - 3); 2048]),
        1 => create_german_request(repeat(line, bytes)),
        2 => {
            json!({"q": format!("red {} dog", repeat(markup, bytes)), "source": "en", "target": "de", "format": "html"})
        }
        3 if rng.bool() => create_expanding_request(bytes / 2 - 1000),
        3 => {
            let mut body = create_expanding_request(0);
            body["q"] = json!(format!("red {}dog", "a ".repeat(1010)));
            body
        }
        4 => return format!("{{\"x\":[{}0]}}", "{\"\":0},".repeat(bytes / 7)),
        5 => return format!("{{\"q\":{}{}}}", "[".repeat(bytes / 2), "]".repeat(bytes / 2)),
        6 => return format!("{{\"q\":[{}\"\"]}}", "\"\",".repeat(bytes / 3)),
        7 => return format!("\"{}\"", "\x7F".repeat(bytes)),
        _ => return (0..bytes / 7).map(|index| format!("{index}&")).collect(),
    };
    body["alternatives"] = json!([0, 15][rng.usize(..2)]);
    body.to_string()
}

#[cfg(target_os = "linux")]
#[test]
fn worst_case_requests_stay_within_the_budget() {
    const JSON: &str = "Content-Type: application/json";
    const BODY_BYTES: usize = 300_000;
    const BUDGET_BYTES: usize = 24_000_000;
    /// The engine's caches, the shared window and the code that the first request did not run.
    const ENGINE_BYTES: usize = 16_000_000;

    let server = TestServer::start(&["--max-body", "400000", "--request-memory", "24", "--api-key", "k"]);
    let key = "Authorization: Bearer k";
    let read_metric = |series| sum_metric(&server.send_request("GET /metrics", &[key], "").body, series);
    let translate_word =
        || server.send_request("POST /translate", &[key], create_german_request("red").to_string()).parse_json();
    translate_word();
    let (initial_peak_bytes, mut rng) = (server.read_peak_memory_bytes(), fastrand::Rng::with_seed(16));
    for _ in 0..3 {
        // No client reads its response.
        let (mut clients, mut socket) = (Vec::new(), server.open_socket("?api_key=k"));
        socket.send(Message::text(["\n", "a\n"][rng.usize(..2)].repeat(BODY_BYTES / 2))).unwrap();
        let mut shapes: Vec<_> = (0..9).collect();
        rng.shuffle(&mut shapes);
        for shape in shapes {
            let headers = if shape >= 4 && rng.bool() { &[JSON][..] } else { &[JSON, key] };
            let headers = &headers[usize::from(shape == 8)..];
            clients.push(server.start_request(
                "POST /translate",
                headers,
                generate_worst_case_body(shape, &mut rng, BODY_BYTES),
            ));
            assert_eq!(translate_word()["translatedText"], "rot");
            assert!(read_metric(RESERVED_BYTES) <= BUDGET_BYTES as f64);
        }
        drop((clients, socket));
        server.wait_until(|_| read_metric(QUEUED_REQUESTS) == 0.0 && read_metric(RESERVED_BYTES) == IDLE_BYTES);
    }
    let growth_bytes = server.read_peak_memory_bytes() - initial_peak_bytes;
    assert!(growth_bytes < BUDGET_BYTES + ENGINE_BYTES, "the peak grew by {growth_bytes} bytes");
}
