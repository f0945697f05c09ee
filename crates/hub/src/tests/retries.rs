//! The expected delays are those of `huggingface_hub`'s `http_backoff`.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use super::mock::{FailureMode, PARTIAL_BYTE_COUNT, WEIGHTS, WEIGHTS_SHA256};
use super::{T5, TestContext, assert_contains, list_files};

#[test]
fn transient_failures_are_retried_with_backoff() {
    let heads = ["408 Timeout", "429 Too Many", "500 Error", "502 Bad Gateway", "503 Unavailable", "504 Timeout", ""];
    for (suffix, head) in ["main/config.json", "spiece.model", "signature=1"].into_iter().cycle().zip(heads) {
        let context = TestContext::new(&T5);
        context.hub.state().scripted_responses = vec![(suffix, head); 5];
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), T5);
        assert_eq!(context.take_delays(), [1, 2, 4, 8, 8], "{head}");
    }
}

#[test]
fn sixth_failure_and_other_statuses_are_errors() {
    for (head, retry_count) in [("503 Unavailable", 5), ("400 Bad Request", 0), ("501 Not Implemented", 0)] {
        let context = TestContext::new(&T5);
        context.hub.state().scripted_responses = vec![("spiece.model", head); 6];
        assert_contains(
            &context.fetch_error_message(FailureMode::None),
            &format!("spiece.model: the server returned {}", &head[..3]),
        );
        assert_eq!(context.take_delays().len(), retry_count);
    }
}

#[test]
fn rate_limit_headers_set_the_delay() {
    for (head, expected) in [
        ("503 Unavailable\r\nRetry-After: 30", 31),
        ("429 Too Many\r\nRetry-After: 30\r\nRateLimit: \"resolvers\";r=0;t=55", 56),
        ("429 Too Many\r\nRetry-After: 30\r\nRateLimit: \"resolvers\";r=7;t=55", 31),
        ("429 Too Many\r\nRetry-After: Wed, 21 Oct 2026 07:28:00 GMT", 1),
    ] {
        let context = TestContext::new(&T5);
        context.hub.state().scripted_responses = vec![("config.json", head)];
        context.fetch(FailureMode::None).unwrap();
        assert_eq!(context.take_delays(), [expected], "{head}");
    }
    let context = TestContext::new(&T5);
    context.hub.state().scripted_responses = vec![("config.json", "429 Too Many\r\nRetry-After: 86400")];
    assert_contains(&context.fetch_error_message(FailureMode::None), "86400 s");
    assert!(context.take_delays().is_empty());
}

#[test]
fn refused_first_connection_is_not_retried() {
    // The client end of a connection holds a port of this test on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let context =
        TestContext::with_variables(&T5, &[("HF_ENDPOINT", &format!("http://{}", socket.local_addr().unwrap()))]);
    assert_contains(&context.fetch_error_message(FailureMode::None), "cannot be reached");
    assert!(context.take_delays().is_empty());
}

#[test]
fn interrupted_transfer_resumes_in_the_same_run() {
    for failure_mode in [FailureMode::Truncate, FailureMode::Stall] {
        let mut context = TestContext::new(&T5);
        context.settings.timeout = Duration::from_millis(if failure_mode == FailureMode::Stall { 200 } else { 30_000 });
        assert_eq!(fs::read(context.fetch(failure_mode).unwrap().join("model.safetensors")).unwrap(), WEIGHTS);
        let mut ranges = context.take_range_headers();
        ranges.dedup();
        assert_eq!(
            ranges,
            [None, Some(format!("bytes={PARTIAL_BYTE_COUNT}-")), Some(format!("bytes={}-", 2 * PARTIAL_BYTE_COUNT))]
        );
    }
}

#[test]
fn failed_transfer_leaves_no_blob_and_the_next_run_recovers() {
    for (failure_mode, cause, range) in [
        (FailureMode::IgnoresRanges, "was interrupted", Some(format!("bytes={PARTIAL_BYTE_COUNT}-"))),
        (FailureMode::Empty, "was interrupted", None),
        (FailureMode::Corrupt, "checksum", None),
        (FailureMode::TooLong, "size", None),
    ] {
        let context = TestContext::new(&T5);
        let message = context.fetch_error_message(failure_mode);
        assert_contains(&message, "owner/model: cannot download model.safetensors");
        assert_contains(&message, cause);
        assert!(!context.get_cache_path("blobs").join(WEIGHTS_SHA256).exists());
        context.take_range_headers();
        assert_eq!(fs::read(context.fetch(FailureMode::None).unwrap().join("model.safetensors")).unwrap(), WEIGHTS);
        assert_eq!(context.take_range_headers(), [range]);
    }
}
