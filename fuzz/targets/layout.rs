//! Layouts, one on each side of a line feed. Each round-trips through its text form, and any two can be compared.
#![no_main]

use tolka::graph::{DType, Dim, Layout, Type};
use tolka_fuzz::check_result;

fn read(text: &str) -> Option<Layout> {
    let layout: Layout = check_result(text.parse(), "is malformed at byte")?;
    assert_eq!(layout.to_string().parse().as_ref(), Ok(&layout));
    let dimensions = Vec::from_iter(layout.dimensions().iter().map(ToString::to_string));
    assert_eq!(Layout::from_dimensions(&dimensions).as_ref(), Ok(&layout));
    Some(layout)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, second) = text.split_once('\n').unwrap_or((text, text));
    let Some(mut actual) = read(first) else { return };
    let shape = &[3, 16, 1, 1 << 40, 0, 7][..actual.rank()];
    let ty = Type::new(DType::F16, shape.iter().map(|&size| Dim::Fixed(size)));
    assert_eq!(actual.accepts(&ty, &actual), actual.fits(&ty));
    for (stride, dimension) in actual.padded_strides(DType::F16, shape).iter().flatten().zip(actual.dimensions()) {
        assert!((*stride as u128 * 2).is_multiple_of(dimension.alignment() as u128));
    }
    if let Some(required) = read(second) {
        required.accepts(&ty, &actual);
        if let Some(order) = actual.find_permutation(&required) {
            assert!(required.strip_extensions().accepts(&ty, &actual.permute_names(&order)));
        }
    }
    let (key, value) = second.split_once(' ').unwrap_or((second, ""));
    if let Some(dimension) = actual.dimensions_mut().first_mut()
        && dimension.set_attribute(key, value).is_ok()
    {
        assert_eq!(dimension.attribute(key), Some(value));
        assert_eq!(read(&actual.to_string()), Some(actual));
    }
});
