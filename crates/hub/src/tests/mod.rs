mod absence;
mod access;
mod file_lists;
mod mock;
mod retries;
mod revisions;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;
use tolka_formats::{Package, Result};

use self::mock::{COMMIT, FailureMode, MODEL, MockHub, SHARDS, WEIGHTS, WEIGHTS_SHA256};
use super::{ModelId, Progress, Settings, fetch_snapshot, resolve_model};

const T5: [&str; 5] =
    ["config.json", "generation_config.json", "model.safetensors", "spiece.model", "tokenizer_config.json"];
const MARIAN: [&str; 5] = ["config.json", "pytorch_model.bin", "source.spm", "target.spm", "vocab.json"];

fn create_settings(variables: &[(&str, &str)]) -> Settings {
    let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
    Settings::from_variables(lookup).unwrap()
}

/// A mock hub with one model, and a client with an empty cache.
struct TestContext {
    hub: MockHub,
    home: TempDir,
    settings: Settings,
    /// The seconds that the client would have slept before each retry.
    delays: Arc<Mutex<Vec<u64>>>,
}

impl TestContext {
    fn new(files: &[&'static str]) -> Self {
        Self::with_variables(files, &[])
    }

    fn with_variables(files: &[&'static str], variables: &[(&str, &str)]) -> Self {
        let (hub, home) = (MockHub::new(files), TempDir::new().unwrap());
        let defaults = [("HF_HOME", home.path().to_str().unwrap()), ("HF_ENDPOINT", &hub.url)];
        let delays = Arc::new(Mutex::new(Vec::new()));
        let log = delays.clone();
        let sleep = Box::new(move |delay: Duration| log.lock().unwrap().push(delay.as_secs()));
        let settings = Settings { sleep, ..create_settings(&[variables, &defaults].concat()) };
        Self { hub, home, settings, delays }
    }

    fn fetch(&self, failure_mode: FailureMode) -> Result<PathBuf> {
        self.hub.state().failure_mode = failure_mode;
        self.fetch_by_name(MODEL)
    }

    fn fetch_by_name(&self, name: &str) -> Result<PathBuf> {
        fetch_snapshot(ModelId::parse(name).unwrap(), &self.settings, None)
    }

    fn take_delays(&self) -> Vec<u64> {
        std::mem::take(&mut self.delays.lock().unwrap())
    }

    fn write_to_cache(&self, path: &str, content: &str) {
        let path = self.get_cache_path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn fetch_error_message(&self, failure_mode: FailureMode) -> String {
        self.fetch(failure_mode).unwrap_err().to_string()
    }

    fn get_cache_path(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--model").join(path)
    }

    /// The `Range` header of each request to storage since the last call.
    fn take_range_headers(&self) -> Vec<Option<String>> {
        let requests = self.hub.take_requests().into_iter().filter(|request| request.to_storage);
        requests.map(|mut request| request.headers.remove("range")).collect()
    }
}

fn list_files(directory: &Path) -> Vec<String> {
    Package::open(directory).unwrap().list_files()
}

#[track_caller]
fn assert_contains(message: &str, substring: &str) {
    assert!(message.contains(substring), "{message}");
}

#[test]
fn fetches_only_required_files_once() {
    for (expected, others) in [(T5, ["pytorch_model.bin", "tokenizer.json"]), (MARIAN, ["tf_model.h5", "README.md"])] {
        let context = TestContext::new(&[&expected[..], &others].concat());
        let directory = context.fetch(FailureMode::None).unwrap();
        assert_eq!(list_files(&directory), expected);
        context.hub.take_requests();
        assert_eq!(context.fetch(FailureMode::None).unwrap(), directory);
        assert!(context.hub.take_requests().is_empty());
    }
}

#[test]
fn fetches_shards_and_family_specific_files() {
    let m2m =
        ["config.json", SHARDS[0], SHARDS[1], "model.safetensors.index.json", "sentencepiece.bpe.model", "vocab.json"];
    let converted = ["config.json", "model.bin", "shared_vocabulary.txt", "tokenizer.json"];
    for (expected, large) in [(&m2m[..], SHARDS[1]), (&converted, "model.bin")] {
        let mut context = TestContext::new(&[expected, &["README.md"]].concat());
        let directory = context.fetch(FailureMode::None).unwrap();
        assert_eq!(list_files(&directory), expected);
        fs::remove_file(directory.join(large)).unwrap();
        context.settings.offline = true;
        assert_contains(&context.fetch_error_message(FailureMode::None), large);
        context.settings.offline = false;
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), expected);
    }
    let incomplete = TestContext::new(&[&m2m[..2], &m2m[3..]].concat());
    assert_contains(&incomplete.fetch_error_message(FailureMode::None), "has no model-2.safetensors");
}

#[test]
fn keeps_the_layout_of_huggingface_hub() {
    let context = TestContext::new(&MARIAN);
    let directory = context.fetch(FailureMode::None).unwrap();
    assert_eq!(directory, context.get_cache_path(&format!("snapshots/{COMMIT}")));
    assert_eq!(fs::read_to_string(context.get_cache_path("refs/main")).unwrap(), COMMIT);
    let read_link = |file| fs::read_link(directory.join(file)).unwrap();
    assert_eq!(read_link("pytorch_model.bin"), Path::new("../../blobs").join(WEIGHTS_SHA256));
    assert_eq!(read_link("vocab.json"), Path::new("../../blobs/hash-of-vocab.json"));
    assert_eq!(fs::read(directory.join("pytorch_model.bin")).unwrap(), WEIGHTS);
    assert_eq!(fs::read(directory.join("vocab.json")).unwrap(), b"vocab.json");
    assert!(context.get_cache_path(&format!(".no_exist/{COMMIT}/model.safetensors")).is_file());
    assert_eq!(list_files(&context.get_cache_path("blobs")).len(), MARIAN.len());
}

#[test]
fn completes_partial_snapshot() {
    let mut context = TestContext::new(&T5);
    let directory = context.fetch(FailureMode::None).unwrap();
    context.take_range_headers();
    fs::remove_file(directory.join("model.safetensors")).unwrap();
    fs::remove_file(context.get_cache_path("blobs/hash-of-spiece.model")).unwrap();
    context.settings.offline = true;
    assert_contains(&context.fetch_error_message(FailureMode::None), "HF_HUB_OFFLINE");
    assert!(context.hub.take_requests().is_empty());
    context.settings.offline = false;
    assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), T5);
    assert_eq!(context.take_range_headers(), []);
}

