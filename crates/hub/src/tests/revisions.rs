use std::fs;

use super::mock::{COMMIT, FailureMode};
use super::{T5, TestContext, assert_contains, list_files};
use crate::name::ModelId;
use crate::onnx::split_name;

const OTHER_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
const SHA256_COMMIT: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

#[test]
fn revision_selects_its_commit_and_is_cached_under_its_own_ref() {
    for (revision, in_url, commit) in [
        ("v1.0+int8", "v1.0%2Bint8", OTHER_COMMIT),
        ("refs/pr/7", "refs%2Fpr%2F7", OTHER_COMMIT),
        ("fedcba9", "fedcba9", OTHER_COMMIT),
        (OTHER_COMMIT, OTHER_COMMIT, OTHER_COMMIT),
        (SHA256_COMMIT, SHA256_COMMIT, SHA256_COMMIT),
        ("main", "main", SHA256_COMMIT),
    ] {
        let (mut context, name) = (TestContext::new(&T5), format!("owner/model@{revision}"));
        context.hub.state().revisions.extend([(in_url, commit), (commit, commit)]);
        let directory = context.fetch_by_name(&name).unwrap();
        assert_eq!(
            (&directory, list_files(&directory)),
            (&context.get_cache_path(&format!("snapshots/{commit}")), T5.map(String::from).into())
        );
        let stored_ref = fs::read_to_string(context.get_cache_path(&format!("refs/{revision}"))).ok();
        assert_eq!(stored_ref.as_deref(), (revision != commit).then_some(commit));
        assert_eq!(context.get_cache_path("refs/main").exists(), revision == "main");
        context.settings.offline = true;
        assert_eq!(context.fetch_by_name(&name).unwrap(), directory);
    }
}

#[test]
fn unknown_revision_and_substituted_commit_are_errors() {
    let context = TestContext::new(&T5);
    assert_contains(&context.fetch_by_name("owner/model@v2").unwrap_err().to_string(), "has no revision v2");
    context.hub.state().revisions.insert(OTHER_COMMIT, COMMIT);
    assert_contains(
        &context.fetch_by_name(&format!("owner/model@{OTHER_COMMIT}")).unwrap_err().to_string(),
        "different commit",
    );
}

#[test]
fn incomplete_snapshot_keeps_its_commit_while_the_hub_has_it() {
    let context = TestContext::new(&T5);
    let directory = context.fetch(FailureMode::None).unwrap();
    context.hub.state().revisions.extend([("main", OTHER_COMMIT), (OTHER_COMMIT, OTHER_COMMIT)]);
    fs::remove_file(directory.join("generation_config.json")).unwrap();
    assert_eq!(context.fetch(FailureMode::None).unwrap(), directory);

    fs::remove_file(directory.join("generation_config.json")).unwrap();
    context.hub.state().revisions.remove(COMMIT);
    assert!(context.fetch(FailureMode::None).unwrap().ends_with(OTHER_COMMIT));
}

#[test]
fn unsafe_revision_path_is_rejected() {
    for revision in ["", "..", "../../x", "a/../../x", "/x", "a//b", "a\\b", "C:x", "a%2Fb", "a?b", "a@b", "2x.npz"] {
        assert!(ModelId::parse(&format!("owner/model@{revision}")).is_none(), "{revision}");
    }
    let (name, file) = split_name("owner/model/onnx/int8.onnx@refs/pr/1").unwrap();
    assert_eq!((name.repository, file, name.revision), ("owner/model", "onnx/int8.onnx", "refs/pr/1"));
    assert!(split_name("owner/model/int8.onnx@../x").is_none());
}
