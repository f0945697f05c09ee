use tolka::Precision;

use crate::Fixture;

#[test]
fn greedy_and_beam_search_match_reference() {
    let mut checked_count = 0;
    for fixture in Fixture::load_all() {
        for beam in [1, 4] {
            let translator = fixture.create_limited_builder().precision(Precision::F32).beam(beam).build().unwrap();
            for (case, actual) in fixture.cases.iter().zip(translator.translate(fixture.list_sources()).unwrap()) {
                if let Some(expected) = if beam == 1 { &case.greedy } else { &case.beam4 } {
                    assert_eq!(
                        actual.text,
                        *expected,
                        "{} at beam {beam}: {}",
                        fixture.directory.display(),
                        case.source
                    );
                    checked_count += 1;
                }
            }
        }
    }
    assert!(checked_count > 100, "only {checked_count} cases");
}

#[test]
fn translation_is_invariant_to_batching_and_threads() {
    let mut rng = fastrand::Rng::with_seed(1);
    for fixture in ["marian-spm", "t5"].map(Fixture::load) {
        let words: Vec<_> = fixture.list_sources().into_iter().flat_map(str::split_whitespace).collect();
        let mut line = || (0..rng.usize(1..30)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        let lines: Vec<_> = (0..40).map(|_| line()).collect();
        for (precision, beam) in
            [Precision::Int8, Precision::Bf16, Precision::F32].into_iter().flat_map(|p| [(p, 1), (p, 3)])
        {
            let builder = fixture.create_builder().precision(precision).beam(beam).max_output(24);
            let unbatched = builder.clone().threads(1).batch(1).build().unwrap().translate(&lines).unwrap();
            for (threads, batch) in [(1, None), (rng.usize(2..5), Some(rng.usize(2..30))), (5, None)] {
                let mut order: Vec<_> = (0..lines.len()).collect();
                rng.shuffle(&mut order);
                let translator = builder.clone().threads(threads).batch(batch).build().unwrap();
                for (&index, actual) in
                    order.iter().zip(translator.translate(order.iter().map(|&index| &lines[index])).unwrap())
                {
                    let [actual, expected] =
                        [&actual, &unbatched[index]].map(|item| (&item.text, item.score.to_bits()));
                    assert_eq!(actual, expected, "{precision}, beam {beam}, {threads} threads, batch {batch:?}");
                }
            }
        }
    }
}

#[test]
fn translator_is_shared_between_threads() {
    let fixture = Fixture::load("marian-spm");
    let translator = fixture.create_builder().precision(Precision::F32).beam(4).build().unwrap();
    std::thread::scope(|scope| {
        for case in &fixture.cases {
            scope.spawn(|| assert_eq!(Some(translator.translate([&case.source]).unwrap().remove(0).text), case.beam4));
        }
    });
}

#[test]
fn length_limits_are_enforced_and_truncation_is_reported() {
    let fixture = Fixture::load("marian-spm");
    for (beam, length) in [(1, 2), (4, 2), (1, 60), (4, 60)] {
        let translator = fixture.create_builder().beam(beam).min_output(length).max_output(length).build().unwrap();
        for translation in translator.translate(fixture.list_sources()).unwrap() {
            assert_eq!((translation.tokens, translation.truncated), (length, true));
        }
    }
}

#[test]
fn invalid_search_settings_are_rejected() {
    let builder = Fixture::load("marian-spm").create_builder();
    let message = |builder: tolka::TranslatorBuilder| builder.build().err().unwrap().to_string();
    assert!(message(builder.clone().beam(0)).contains("beam"));
    assert!(message(builder.clone().max_output(0)).contains("max_output must be at least 1"));
    assert!(message(builder.min_output(9).max_output(3)).contains("exceeds"));
}

#[test]
fn unsatisfiable_min_output_and_prefix_are_rejected() {
    let fixture = Fixture::load("marian-spm");
    let message = |options| {
        fixture
            .create_builder()
            .with(options)
            .build()
            .unwrap()
            .translate(fixture.list_sources())
            .unwrap_err()
            .to_string()
    };
    assert!(
        message(tolka::Options { min_output: Some(999_999_999), ..Default::default() }).contains("available positions")
    );
    assert!(message(tolka::Options { prefix: Some("☃".into()), ..Default::default() }).contains("vocabulary lacks"));
}