#[test]
fn simultaneous_downloads_share_one_transfer() {
    let context = TestContext::new(&T5);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), T5));
        }
    });
    assert_eq!(context.take_range_headers(), [None]);
}

#[test]
fn progress_adds_up_to_the_size_when_resuming() {
    #[derive(Default)]
    struct Log(Mutex<Vec<(String, u64, bool)>>);
    impl Progress for Log {
        fn start(&self, file: &str, total: Option<u64>) {
            self.0.lock().unwrap().push((file.into(), total.unwrap(), false));
        }
        fn advance(&self, bytes: u64) {
            self.0.lock().unwrap().last_mut().unwrap().1 -= bytes;
        }
        fn finish(&self) {
            self.0.lock().unwrap().last_mut().unwrap().2 = true;
        }
    }
    let (context, log) = (TestContext::new(&T5), Log::default());
    context.fetch_error_message(FailureMode::IgnoresRanges);
    context.hub.state().failure_mode = FailureMode::Truncate;
    fetch_snapshot(ModelId::parse(MODEL).unwrap(), &context.settings, Some(&log)).unwrap();
    assert_eq!(*log.0.lock().unwrap(), [("model.safetensors".into(), 0, true)]);
}

#[test]
fn invalid_hub_response_is_reported_and_writes_nothing() {
    let context = TestContext::new(&T5);
    assert_contains(&context.fetch_error_message(FailureMode::EtagIsPath), "no valid ETag");
    assert_contains(&context.fetch_error_message(FailureMode::CommitIsPath), "no valid X-Repo-Commit");
    assert_contains(&context.fetch_error_message(FailureMode::RedirectLoop), "too many redirects");
    assert_contains(&context.fetch_error_message(FailureMode::Disconnect), "cannot be reached");
    context.hub.state().failure_mode = FailureMode::None;
    let unknown = fetch_snapshot(ModelId::parse("owner/other").unwrap(), &context.settings, None).unwrap_err();
    assert_contains(&unknown.to_string(), "has no such model");
    assert_eq!(fs::read_dir(context.home.path()).unwrap().count(), 0);
}

