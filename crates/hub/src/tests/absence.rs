//! Wrongly treating a file as absent changes results silently.

use std::fs;

use tolka_formats::Error;

use super::mock::{COMMIT, FailureMode};
use super::{TestContext, assert_contains, list_files};

const EMBEDDER: [&str; 4] = ["config.json", "model.safetensors", "modules.json", "tokenizer.json"];

fn has_marker(context: &TestContext, file: &str) -> bool {
    context.get_cache_path(&format!(".no_exist/{COMMIT}/{file}")).exists()
}

/// A snapshot of `EMBEDDER` as transformers' `AutoModel` and `AutoTokenizer` fill it.
fn create_partial_snapshot() -> TestContext {
    let context = TestContext::new(&EMBEDDER);
    context.write_to_cache("refs/main", COMMIT);
    for file in ["config.json", "model.safetensors", "tokenizer.json"] {
        context.write_to_cache(&format!("snapshots/{COMMIT}/{file}"), r#"{"architectures": ["BertModel"]}"#);
    }
    for file in ["tokenizer_config.json", "special_tokens_map.json"] {
        context.write_to_cache(&format!(".no_exist/{COMMIT}/{file}"), "");
    }
    context
}

#[test]
fn one_403_or_bare_404_is_not_absence() {
    for (head, has_api) in [("403 Forbidden", false), ("404 Not Found", false), ("404 Not Found", true)] {
        let context = TestContext::new(&EMBEDDER);
        context.hub.state().scripted_responses = vec![("modules.json", head)];
        context.hub.state().has_api = has_api;
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
    }
}

#[test]
fn repeated_rejection_of_an_existing_file_is_an_error_and_is_not_cached() {
    for (head, has_api) in [("403 Forbidden", false), ("403 Forbidden", true), ("404 Not Found", true)] {
        let context = TestContext::new(&EMBEDDER);
        context.hub.state().scripted_responses = vec![("modules.json", head); 2];
        context.hub.state().has_api = has_api;
        assert_contains(&context.fetch_error_message(FailureMode::None), "cannot download modules.json");
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
    }
}

#[test]
fn mirror_listing_verifies_absence_for_tolka_only() {
    for status in [403, 404] {
        let context = TestContext::new(&EMBEDDER);
        context.hub.state().has_api = true;
        assert_eq!(list_files(&context.fetch(FailureMode::BareStatus(status)).unwrap()), EMBEDDER);
        assert!(!has_marker(&context, "tokenizer_config.json"));
        assert_eq!(context.hub.take_requests().iter().filter(|request| request.path.starts_with("/api/")).count(), 1);
        context.fetch(FailureMode::None).unwrap();
        assert!(context.hub.take_requests().is_empty());
    }
}

#[test]
fn bare_404_without_a_listing_holds_until_the_next_run_online() {
    let mut context = TestContext::new(&EMBEDDER);
    assert_eq!(list_files(&context.fetch(FailureMode::BareStatus(404)).unwrap()), EMBEDDER);
    assert!(!has_marker(&context, "tokenizer_config.json"));
    assert_eq!(list_files(&context.fetch(FailureMode::Disconnect).unwrap()), EMBEDDER);
    context.settings.offline = true;
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
    context.settings.offline = false;
    context.hub.state().files.push("tokenizer_config.json");
    assert!(context.fetch(FailureMode::BareStatus(404)).unwrap().join("tokenizer_config.json").is_file());
}

#[test]
fn partial_snapshot_without_the_hub_is_an_error_that_names_the_file() {
    let mut context = create_partial_snapshot();
    assert_contains(&context.fetch_error_message(FailureMode::Disconnect), "lacks modules.json,");
    context.settings.offline = true;
    let error = context.fetch(FailureMode::None).unwrap_err();
    assert!(matches!(error, Error::NotCached { .. }));
    assert_contains(&error.to_string(), "lacks modules.json,");
    context.settings.offline = false;
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
}

#[test]
fn cached_tree_determines_absent_files() {
    let mut context = create_partial_snapshot();
    context.settings.offline = true;
    let write_tree = |name: &str| {
        let tree = format!(r#"{{"format_version": 1, "files": {{"{name}": {{"size": 1, "blob_id": "a"}}}}}}"#);
        context.write_to_cache(&format!("trees/{COMMIT}.json"), &tree);
    };
    write_tree("modules.json");
    assert_contains(&context.fetch_error_message(FailureMode::None), "lacks modules.json,");
    write_tree("config.json");
    context.fetch(FailureMode::None).unwrap();
}

#[test]
fn stale_absence_markers_are_corrected_once() {
    for marker in ["modules.json", "modules.json.refused"] {
        let context = create_partial_snapshot();
        context.write_to_cache(&format!(".no_exist/{COMMIT}/{marker}"), "");
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
        assert!(!has_marker(&context, "modules.json"));
        context.hub.take_requests();
        context.fetch(FailureMode::None).unwrap();
        assert!(context.hub.take_requests().is_empty());
    }
}

#[test]
fn snapshot_from_a_403_mirror_opens_online_and_offline() {
    let mut context = create_partial_snapshot();
    context.hub.state().files.retain(|&file| file != "modules.json");
    context.write_to_cache(&format!(".no_exist/{COMMIT}/modules.json.refused"), "");
    for is_offline in [true, false] {
        context.settings.offline = is_offline;
        let directory = context.fetch(FailureMode::BareStatus(403)).unwrap();
        assert_eq!(list_files(&directory), ["config.json", "model.safetensors", "tokenizer.json"]);
    }
}

#[test]
fn unverified_markers_are_used_without_retries_while_hub_is_down() {
    let context = create_partial_snapshot();
    context.write_to_cache(&format!(".no_exist/{COMMIT}/modules.json"), "");
    context.fetch(FailureMode::Disconnect).unwrap();
    context.hub.state().scripted_responses = vec![("tokenizer_config.json", "503 Unavailable")];
    context.fetch(FailureMode::None).unwrap();
    assert!(context.take_delays().is_empty());
}

#[test]
fn cache_that_cannot_record_markers_or_refs_works_online() {
    let context = TestContext::new(&EMBEDDER);
    context.fetch(FailureMode::None).unwrap();
    // Permissions do not restrict root, so each directory that would be written is replaced by a file.
    for directory in [".no_exist", "refs"] {
        fs::remove_dir_all(context.get_cache_path(directory)).unwrap();
        context.write_to_cache(directory, "");
    }
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), EMBEDDER);
}
