//! Every model type of the factory learns a toy task, and the saved model can be loaded.

use tolka::graph::Tensor;
use tolka_formats::{Packing, write_weights};
use tolka_models::{Factory, Format};

use super::extract_metric_values;
use crate::TestDirectory;

const SMALL_MODEL_OPTIONS: &str = "--dim-emb 16 --dim-rnn 16 --transformer-heads 2 --transformer-dim-ffn 16 \
    --mini-batch 10 --seed 1 --overwrite --lr-warmup 5 --threads 1";
const TRANSLATORS: [&str; 6] = ["transformer", "s2s", "amun", "nematus", "transformer_s2s", "char-s2s"];
const MULTI_SOURCE_MODELS: [&str; 4] =
    ["multi-transformer", "shared-multi-transformer", "multi-s2s", "shared-multi-s2s"];
const LANGUAGE_MODELS: [&str; 2] = ["lm", "lm-transformer"];
const EMBEDDERS: [&str; 2] = ["laser", "laser-sim"];
const CLASSIFIERS: [&str; 2] = ["bert", "bert-classifier"];
const IMAGE_CLASSIFIERS: [&str; 2] = ["mnist-ffnn", "mnist-lenet"];

/// Each of five words has its translation, and is followed by the next.
fn create_word_pair_corpus() -> TestDirectory {
    let test_directory = TestDirectory::new();
    let lines = |line: fn(u8) -> String| (0..20).map(|index| line(index % 5) + "\n").collect::<String>();
    test_directory.write_file("en", lines(|word| format!("e{word}")));
    test_directory.write_file("de", lines(|word| format!("d{word}")));
    test_directory.write_file("noise", "e0\n".repeat(20));
    test_directory.write_file("runs", lines(|word| format!("{word} {} {}", (word + 1) % 5, (word + 2) % 5)));
    test_directory.write_file("marked", lines(|word| format!("[CLS] e{word} d{word} [SEP]")));
    test_directory
}

/// Trains a model, and returns the last value of `metric` on the training set.
fn train_and_validate(
    test_directory: &TestDirectory,
    model_type: &str,
    files: &str,
    options: &str,
    metric: &str,
) -> f64 {
    let log = test_directory.run_marian_train(&format!(
        "--type {model_type} -m {model_type}.npz -t {files} --valid-sets {files} --valid-metrics {metric} \
         {SMALL_MODEL_OPTIONS} {options}"
    ));
    *extract_metric_values(&log, metric).last().unwrap()
}

#[test]
fn tests_cover_all_marian_model_types() {
    let tested =
        [&TRANSLATORS[..], &MULTI_SOURCE_MODELS, &LANGUAGE_MODELS, &EMBEDDERS, &CLASSIFIERS, &IMAGE_CLASSIFIERS]
            .concat();
    for row in Factory::default().types().iter().filter(|row| row.format == Format::Marian) {
        assert!(tested.contains(&row.name), "{}", row.name);
    }
}

#[test]
fn translators_learn_a_dictionary() {
    let test_directory = create_word_pair_corpus();
    for model_type in TRANSLATORS {
        let type_options = match model_type {
            "nematus" => "--enc-cell gru-nematus --dec-cell gru-nematus",
            "char-s2s" => "--char-conv-filters-num 8 8 --char-conv-filters-widths 1 2 --char-highway 1",
            _ => "",
        };
        train_and_validate(
            &test_directory,
            model_type,
            "en de",
            &format!("-l 0.03 --after 40u -b 1 {type_options}"),
            "ce-sum",
        );
        assert_eq!(
            test_directory.run_expecting_success(&format!("marian decode -c {model_type}.npz.decoder.yml -i en")).0,
            test_directory.read_text("de"),
            "{model_type}"
        );
    }
}

#[test]
fn models_with_two_sources_learn_from_the_second() {
    let test_directory = create_word_pair_corpus();
    for model_type in MULTI_SOURCE_MODELS {
        let options = "-v both.yml both.yml de.yml -l 0.03 --after 40u -b 1";
        assert_eq!(
            train_and_validate(&test_directory, model_type, "noise en de", options, "chrf"),
            100.0,
            "{model_type}"
        );
    }
}

