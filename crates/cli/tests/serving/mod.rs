//! Tests `tolka serve` and `tolka marian server` with clients on the loopback interface.

mod guards;
mod limits;
mod memory;
mod protocols;
mod routes;
mod sockets;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command};
use std::time::Duration;

use serde_json::{Value, json};

use super::{MODEL, TestDirectory};

/// It declares English to German and English to French.
const T5: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/t5");
const EMBEDDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tolka/tests/fixtures/families/bert-sentences");
/// Prevents an unresponsive server from hanging the tests.
const TEST_TIMEOUT: Duration = Duration::from_secs(300);

struct TestServer {
    test_directory: TestDirectory,
    process: Child,
    log: BufReader<ChildStderr>,
    /// The log up to and including the "listening on" line.
    startup_log: String,
    address: String,
}

#[derive(Debug)]
struct Response {
    status: u16,
    /// The status line and headers, in lowercase.
    head: String,
    body: String,
}

impl TestServer {
    /// Serves the Marian model as English to German, with the additional arguments `args`.
    fn start(args: &[&str]) -> Self {
        Self::start_in(TestDirectory::new(), &[&["serve", "-m", &format!("en:de={MODEL}")], args].concat())
    }

    fn start_in(test_directory: TestDirectory, args: &[&str]) -> Self {
        let mut process = test_directory.create_command(args).args(["--port", "0", "--threads", "1"]).spawn().unwrap();
        let (mut log, mut startup_log) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        while !startup_log.contains("listening on") {
            assert!(log.read_line(&mut startup_log).unwrap() > 0, "{startup_log}");
        }
        let address = startup_log.rsplit("http://").next().unwrap().trim().into();
        Self { test_directory, process, log, startup_log, address }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream
    }

    /// Sends a request such as `GET /health`. `headers` may replace the host and the length.
    fn start_request(&self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> TcpStream {
        let default_headers = [format!("Host: {}", self.address), format!("Content-Length: {}", body.as_ref().len())];
        let is_absent =
            |line: &&String| !headers.iter().any(|header| header.starts_with(&line[..line.find(' ').unwrap()]));
        let lines: Vec<_> =
            default_headers.iter().filter(is_absent).map(String::as_str).chain(headers.iter().copied()).collect();
        let head = format!("{request} HTTP/1.1\r\nConnection: close\r\n{}\r\n\r\n", lines.join("\r\n"));
        let mut stream = self.connect();
        stream.write_all(&[head.as_bytes(), body.as_ref()].concat()).unwrap();
        stream
    }

    fn send_request(&self, request: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Response {
        Response::read(self.start_request(request, headers, body))
    }

    fn get(&self, path: &str) -> Response {
        self.send_request(&format!("GET {path}"), &[], "")
    }

    fn start_post(&self, path: &str, body: Value) -> TcpStream {
        self.start_request(&format!("POST {path}"), &["Content-Type: application/json"], body.to_string())
    }

    fn post(&self, path: &str, body: Value) -> Response {
        Response::read(self.start_post(path, body))
    }

    /// Uploads a file as `multipart/form-data`.
    fn upload_file(&self, fields: &[(&str, &str)], name: &str, contents: impl AsRef<[u8]>) -> Response {
        let part = |name: &str| format!("--cut\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
        let mut head: String =
            fields.iter().map(|(name, value)| part(&format!("\"{name}\"")) + value + "\r\n").collect();
        head += &part(&format!("\"file\"; filename=\"{name}\""));
        let body = [head.as_bytes(), contents.as_ref(), b"\r\n--cut--\r\n"].concat();
        self.send_request("POST /translate_file", &["Content-Type: multipart/form-data; boundary=cut"], body)
    }

    /// Fetches the URL in the response `upload`.
    fn download_file(&self, upload: &Response) -> Response {
        let url = upload.parse_json()["translatedFileUrl"].as_str().unwrap().to_owned();
        self.get(url.strip_prefix(&format!("http://{}", self.address)).unwrap())
    }

    /// Returns the sum of the metrics whose names start with `series`.
    fn read_metric(&self, series: &str) -> f64 {
        sum_metric(&self.get("/metrics").body, series)
    }

    fn wait_until(&self, condition: impl Fn(&Self) -> bool) {
        let start = std::time::Instant::now();
        while !condition(self) {
            assert!(start.elapsed() < TEST_TIMEOUT);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn terminate(&self) {
        let status = Command::new("sh").arg("-c").arg(format!("kill -TERM {}", self.process.id())).status();
        assert!(status.unwrap().success());
    }

    /// Asserts that the process exits successfully, and returns the log after `startup_log`.
    fn wait_for_exit(mut self) -> String {
        let mut log = String::new();
        self.log.read_to_string(&mut log).unwrap();
        assert!(self.process.wait().unwrap().success(), "{log}");
        log
    }

    /// Runs a text command on `input`, and returns its standard output.
    fn run_command(&self, args: &[&str], input: &str) -> String {
        self.test_directory.write_file("input", input);
        let (status, output, stderr) = self.test_directory.run(&[args, &["--threads", "1", "input"]].concat());
        assert_eq!(status, 0, "{stderr}");
        output
    }
}

impl TestDirectory {
    /// Copies the files of the directory `model` to `to`.
    fn copy_model(&self, model: &str, to: &str) {
        let directory = self.0.path().join(to);
        std::fs::create_dir_all(&directory).unwrap();
        for file in std::fs::read_dir(model).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), directory.join(file.file_name())).unwrap();
        }
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Response {
    fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    #[track_caller]
    fn parse_json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// Asserts the `status` and `cause` of an error in LibreTranslate's or OpenAI's format.
    #[track_caller]
    fn assert_error(&self, status: u16, cause: &str) {
        let error = &serde_json::from_str::<Value>(&self.body).unwrap()["error"];
        let message = error.as_str().or(error["message"].as_str()).unwrap_or_default();
        assert!(self.status == status && message.contains(cause), "{self:?}");
    }
}

fn sum_metric(metrics: &str, series: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn create_german_request(q: impl Into<Value>) -> Value {
    json!({"q": q.into(), "source": "en", "target": "de"})
}

/// Returns a text that takes a long time to translate.
fn create_long_text() -> String {
    "under boat sees boat a sees is river\n".repeat(50_000)
}
