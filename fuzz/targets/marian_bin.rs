//! Marian's `.bin`. What is read can be written and read again.
#![no_main]

use tolka::graph::Tensor;
use tolka_formats::{Package, Packing, write_weights};
use tolka_fuzz::{check_result, get_temporary_directory, write_file};

fn read(name: &str) -> Option<Vec<(String, Tensor)>> {
    let weights = check_result(Package::open(get_temporary_directory()).unwrap().open_weights(name), name)?;
    check_result(weights.parse_marian_config::<serde_json::Value>(), name);
    check_result(weights.load_all(), name)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The version tells Marian's files from those of PyTorch and CTranslate2.
    write_file("model.bin", &[&1_u64.to_le_bytes(), bytes.get(8..).unwrap_or_default()].concat());
    let Some(tensors) = read("model.bin") else { return };
    // Writing waits for the disk, so only some inputs do it.
    if tolka_formats::container::compute_checksum(bytes).is_multiple_of(64) {
        write_weights(&get_temporary_directory().join("again.bin"), &tensors, Packing::Float).unwrap();
        let parts = |(name, item): (String, Tensor)| (name, item.dtype(), item.shape().to_vec(), item.bytes().to_vec());
        assert!(read("again.bin").unwrap().into_iter().map(parts).eq(tensors.into_iter().map(parts)));
    }
});