#[test]
fn language_model_loss_approaches_first_token_entropy() {
    let test_directory = create_word_pair_corpus();
    for model_type in LANGUAGE_MODELS {
        let loss = train_and_validate(&test_directory, model_type, "runs", "-l 0.03 --after 50u", "cross-entropy");
        assert!((5.0_f64.ln()..2.0).contains(&loss), "{model_type}: {loss}");
    }
}

#[test]
fn embedders_learn_to_rank_translations_first() {
    let test_directory = create_word_pair_corpus();
    for model_type in EMBEDDERS {
        train_and_validate(
            &test_directory,
            model_type,
            "en de",
            "-v both.yml both.yml --train-embedder-rank 0.3 -l 0.03 --after 40u",
            "ce-sum",
        );
        let vectors = |text| -> Vec<Vec<f32>> {
            let output = test_directory
                .run_expecting_success(&format!("marian embed -m {model_type}.npz -v both.yml -t {text}"))
                .0;
            output.lines().take(5).map(|line| line.split_whitespace().map(|x| x.parse().unwrap()).collect()).collect()
        };
        let targets = vectors("de");
        for (word, source) in vectors("en").iter().enumerate() {
            let dot_product = |target: &usize| source.iter().zip(&targets[*target]).map(|(a, b)| a * b).sum::<f32>();
            assert_eq!((0..5).max_by(|a, b| dot_product(a).total_cmp(&dot_product(b))), Some(word), "{model_type}");
        }
    }
}

#[test]
fn bert_learns_classes_and_masked_tokens() {
    let test_directory = create_word_pair_corpus();
    let options = "-v words.yml classes.yml --input-types sequence class --tied-embeddings-all -l 0.01";
    let [both, classifier] = CLASSIFIERS;
    train_and_validate(&test_directory, classifier, "marked de", &format!("{options} --after 40u"), "accuracy");
    let classes = test_directory.run_expecting_success("classify -m bert-classifier.npz marked").0;
    assert!(classes.lines().map(|line| &line[..2]).eq(test_directory.read_text("de").lines()), "{classes}");
    // If both words of a line are masked, the model can only guess.
    let options = format!("{options} --after 160u --bert-masking-fraction 0.3");
    assert!(train_and_validate(&test_directory, both, "marked de", &options, "bert-lm-accuracy") >= 0.5);
}

#[test]
fn image_classifiers_learn_stripe_position() {
    let test_directory = TestDirectory::new();
    let header =
        |sizes: &[u32]| [vec![0, 0, 8, sizes.len() as u8], sizes.iter().flat_map(|size| size.to_be_bytes()).collect()];
    let pixels = (0..4 * 784).map(|index| if index % 784 / 196 == index / 784 { 255 } else { 0 });
    test_directory.write_file("images", [header(&[4, 28, 28]).concat(), pixels.collect()].concat());
    test_directory.write_file("labels", [header(&[4]).concat(), vec![7, 0, 9, 3]].concat());
    // These weights make the layers narrow. Otherwise they would have Marian's sizes, with millions of weights.
    let narrow: [&[(&str, &[usize])]; 2] = [
        &[("W1", &[16, 16]), ("W2", &[16, 10])],
        &[("conv_2_conv_kernels", &[2, 2, 3, 3]), ("W0", &[1250, 16]), ("W1", &[16, 10])],
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (model_type, shapes) in IMAGE_CLASSIFIERS.into_iter().zip(narrow) {
        let weight = |&(name, shape): &(&str, &[usize])| {
            (name.into(), Tensor::from_fn(shape, |_| (rng.f32() - 0.5) / (shape[0] as f32).sqrt()))
        };
        write_weights(&test_directory.path("narrow.npz"), &Vec::from_iter(shapes.iter().map(weight)), Packing::Float)
            .unwrap();
        let options = "--pretrained-model narrow.npz -l 0.01 --after 30u";
        assert_eq!(
            train_and_validate(&test_directory, model_type, "images labels", options, "accuracy"),
            1.0,
            "{model_type}"
        );
    }
}
