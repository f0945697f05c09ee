//! The models that `translate` selects without `-m`, from a hub on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::TestDirectory;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/hf-marian");
/// Each is `MODEL` with the `source_lang` and `target_lang` of the published one.
const REPOSITORIES: [(&str, &str, &str); 5] = [
    ("opus-mt-en-de", "en", "de"),
    ("opus-mt-en-zh", "eng", "zho"),
    ("opus-mt-zh-en", "zho", "eng"),
    ("opus-mt-ROMANCE-en", "ROMANCE", "en"),
    ("opus-mt-tc-big-en-pt", "en", "pt"),
];

fn read_repository_file(repository: &str, file: &str) -> Result<Vec<u8>, &'static str> {
    let entry = REPOSITORIES.iter().find(|(name, ..)| *name == repository);
    let (_, source, target) = entry.ok_or("401 Unauthorized\r\nX-Error-Code: RepoNotFound")?;
    let bytes = fs::read(format!("{MODEL}/{file}")).map_err(|_| "404 Not Found\r\nX-Error-Code: EntryNotFound")?;
    if file != "tokenizer_config.json" {
        return Ok(bytes);
    }
    let mut config: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    (config["source_lang"], config["target_lang"]) = ((*source).into(), (*target).into());
    Ok(config.to_string().into_bytes())
}

fn send_response(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request_line = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().swap_remove(0);
    let path: Vec<_> = request_line.split(' ').nth(1).unwrap().splitn(6, '/').collect();
    let (status, body) = match read_repository_file(path[2], path[5]) {
        Ok(body) => ("200 OK", body),
        Err(status) => (status, Vec::new()),
    };
    let (commit, length) = ("0123456789".repeat(4), body.len());
    let headers = format!("X-Repo-Commit: {commit}\r\nETag: \"of-{}\"\r\nContent-Length: {length}", path[5]);
    write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").unwrap();
    if request_line.starts_with("GET") {
        stream.write_all(&body).unwrap();
    }
}

/// Starts a hub that handles each connection with `handle`, and returns its URL.
fn start_hub(handle: fn(TcpStream)) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(|stream| handle(stream.unwrap())));
    endpoint
}

/// Translates one line, and returns the output or the error message.
fn translate(test_directory: &TestDirectory, variable: (&str, &str), args: &[&str]) -> Result<String, String> {
    test_directory.write_file("in.txt", "red dog\n");
    let mut command =
        test_directory.create_command(&[&["translate", "--precision", "f32", "--raw", "in.txt"], args].concat());
    // Isolate the test from the developer's proxy, token and cache.
    command.env_clear().envs([variable, ("HF_HOME", "hub"), ("TOLKA_CACHE", "plans")]);
    let output = command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root))).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

fn list_cached_models(test_directory: &TestDirectory) -> Vec<String> {
    let entries = fs::read_dir(test_directory.0.path().join("hub/hub")).unwrap().map(Result::unwrap);
    let names = entries.filter(|entry| entry.path().join("refs").exists()).map(|entry| entry.file_name());
    let mut names: Vec<_> = names.map(|name| name.to_str().unwrap().replace("models--Helsinki-NLP--", "")).collect();
    names.sort();
    names
}

#[test]
fn language_code_variants_select_the_hub_model() {
    let endpoint = start_hub(send_response);
    for (from, to, expected_model) in [
        ("eng", "deu", "opus-mt-en-de"),
        ("en-US", "zh-CN", "opus-mt-en-zh"),
        ("zh-Hant", "en_GB", "opus-mt-zh-en"),
        ("en", "pt-BR", "opus-mt-tc-big-en-pt"),
    ] {
        let test_directory = TestDirectory::new();
        translate(&test_directory, ("HF_ENDPOINT", &endpoint), &["--from", from, "--to", to]).unwrap();
        assert_eq!(list_cached_models(&test_directory), [expected_model]);
    }
}

#[test]
fn pair_without_a_model_pivots_through_english_online_and_offline() {
    let (test_directory, endpoint, args) =
        (TestDirectory::new(), start_hub(send_response), ["--from", "pt-BR", "--to", "deu"]);
    let output = translate(&test_directory, ("HF_ENDPOINT", &endpoint), &args).unwrap();
    assert_eq!(list_cached_models(&test_directory), ["opus-mt-ROMANCE-en", "opus-mt-en-de"]);

    let offline = ("HF_HUB_OFFLINE", "1");
    test_directory.write_file("source.txt", "red dog\n");
    let run_model = |file| test_directory.run(&["translate", "-m", MODEL, "--precision", "f32", "--raw", file]).1;
    test_directory.write_file("english.txt", run_model("source.txt"));
    assert_eq!(output, run_model("english.txt"));
    assert_eq!(translate(&test_directory, offline, &args).as_ref(), Ok(&output));

    let broken_hub = start_hub(|mut stream| {
        BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    });
    assert_eq!(translate(&test_directory, ("HF_ENDPOINT", &broken_hub), &args), Ok(output));
    let message =
        translate(&test_directory, ("HF_ENDPOINT", &broken_hub), &["--from", "zh", "--to", "de"]).unwrap_err();
    assert!(message.contains("opus-mt-zh-de") && message.contains("400"), "{message}");
}

#[test]
fn pair_without_a_route_suggests_the_model_flag() {
    let (test_directory, endpoint) = (TestDirectory::new(), start_hub(send_response));
    for (from, to, expected) in [
        ("en", "fi", "name one with -m: Helsinki-NLP/opus-mt-en-fi"),
        ("fi", "de", "name one with -m: Helsinki-NLP/opus-mt-fi-en"),
        ("en-US", "en-GB", "name one with -m: both are the same language"),
        ("en", "german", "--to \"german\" is not an ISO 639 code"),
    ] {
        let message =
            translate(&test_directory, ("HF_ENDPOINT", &endpoint), &["--from", from, "--to", to]).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
