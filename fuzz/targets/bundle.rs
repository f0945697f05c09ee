//! Bundles. One that opens is compiled and run, since that is where most of its settings are first used.
//!
//! An input is the header and then the blobs, with [`SEPARATOR`] between them. The target makes a file of them with
//! the right lengths and checksums, and generates each tensor whose blob is empty. An input that starts as a bundle's
//! file does is opened as it is, with the header's checksum recomputed.
#![no_main]

use serde_json::Value;
use tolka::graph::{DType, Registry, Tensor};
use tolka::{Builder, Classifier, Embedder, Precision, Scorer, Translator};
use tolka_formats::container::{self, compute_checksum};
use tolka_fuzz::{check_result, create_disabled_cache, write_file};

const SEPARATOR: &str = "\n\0\n";
const MAX_ELEMENTS: usize = 1 << 14;

tolka_fuzz::mutate_as!(tokens);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if container::has_signature(bytes) {
        check_result(
            tolka::graph::load(write_file("bundle", &update_header_checksum(bytes.into())), &Registry::new()),
            "bundle",
        );
    } else if let Some((bundle, usage)) = str::from_utf8(bytes).ok().and_then(assemble_bundle) {
        check_result(run(write_file("bundle", &update_header_checksum(bundle)).to_str().unwrap(), &usage), "");
    }
});

fn run(path: &str, usage: &Value) -> tolka::Result<()> {
    fn configure<S: Default>(builder: Builder<S>) -> Builder<S> {
        builder.precision(Precision::F32).threads(1).cache(create_disabled_cache())
    }
    match usage.as_str() {
        Some("translation") => {
            let builder = configure(Translator::builder(path)).raw(true).max_output(3);
            builder.clone().build().or_else(|_| builder.from("en").to("de").build())?.translate(["a b"]).map(drop)
        }
        Some("scoring") => configure(Scorer::builder(path)).build()?.score(["a b\tc"]).map(drop),
        Some("embedding") => configure(Embedder::builder(path)).build()?.embed(["a b"]).map(drop),
        Some("classification") => configure(Classifier::builder(path)).build()?.classify(["a b"]).map(drop),
        _ => tolka::graph::load(path, &Registry::new()).map(drop),
    }
}

/// Returns the bundle without its header checksum, and its first usage.
fn assemble_bundle(text: &str) -> Option<(Vec<u8>, Value)> {
    let mut sections = text.split(SEPARATOR);
    let mut header: Value = serde_json::from_str(sections.next()?).ok()?;
    let mut blobs = Vec::from_iter(sections.map(Vec::from));
    let entry = header["usages"][0].clone();
    for tensor in entry["tensors"].as_array().into_iter().flatten() {
        let blob =
            tensor["blob"].as_u64().and_then(|index| blobs.get_mut(index as usize)).filter(|blob| blob.is_empty());
        blob.zip(generate_tensor(tensor)).into_iter().for_each(|(blob, tensor)| blob.extend(tensor.bytes()));
    }
    header.as_object_mut()?.insert("checksums".into(), blobs.iter().map(|blob| compute_checksum(blob)).collect());

    let header = header.to_string();
    let lengths = [1 + blobs.len(), header.len()].into_iter().chain(blobs.iter().map(Vec::len));
    let mut bundle = Vec::from(b"\x89tolka\r\n\x01\0\0\0....");
    bundle.extend(lengths.flat_map(|length| (length as u64).to_le_bytes()).chain(header.bytes()));
    for blob in blobs {
        bundle.resize(bundle.len().next_multiple_of(64), 0);
        bundle.extend(blob);
    }
    Some((bundle, entry["usage"].clone()))
}

fn generate_tensor(tensor: &Value) -> Option<Tensor> {
    let dtype = serde_json::from_value(tensor["dtype"].clone()).ok().filter(|&dtype| dtype != DType::Opaque)?;
    let shape: Vec<usize> = serde_json::from_value(tensor["shape"].clone()).ok()?;
    let len = shape.into_iter().try_fold(1, usize::checked_mul).filter(|&len| len <= MAX_ELEMENTS)?;
    Some(Tensor::from_fn([len], |index| (index % 7) as f32 / 4.0).cast(dtype))
}

/// `bundle` with the checksum of its header, if it has as many bytes as it says.
fn update_header_checksum(mut bundle: Vec<u8>) -> Vec<u8> {
    let number = |index: usize| Some(u64::from_le_bytes(*bundle.get(index..)?.first_chunk()?) as usize);
    let header = || bundle.get(16..number(16)?.checked_mul(8)?.checked_add(24)?.checked_add(number(24)?)?);
    if let Some(sum) = header().map(compute_checksum) {
        bundle[12..16].copy_from_slice(&sum.to_le_bytes());
    }
    bundle
}
