//! An interrupted download from a mock hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use super::{ROOT, TestDirectory};

const DISCONNECT_OFFSET: usize = 50_000;

/// Serves the files of the T5 fixture, and sends the start offset of each request to `offsets`. A response from offset
/// 0 is truncated at `DISCONNECT_OFFSET`.
fn send_response(mut stream: TcpStream, offsets: &Sender<usize>) {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let name = head[0].split(' ').nth(1).unwrap().splitn(6, '/').last().unwrap();
    let range = |line: &String| line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok();
    let offset = head.iter().find_map(range).unwrap_or(0);
    offsets.send(offset).unwrap();
    let (status, file) = match fs::read(format!("{ROOT}/fixtures/t5/{name}")) {
        Ok(file) if offset == 0 => ("200 OK".into(), file),
        Ok(file) => (format!("206 Partial\r\nContent-Range: bytes {offset}-{}/{}", file.len() - 1, file.len()), file),
        Err(_) => ("404 Not Found\r\nX-Error-Code: EntryNotFound".into(), Vec::new()),
    };
    let (commit, length) = ("0123456789".repeat(4), file.len() - offset);
    let headers = format!("X-Repo-Commit: {commit}\r\nETag: \"of-{name}\"\r\nContent-Length: {length}");
    write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
    if head[0].starts_with("GET") {
        stream.write_all(if offset == 0 { &file[..length.min(DISCONNECT_OFFSET)] } else { &file[offset..] }).unwrap();
    }
}

#[test]
fn interrupted_download_resumes_and_is_cached() {
    let (test_directory, hub, (sender, offsets)) =
        (TestDirectory::new(), TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || hub.incoming().for_each(|stream| send_response(stream.unwrap(), &sender)));
    test_directory.write_file("in.txt", "red dog\n");
    let translate = |model: &str| {
        let mut command =
            test_directory.create_command(&["translate", "-m", model, "--to", "de", "--precision", "f32", "in.txt"]);
        // Isolate the test from the developer's proxy, token and cache.
        command.env_clear().envs([("HF_ENDPOINT", &*endpoint), ("HF_HOME", "hub"), ("TOLKA_CACHE", "plans")]);
        let output = command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root))).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let expected = translate(&format!("{ROOT}/fixtures/t5"));
    assert_eq!(expected.0, Some(0));

    assert_eq!(translate("owner/model").1, expected.1);
    assert_eq!(offsets.try_iter().max(), Some(DISCONNECT_OFFSET));
    assert_eq!(translate("owner/model"), expected);
    assert_eq!(offsets.try_iter().count(), 0);
}
