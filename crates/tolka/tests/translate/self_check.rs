use std::fs;
use std::ops::Range;

use tolka::Precision;

use crate::Fixture;

/// Multiplies by `factor` the elements of the f32 tensor `name` in a safetensors `file` whose row and column pass
/// `is_selected`.
fn scale_elements(file: &mut [u8], name: &str, factor: f32, is_selected: impl Fn(usize, usize) -> bool) {
    let (header, data) = file.split_at_mut(8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let tensor = &serde_json::from_slice::<serde_json::Value>(&header[8..]).unwrap()[name];
    let [start, end] = serde_json::from_value(tensor["data_offsets"].clone()).unwrap();
    let column_count = tensor["shape"][1].as_u64().unwrap() as usize;
    for (index, bytes) in data[Range::<usize> { start, end }].as_chunks_mut().0.iter_mut().enumerate() {
        if is_selected(index / column_count, index % column_count) {
            *bytes = (f32::from_le_bytes(*bytes) * factor).to_le_bytes();
        }
    }
}

#[test]
fn layer_with_outlier_channel_uses_higher_precision() {
    let directory = tempfile::tempdir().unwrap();
    let (fixture, path) = (Fixture::load("t5").copy_to(directory.path()), directory.path().join("model.safetensors"));
    // The two scalings cancel, so transformers' output is still the right one.
    let [up, down] = ["wi", "wo"].map(|matrix| format!("decoder.block.0.layer.2.DenseReluDense.{matrix}.weight"));
    let mut file = fs::read(&path).unwrap();
    scale_elements(&mut file, &up, 1000.0, |row, _| row == 3);
    scale_elements(&mut file, &down, 0.001, |_, column| column == 3);
    fs::write(path, file).unwrap();

    let translator = fixture.create_limited_builder().beam(1).build().unwrap();
    let precisions = translator.precisions();
    assert!(
        precisions.get_precision(&down) > Precision::Int8 && precisions.default_precision == Precision::Int8,
        "{precisions:?}"
    );
    // The other layers stay in int8, which may still change the result of a near tie.
    let actual = translator.translate(fixture.list_sources()).unwrap();
    let equal = fixture.cases.iter().zip(&actual).filter(|(case, actual)| case.greedy.as_ref() == Some(&actual.text));
    assert!(2 * equal.count() >= actual.len(), "{actual:?}");
}
