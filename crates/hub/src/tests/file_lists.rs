//! Opening a model by name must download every file that opening its directory would read.

use super::mock::FailureMode;
use super::{TestContext, list_files};

#[test]
fn module_directories_come_from_modules_json() {
    let top = ["config.json", "model.safetensors", "modules.json", "vocab.txt"];
    let nested = ["1_Pooling/config.json", "4_Dense/config.json", "4_Dense/pytorch_model.bin"];
    let context = TestContext::new(&[&top[..], &nested].concat());
    let modules = r#"[{"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
        {"path": "../outside", "type": "sentence_transformers.models.Dense"},
        {"path": "3_Normalize", "type": "sentence_transformers.models.Normalize"},
        {"path": "4_Dense", "type": "sentence_transformers.models.Dense"}]"#;
    context.hub.state().contents.insert("modules.json", modules);
    let directory = context.fetch(FailureMode::None).unwrap();
    assert_eq!(list_files(&directory), top);
    assert!(nested.iter().all(|file| directory.join(file).is_file()));
    assert!(!context.hub.take_requests().iter().any(|request| request.path.contains("outside")));
}

#[test]
fn only_the_files_of_the_architecture_are_requested() {
    for (config, expected, unexpected) in [
        (r#"{"is_encoder_decoder": true}"#, "generation_config.json", "modules.json"),
        (r#"{"architectures": ["GPT2LMHeadModel"]}"#, "generation_config.json", "modules.json"),
        (r#"{"architectures": ["BertModel"]}"#, "modules.json", "generation_config.json"),
    ] {
        let context = TestContext::new(&["config.json", "model.safetensors", "tokenizer.json"]);
        context.hub.state().contents.insert("config.json", config);
        context.fetch(FailureMode::None).unwrap();
        let requests = context.hub.take_requests();
        let is_requested = |file| requests.iter().any(|request| request.path.ends_with(file));
        assert!(is_requested(expected) && !is_requested(unexpected), "{config}");
    }
}

#[test]
fn ctranslate2_tokenizer_files_are_downloaded() {
    let repositories: [(&[&str], bool); 6] = [
        (&["config.json", "model.bin", "shared_vocabulary.json", "source.spm", "target.spm"], false),
        (
            &[
                "config.json",
                "model.bin",
                "source_vocabulary.json",
                "src.spm.model",
                "target_vocabulary.json",
                "tgt.spm.model",
            ],
            false,
        ),
        (&["config.json", "model.bin", "sentencepiece.bpe.model", "shared_vocabulary.txt"], false),
        (&["config.json", "flores200.model", "model.bin", "shared_vocabulary.txt"], true),
        (&["model.bin", "shared_vocabulary.txt", "spm.model"], false),
        (&["config.json", "model.bin", "shared_vocabulary.json"], false),
    ];
    for (expected, has_api) in repositories {
        let context = TestContext::new(&[expected, &["README.md", "eole/spm.model"]].concat());
        context.hub.state().has_api = has_api;
        assert_eq!(list_files(&context.fetch(FailureMode::None).unwrap()), expected);
        context.hub.take_requests();
        context.fetch(FailureMode::None).unwrap();
        assert!(context.hub.take_requests().is_empty(), "{expected:?}");
    }
}
