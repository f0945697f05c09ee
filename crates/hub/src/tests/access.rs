//! Tokens and proxies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use tempfile::TempDir;
use tolka_formats::Error;

use super::mock::{FailureMode, REVOKED_TOKEN};
use super::{T5, TestContext, assert_contains, create_settings, list_files};

#[test]
fn token_is_sent_only_to_hub() {
    let context = TestContext::with_variables(&T5, &[("HF_TOKEN", "secret\n")]);
    context.fetch(FailureMode::None).unwrap();
    let requests = context.hub.take_requests();
    assert!(requests.iter().any(|request| request.to_storage && request.method == "GET"));
    for request in requests {
        let expected = (!request.to_storage).then_some("Bearer secret");
        assert_eq!(request.headers.get("authorization").map(String::as_str), expected, "{}", request.path);
    }
}

#[test]
fn revoked_token_is_dropped_for_public_model_and_reported_for_private_model() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("token");
    fs::write(&path, REVOKED_TOKEN).unwrap();
    let context = TestContext::with_variables(&T5, &[("HF_TOKEN_PATH", path.to_str().unwrap())]);
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), T5);
    assert_eq!(
        context.hub.take_requests().iter().filter(|request| request.headers.contains_key("authorization")).count(),
        1
    );

    let message = context.fetch_by_name("owner/private").unwrap_err().to_string();
    assert_contains(&message, &format!("the token in {}, which was rejected", path.display()));
    assert!(!message.contains("HF_TOKEN") && !message.contains(REVOKED_TOKEN), "{message}");
}

#[test]
fn only_a_missing_repository_is_model_not_found() {
    for (head, is_not_found, cause) in [
        ("401 Unauthorized", true, "has no such model"),
        ("404 Not Found\r\nX-Error-Code: RepoNotFound", true, "has no such model"),
        ("403 Forbidden\r\nX-Error-Code: GatedRepo", false, "is gated"),
        ("404 Not Found\r\nX-Error-Code: EntryNotFound", false, "has no config.json"),
        ("403 Forbidden\r\nX-Error-Code: EgressLimitReached\r\nX-Error-Message: Over quota", false, "Over quota"),
    ] {
        let context = TestContext::new(&T5);
        context.hub.state().scripted_responses = vec![("config.json", head)];
        let error = context.fetch(FailureMode::None).unwrap_err();
        assert_contains(&error.to_string(), cause);
        assert_eq!(matches!(error, Error::ModelNotFound { .. }), is_not_found, "{head}");
    }
}

/// The expected hosts are those that httpx selects.
#[test]
fn proxy_selection_matches_httpx() {
    let select = |variables: &[(&str, &str)], url: &str| {
        let proxies = create_settings(&[variables, &[("HF_HOME", "unused")]].concat()).proxies;
        proxies.select(&url.parse().unwrap()).map(|proxy| proxy.map(|proxy| proxy.host().to_owned()))
    };
    let [all, https] = [("ALL_PROXY", "socks5://all.test"), ("HTTPS_PROXY", "https.test:3128")];
    let cases: [(&[_], _, _); 13] = [
        (&[all, https], "https://hub.test", Some("https.test")),
        (&[all, https], "http://hub.test", Some("all.test")),
        (&[https], "http://hub.test", None),
        (&[("HTTP_PROXY", "http.test")], "https://hub.test", None),
        (&[https, ("https_proxy", "http://lower.test")], "https://hub.test", Some("lower.test")),
        (&[https, ("https_proxy", "")], "https://hub.test", None),
        (&[all, ("NO_PROXY", "*")], "https://hub.test", None),
        (&[all, ("NO_PROXY", "other.test, hub.test")], "https://cdn.hub.test", None),
        (&[all, ("NO_PROXY", "hub.test,")], "https://github.test", Some("all.test")),
        (&[all, ("NO_PROXY", ".hub.test")], "https://hub.test", Some("all.test")),
        (&[all, ("NO_PROXY", "hub.test:8080")], "http://hub.test:8080", None),
        (&[all, ("NO_PROXY", "hub.test:8080")], "http://hub.test:8081", Some("all.test")),
        (&[all, ("no_proxy", "::1")], "http://[::1]:8080", None),
    ];
    for (variables, url, expected) in cases {
        assert_eq!(select(variables, url).unwrap().as_deref(), expected, "{variables:?} {url}");
    }
    let message =
        select(&[("HTTPS_PROXY", "ftp://user:secret@proxy.test")], "https://hub.test").unwrap_err().to_string();
    assert!(message.contains("HTTPS_PROXY") && !message.contains("secret"), "{message}");
}

/// A SOCKS 5 proxy (RFC 1928) for the mock's ports on the loopback interface. It reports each connection.
fn start_socks_proxy() -> (String, Receiver<()>) {
    fn relay(mut client: TcpStream) -> io::Result<()> {
        let read_bytes = |mut stream: &TcpStream, count: usize| {
            let mut bytes = vec![0; count];
            stream.read_exact(&mut bytes).map(|()| bytes)
        };
        read_bytes(&client, read_bytes(&client, 2)?[1].into())?;
        client.write_all(&[5, 0])?;
        let header = read_bytes(&client, 5)?;
        let address = read_bytes(&client, if header[3] == 3 { usize::from(header[4]) + 2 } else { 5 })?;
        let mut server = TcpStream::connect(("127.0.0.1", u16::from_be_bytes(*address.last_chunk().unwrap())))?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let (mut client_reader, mut server_writer) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || io::copy(&mut client_reader, &mut server_writer));
        io::copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Both)
    }
    let (listener, (sender, connections)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = sender.send(());
            thread::spawn(move || relay(client));
        }
    });
    (url, connections)
}

#[test]
fn every_request_goes_through_a_socks_proxy() {
    let (url, connections) = start_socks_proxy();
    let context = TestContext::with_variables(&T5, &[("ALL_PROXY", &url)]);
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), T5);
    assert_eq!(connections.try_iter().count(), context.hub.take_requests().len());
}
