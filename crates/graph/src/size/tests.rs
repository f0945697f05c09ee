use super::Size;
use crate::Extents;

const SYMBOLS: [&str; 3] = ["a", "b", "odd name"];

/// Generates a random formula and its expected value for `sizes`, computed with integer arithmetic.
fn generate_formula(rng: &mut fastrand::Rng, depth: usize, sizes: [i64; 3]) -> (Size, i64) {
    if depth == 0 {
        let (index, number) = (rng.usize(..5), rng.i64(-6..7));
        return SYMBOLS.get(index).map_or((number.into(), number), |name| (Size::symbol(name), sizes[index]));
    }
    let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| {
        let depth = rng.usize(..depth);
        generate_formula(rng, depth, sizes)
    });
    match rng.usize(..10) {
        0 => (a - b, x - y),
        1 => (a * b, x * y),
        2 if y != 0 => (a.div_floor(b), (x as f64 / y as f64).floor() as i64),
        3 if y != 0 => (a.div_ceil(b), (x as f64 / y as f64).ceil() as i64),
        4 => (a.min_with(b), x.min(y)),
        5 => (a.max_with(b), x.max(y)),
        6 => (a.select_if_positive(b, c), if x > 0 { y } else { z }),
        7 => (a.equal_to(b), (x == y).into()),
        8 if x == y || x == 1 || y == 1 => (a.broadcast(&b), if x == 1 { y } else { x }),
        _ => (a + b, x + y),
    }
}

#[test]
fn simplification_and_printing_preserve_value() {
    let (mut rng, mut extents) = (fastrand::Rng::with_seed(1), Extents::default());
    for _ in 0..3000 {
        let sizes = [(); 3].map(|()| rng.i64(0..6));
        SYMBOLS.iter().zip(sizes).for_each(|(name, size)| extents.set_size(name, size as usize));
        let (size, value) = generate_formula(&mut rng, 4, sizes);
        assert_eq!(size.evaluate(&extents).unwrap(), value, "{size} at {sizes:?}");
        assert_eq!(size.to_string().parse::<Size>().unwrap(), size);
    }
}

#[test]
fn equivalent_formulas_compare_equal() {
    let [a, b] = ["a", "b"].map(Size::symbol);
    assert_eq!((&a * &b * 512).div_floor(&a * 64), &b * 8);
    assert_eq!((&a + 2 - 3).div_floor(1) + 1, a);
    assert_eq!(a.min_with(i64::MAX), a);
    assert_eq!(a.broadcast(&b).broadcast(&a), b.broadcast(&a));
}

#[test]
fn formula_above_max_complexity_fails_to_evaluate() {
    let (size, mut extents) = ((0..200).fold(Size::symbol("a"), |size, _| &size * (&size + 1)), Extents::default());
    extents.set_size("a", 2);
    assert!(size.complexity() <= Size::MAX_COMPLEXITY && size.evaluate(&extents).is_err());
    assert!((&size - &size).evaluate(&extents).is_err());
}