#[test]
fn missing_weights_error_lists_expected_files() {
    let message = TestContext::new(&["config.json", "tokenizer.json"]).fetch_error_message(FailureMode::None);
    assert_eq!(message, "owner/model: the model has no model.safetensors or pytorch_model.bin or model.bin");
}

#[test]
fn paths_are_distinguished_from_model_ids() {
    assert_eq!(resolve_model("src/tests", None).unwrap(), Path::new("src/tests"));
    for path in
        ["./x", "../x", "/a/b", "a/b/c", "a/", "~/a", "model.npz", "en-de/decoder.yml", "a b", "a--b", "a?b", ""]
    {
        assert!(ModelId::parse(path).is_none(), "{path}");
        assert_eq!(resolve_model(path, None).unwrap_err().to_string(), format!("{path}: no such file or directory"));
    }
    for name in ["t5-small", "Helsinki-NLP/opus-mt-en-de", "google/t5-v1_1-small", "Qwen/Qwen2.5-0.5B"] {
        assert!(ModelId::parse(name).is_some(), "{name}");
    }
}

#[test]
fn variables_have_the_priorities_of_huggingface_hub() {
    let homes = [TempDir::new().unwrap(), TempDir::new().unwrap()];
    let [xdg, home] = homes.each_ref().map(|home| home.path().to_str().unwrap());
    fs::write(homes[1].path().join("token"), "saved\r\n").unwrap();
    let mut variables = vec![("XDG_CACHE_HOME", xdg), ("HF_HUB_OFFLINE", "0")];
    let check = |variables: &[_], cache: &str, token: Option<&str>| {
        let settings = create_settings(variables);
        let value = settings.token.as_ref().map(|token| &*token.value);
        assert_eq!((&*settings.cache, value, settings.offline), (cache.as_ref(), token, false));
    };
    check(&variables, &format!("{xdg}/huggingface/hub"), None);
    variables.push(("HF_HOME", home));
    check(&variables, &format!("{home}/hub"), Some("saved"));
    variables.extend([("HF_HUB_CACHE", "elsewhere"), ("HF_TOKEN", "given")]);
    check(&variables, "elsewhere", Some("given"));

    let mirror =
        create_settings(&[("HF_HOME", home), ("HF_ENDPOINT", "http://mirror.test/hub/"), ("HF_HUB_OFFLINE", "true")]);
    assert_eq!((&*mirror.endpoint, mirror.offline), ("http://mirror.test/hub", true));
}

#[test]
fn model_without_weights_resolves_to_onnx_file_with_external_data() {
    let fetch_graph = |context: &TestContext| {
        super::onnx::fetch_snapshot_or_file(
            ModelId::parse(MODEL).unwrap(),
            &context.settings,
            None,
            tolka_onnx::list_data_locations,
        )
    };
    let context =
        TestContext::new(&["config.json", "vocab.txt", "onnx/model.onnx", "onnx/external.data", "onnx/other.onnx"]);
    let file = fetch_graph(&context).unwrap();
    assert!(file.ends_with("onnx/model.onnx"));
    assert_eq!(list_files(file.parent().unwrap()), ["external.data", "model.onnx"]);
    context.hub.take_requests();
    assert_eq!(fetch_graph(&context).unwrap(), file);
    assert!(context.hub.take_requests().is_empty());

    assert_contains(
        &fetch_graph(&TestContext::new(&["model.onnx"])).unwrap_err().to_string(),
        "has no \"external.data\"",
    );
    let both = TestContext::new(&[&T5[..], &["model.onnx", "external.data"]].concat());
    both.hub.state().failure_mode = FailureMode::Empty;
    assert_contains(&fetch_graph(&both).unwrap_err().to_string(), "was interrupted");
    assert!(super::onnx::split_name("owner/model/../../other.onnx").is_none());
}
