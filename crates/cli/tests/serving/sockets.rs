//! Marian's WebSocket protocol.

use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{HandshakeError, Message, WebSocket};

use super::*;

struct Socket(WebSocket<TcpStream>);

impl Socket {
    /// Connects to `path`. If the handshake is rejected, the error is its HTTP status.
    fn open(server: &TestServer, path: &str, origin: Option<&str>) -> Result<Self, u16> {
        let mut request = format!("ws://{}{path}", server.address).into_client_request().unwrap();
        request.headers_mut().extend(
            origin
                .map(|origin| ("origin".parse().unwrap(), origin.parse().unwrap()))
                .map(|(name, value)| (Some(name), value)),
        );
        match tungstenite::client(request, server.connect()) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    fn send_message(&mut self, message: impl Into<Message>) -> &mut Self {
        self.0.send(message.into()).unwrap();
        self
    }

    /// Reads the next message, or the code and reason of a close frame.
    fn read_message(&mut self) -> String {
        match self.0.read().unwrap() {
            Message::Close(Some(frame)) => format!("{}: {}", frame.code, frame.reason),
            message => message.into_text().unwrap().as_str().into(),
        }
    }
}

#[test]
fn marian_server_output_matches_decoder() {
    let (config, lines) = (format!("{MODEL}/decoder.yml"), "red\n\nfinds small dog\n");
    for flags in [&[][..], &["--n-best", "--alignment"]] {
        let server =
            TestServer::start_in(TestDirectory::new(), &[&["marian", "server", "-c", &config], flags].concat());
        server.test_directory.write_file("input", lines);
        let (_, expected, _) =
            server.test_directory.run(&[&["marian", "decode", "-c", &config, "-i", "input"], flags].concat());
        assert!(expected.contains("klein findet Hund"));
        let mut socket = Socket::open(&server, "/translate/", None).unwrap();
        assert_eq!(socket.send_message(lines).read_message(), expected);
        assert_eq!(socket.send_message(b"\xEF\xBB\xBFred\r\n\r\nfinds small dog".to_vec()).read_message(), expected);
        assert_eq!(socket.send_message("").read_message(), "\n");
        assert_eq!(Socket::open(&server, "/translate", Some("https://other.example")).err(), Some(403));
        assert_eq!([server.get("/health").status, server.get("/languages").status], [200, 404]);
    }
}

#[test]
fn responses_are_ordered_and_errors_close_socket() {
    let server = TestServer::start(&["--api-key", "k", "--max-body", "99"]);
    assert_eq!(Socket::open(&server, "/translate", None).err(), Some(401));
    assert_eq!(Socket::open(&server, "/translate?api_key=k", Some("https://other.example")).err(), Some(403));
    let open = |query| Socket::open(&server, &format!("/translate?api_key=k{query}"), None).unwrap();
    let mut socket = open("");
    for count in 1..10 {
        socket.send_message("red\n".repeat(count));
    }
    (1..10).for_each(|count| assert_eq!(socket.read_message(), "rot\n".repeat(count)));
    assert_eq!(socket.send_message(vec![0xF6]).read_message(), "1007: the message is not valid UTF-8");
    assert!(
        open("")
            .send_message("red ".repeat(30))
            .read_message()
            .starts_with("1008: the request exceeds the limit of 99 bytes")
    );
    assert!(
        open("&target=fr")
            .send_message("red")
            .read_message()
            .starts_with("1008: the model does not translate to \"fr\"")
    );
}

#[test]
fn fragments_are_reassembled_and_pings_get_pongs() {
    let server = TestServer::start(&["--max-body", "99"]);
    let create_fragment =
        |text: &[u8], data: Data, is_final| Message::Frame(Frame::message(text.to_vec(), OpCode::Data(data), is_final));
    let mut socket = Socket::open(&server, "/translate", None).unwrap();
    socket
        .send_message(create_fragment(b"red\nfinds sm", Data::Text, false))
        .send_message(Message::Ping("ping".into()));
    assert_eq!(socket.0.read().unwrap(), Message::Pong("ping".into()));
    assert_eq!(
        socket.send_message(create_fragment(b"all dog", Data::Continue, true)).read_message(),
        "rot\nklein findet Hund\n"
    );
    let out_of_order = socket.send_message(create_fragment(b"red", Data::Continue, true)).read_message();
    assert_eq!(out_of_order, "1002: the fragments of a message are out of order");

    let mut socket = Socket::open(&server, "/translate", None).unwrap();
    socket.send_message(create_fragment(&[b'a'; 60], Data::Text, false)).send_message(create_fragment(
        &[b'a'; 60],
        Data::Continue,
        true,
    ));
    assert_eq!(socket.read_message(), "1008: the request exceeds the limit of 99 bytes");

    let mut socket = Socket::open(&server, "/translate", None).unwrap();
    assert_eq!(socket.send_message(Message::Close(None)).read_message(), "1000: ");
    assert_eq!(Socket::open(&server, "/translate?source=en&source=de", None).err(), Some(400));

    let server = TestServer::start(&["--timeout", "0.2"]);
    let mut socket = Socket::open(&server, "/translate", None).unwrap();
    let stalled = socket.send_message(create_fragment(b"red", Data::Text, false)).read_message();
    assert_eq!(stalled, "1008: the request did not arrive within 200ms");
}

#[cfg(unix)]
#[test]
fn disconnect_cancels_request_and_sigterm_drains_it() {
    let server = TestServer::start(&[]);
    let open = || Socket::open(&server, "/translate", None).unwrap();
    let (mut disconnecting, mut idle, mut busy) = (open(), open(), open());
    disconnecting.send_message(create_long_text());
    server.wait_until(|server| server.read_metric("tolka_queue_places") > 0.0);
    drop(disconnecting);
    server.wait_until(|server| server.read_metric("tolka_queue_places") == 0.0);
    assert_eq!(server.read_metric("tolka_translated_tokens_total"), 0.0);

    busy.send_message("finds small dog\n".repeat(200));
    server.wait_until(|server| {
        server.read_metric("tolka_queue_places") + server.read_metric("tolka_translated_tokens_total") > 0.0
    });
    server.terminate();
    assert_eq!(busy.read_message(), "klein findet Hund\n".repeat(200));
    assert_eq!([busy.read_message(), idle.read_message()], ["1001: the server is stopping"; 2]);
    drop((busy, idle));
    server.wait_for_exit();
}
