//! Marian's binary models and shortlists, and Firefox Translations' model directories.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tolka::graph::Tensor;
use tolka_formats::{LexiconConfig, Package, Packing, Shortlist, strip_gz_suffix, write_weights};
use tolka_text::Vocabulary;

use crate::factory::{ReferenceRun, get_fixture_path};

fn read_tensors(path: &Path) -> tolka_formats::Result<Vec<(String, Tensor)>> {
    Package::open(path.parent().unwrap())?.open_weights(path.file_name().unwrap().to_str().unwrap())?.load_all()
}

fn read_weights(path: &Path) -> Vec<(String, Tensor)> {
    read_tensors(path).unwrap().into_iter().filter(|(name, _)| !name.starts_with("special:")).collect()
}

fn parse_shortlist(bytes: &[u8]) -> tolka_formats::Result<Shortlist> {
    let [source, target] = ["source.yml", "target.yml"]
        .map(|name| Vocabulary::parse(name.as_ref(), &fs::read(get_fixture_path(name)).unwrap()).unwrap());
    let (source_id, target_id) =
        (&|token: &str| source.find_id(token).unwrap(), &|token: &str| target.find_id(token).unwrap());
    let lexicon = LexiconConfig {
        source_vocab_size: source.len(),
        source_id,
        target_id,
        frequent_count: 3,
        top_k: 2,
        threshold: 0.0,
    };
    Shortlist::parse("lex".as_ref(), bytes, lexicon)
}

#[test]
fn written_weights_match_marian() {
    let (directory, tensors) = (TempDir::new().unwrap(), read_tensors(&get_fixture_path("transformer.npz")).unwrap());
    let bins =
        [("float32.bin", Packing::Float), ("intgemm8.bin", Packing::Intgemm8), ("intgemm16.bin", Packing::Intgemm16)];
    for (name, packing) in bins.into_iter().chain([("transformer.npz", Packing::Float)]) {
        let written = directory.path().join(name);
        write_weights(&written, &tensors, packing).unwrap();
        assert!(read_weights(&written) == read_weights(&get_fixture_path(name)), "{name}");
    }
    assert!(write_weights(&directory.path().join("packed.npz"), &tensors, Packing::Intgemm8).is_err());
}

#[test]
fn text_shortlist_converts_to_marian_binary() {
    let text = fs::read_to_string(get_fixture_path("lex.s2t")).unwrap();
    for text in [format!("\u{FEFF}{}", text.replace('\n', "\r\n\r\n").trim_end()), text] {
        assert_eq!(
            parse_shortlist(text.as_bytes()).unwrap().to_bytes(),
            fs::read(get_fixture_path("lex.bin")).unwrap()
        );
    }
    assert!(parse_shortlist(b"rot red 0.5\nrot red").unwrap_err().to_string().contains("lex: line 2"));
    assert!(parse_shortlist(b"").unwrap_err().to_string().contains("no entries"));
}

#[test]
fn corrupt_files_return_errors_without_panic() {
    let original = fs::read(get_fixture_path("lex.bin")).unwrap();
    for index in 0..original.len() - 4 {
        let mut changed = original.clone();
        changed[index] ^= 0x80;
        assert!(parse_shortlist(&changed).is_err() && parse_shortlist(&original[..index]).is_err(), "byte {index}");
    }

    let (directory, original) = (TempDir::new().unwrap(), fs::read(get_fixture_path("intgemm8.bin")).unwrap());
    let (path, mut rng) = (directory.path().join("model.bin"), fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        fs::write(&path, &original[..rng.usize(8..original.len())]).unwrap();
        assert!(read_tensors(&path).unwrap_err().to_string().contains("model.bin: truncated"));
        let mut changed = original.clone();
        changed[rng.usize(8..3000)] = rng.u8(..);
        fs::write(&path, changed).unwrap();
        assert!(read_tensors(&path).err().is_none_or(|error| error.to_string().contains("model.bin")));
    }
}

#[test]
fn cpu_specific_packed_weights_are_rejected_with_hint() {
    let (directory, mut bytes) = (TempDir::new().unwrap(), fs::read(get_fixture_path("float32.bin")).unwrap());
    let first_type = 24..26;
    bytes[first_type].copy_from_slice(&0x1801_u16.to_le_bytes());
    fs::write(directory.path().join("model.bin"), bytes).unwrap();
    let message = read_tensors(&directory.path().join("model.bin")).unwrap_err().to_string();
    assert!(message.contains("packed8avx2") && message.contains("--gemm-type intgemm8"), "{message}");
}

#[test]
fn firefox_model_opens_with_config_and_when_decompressed() {
    const CONFIG: &str = "relative-paths: true\nmodels:\n  - model.ende.intgemm.alphas.bin\n\
        vocabs: [vocab.ende.spm, vocab.ende.spm]\nshortlist:\n  - lex.50.50.ende.s2t.bin\n  - false\nbeam-size: 1\n\
        max-length-break: 128\nmax-length-factor: 2.0\nskip-cost: true\n\
        gemm-precision: int8shiftAlphaAll\nalignment: soft\n";
    let (run, directory, published) =
        (ReferenceRun::load("firefox"), TempDir::new().unwrap(), Package::open(&get_fixture_path("firefox")).unwrap());
    let get_path = |name: &str| directory.path().join(name);
    for name in published.list_files() {
        fs::copy(published.get_path(&name), get_path(&name)).unwrap();
    }
    run.assert_searches(&run.create_builder(&get_path("model.ende.intgemm.alphas.bin.gz")));
    fs::write(get_path("config.ende.yml"), CONFIG).unwrap();
    // Only a config or an option turns the shortlist on.
    let with_shortlist = ReferenceRun::load("firefox-shortlist");
    with_shortlist.assert_searches(&run.create_builder(directory.path()));

    fs::write(get_path("vocab.ende.spm.gz"), &fs::read(get_path("vocab.ende.spm.gz")).unwrap()[..100]).unwrap();
    let message = run.create_builder(directory.path()).build().map(drop).unwrap_err().to_string();
    assert!(message.contains("vocab.ende.spm.gz: truncated"), "{message}");
    for name in published.list_files() {
        fs::write(get_path(strip_gz_suffix(&name)), &*published.read(&name).unwrap()).unwrap();
    }
    with_shortlist.assert_searches(&run.create_builder(&get_path("config.ende.yml")));
    fs::remove_file(get_path("config.ende.yml")).unwrap();
    run.assert_searches(&run.create_builder(directory.path()));
}
