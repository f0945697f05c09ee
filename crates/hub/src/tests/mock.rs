//! A hub on the loopback interface. Like the real one, it redirects small files to itself and large ones to storage.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

pub const MODEL: &str = "owner/model";
pub const REVOKED_TOKEN: &str = "revoked";
pub const SHARDS: [&str; 2] = ["model-1.safetensors", "model-2.safetensors"];
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The content of every file in storage, and its SHA-256 from FIPS 180-2.
pub const WEIGHTS: &[u8] = b"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
pub const WEIGHTS_SHA256: &str = "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1";
/// The number of bytes that a transfer delivers before it is truncated or stalls.
pub const PARTIAL_BYTE_COUNT: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FailureMode {
    #[default]
    None,
    Truncate,
    Stall,
    Corrupt,
    TooLong,
    /// Each transfer starts at offset 0 and is truncated.
    IgnoresRanges,
    /// A mirror that returns this status for a missing file, with no error code.
    BareStatus(u16),
    /// The storage sends no byte of the body.
    Empty,
    EtagIsPath,
    CommitIsPath,
    RedirectLoop,
    Disconnect,
}

#[derive(Clone)]
pub struct Request {
    pub to_storage: bool,
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct State {
    /// A small file's content is its name.
    pub files: Vec<&'static str>,
    pub failure_mode: FailureMode,
    pub requests: Vec<Request>,
    /// Files whose content is not their name.
    pub contents: BTreeMap<&'static str, &'static str>,
    /// The commit of each revision, keyed by the URL-encoded revision.
    pub revisions: BTreeMap<&'static str, &'static str>,
    /// Pairs of a path suffix and a response head (status line and headers). Each is used for one matching request. An
    /// empty head closes the connection.
    pub scripted_responses: Vec<(&'static str, &'static str)>,
    pub has_api: bool,
    storage: String,
}

pub struct MockHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn new(files: &[&'static str]) -> Self {
        let revisions = [("main", COMMIT), (COMMIT, COMMIT)].into();
        let state = Arc::new(Mutex::new(State { files: files.into(), revisions, ..State::default() }));
        state.lock().unwrap().storage = listen(state.clone(), true);
        Self { url: listen(state.clone(), false), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }
}

fn listen(state: Arc<Mutex<State>>, to_storage: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || serve(&stream, &state, to_storage));
        }
    });
    url
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>, to_storage: bool) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    let headers = lines.filter_map(|line| line.split_once(": ").map(|(key, value)| (key.to_lowercase(), value.into())));
    let request = Request { to_storage, method: method.into(), path: path.into(), headers: headers.collect() };
    let (failure_mode, (head, mut body)) = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let response = match state.scripted_responses.iter().position(|(suffix, _)| path.ends_with(suffix)) {
            Some(index) => (state.scripted_responses.remove(index).1.into(), Vec::new()),
            None if to_storage => build_storage_response(&request, state.failure_mode),
            None => build_hub_response(&request, &state),
        };
        (state.failure_mode, response)
    };
    if failure_mode == FailureMode::Disconnect || head.is_empty() {
        return Ok(());
    }
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    if method == "HEAD" || to_storage && failure_mode == FailureMode::Empty {
        body.clear();
    } else if to_storage
        && matches!(failure_mode, FailureMode::Truncate | FailureMode::Stall | FailureMode::IgnoresRanges)
    {
        body.truncate(PARTIAL_BYTE_COUNT);
    }
    stream.write_all(&[head.as_bytes(), &body].concat())?;
    if failure_mode == FailureMode::Stall {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

fn build_hub_response(request: &Request, state: &State) -> (String, Vec<u8>) {
    let path = &*request.path;
    let (revision, file) = path.split_once("/resolve/").and_then(|(_, rest)| rest.split_once('/')).unwrap_or_default();
    let commit = if state.failure_mode == FailureMode::CommitIsPath {
        Some(&"../../escaped")
    } else {
        state.revisions.get(revision)
    };
    let respond = |status, extra_headers: String, body: &str| {
        (format!("{status}\r\nX-Repo-Commit: {}{extra_headers}", commit.unwrap_or(&"")), body.into())
    };
    let redirect = |target: &str| respond("307 Moved", format!("\r\nLocation: {target}"), "This text is not the file.");
    let reject = |head: &str| (head.into(), Vec::new());
    match state.failure_mode {
        FailureMode::RedirectLoop => redirect(path),
        _ if request.headers.get("authorization").is_some_and(|value| value.ends_with(REVOKED_TOKEN)) => {
            reject("401 Unauthorized\r\nX-Error-Message: Invalid credentials in Authorization header")
        }
        _ if path.starts_with(&format!("/api/models/{MODEL}/tree/")) && state.has_api => {
            let entries = state.files.iter().map(|file| serde_json::json!({"type": "file", "path": file}));
            ("200 OK".into(), serde_json::to_vec(&entries.collect::<Vec<_>>()).unwrap())
        }
        _ if path.starts_with("/api/") => reject("404 Not Found"),
        _ if !path.contains(&format!("/{MODEL}/resolve/")) => reject("401 Unauthorized"),
        _ if commit.is_none() => reject("404 Not Found\r\nX-Error-Code: RevisionNotFound"),
        FailureMode::BareStatus(status) if !state.files.contains(&file) => reject(&format!("{status} Error")),
        _ if !state.files.contains(&file) => respond("404 Not Found", "\r\nX-Error-Code: EntryNotFound".into(), ""),
        _ if file.ends_with(".safetensors") || file.ends_with(".bin") => {
            let linked = format!("X-Linked-Etag: \"{WEIGHTS_SHA256}\"\r\nX-Linked-Size: {}", WEIGHTS.len());
            respond("302 Found", format!("\r\n{linked}\r\nLocation: {}/blob?signature=1", state.storage), "Found.")
        }
        _ if !path.starts_with("/cached/") => redirect(&format!("/cached{path}")),
        FailureMode::EtagIsPath => respond("200 OK", "\r\nETag: \"../../escaped\"".into(), file),
        _ if file.ends_with(".onnx") => {
            let (head, _) = respond("200 OK", "\r\nETag: \"hash-of-graph\"".into(), "");
            (head, include_bytes!("../../tests/fixtures/external.onnx").into())
        }
        _ if file.ends_with(".index.json") => {
            let index = serde_json::json!({"weight_map": {"a": SHARDS[0], "b": SHARDS[1], "c": SHARDS[0]}});
            respond("200 OK", "\r\nETag: \"hash-of-index\"".into(), &index.to_string())
        }
        _ => {
            let content = state.contents.get(file).unwrap_or(&file);
            respond("200 OK", format!("\r\nETag: W/\"hash-of-{}\"", file.replace('/', "-")), content)
        }
    }
}

fn build_storage_response(request: &Request, failure_mode: FailureMode) -> (String, Vec<u8>) {
    let content = match failure_mode {
        FailureMode::Corrupt => WEIGHTS.to_ascii_uppercase(),
        FailureMode::TooLong => WEIGHTS.repeat(2),
        _ => WEIGHTS.into(),
    };
    let Some(range) = request
        .headers
        .get("range")
        .filter(|_| !matches!(failure_mode, FailureMode::IgnoresRanges | FailureMode::TooLong))
    else {
        return ("200 OK".into(), content);
    };
    let start: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
    let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
    (format!("206 Partial Content\r\nContent-Range: {range}"), content[start..].into())
}
