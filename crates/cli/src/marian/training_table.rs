//! The options that only `train` has, and the presets that expand to several options.
//!
//! The defaults here are for `--help` and config files. A test checks that they equal those of `TrainConfig`.

use super::flag::{FlagGroup, FlagRole, float, integer, path, string, switch};

const TRANSFORMER: &str = "--type transformer --enc-depth 6 --dec-depth 6 --tied-embeddings-all \
    --transformer-ffn-activation relu --transformer-dropout 0.1 --label-smoothing 0.1 --clip-norm 0 \
    --exponential-smoothing 1e-4 --max-length 100 --mini-batch-fit --mini-batch 1000 --maxi-batch 1000 \
    --cost-type ce-mean-words --sync-sgd --beam-size 8 --normalize 1";
const BASE: &str = "--dim-emb 512 --transformer-dim-ffn 2048 --transformer-heads 8 --learn-rate 0.0003 \
    --lr-warmup 16000 --lr-decay-inv-sqrt 16000 --optimizer-params 0.9 0.98 1e-9 --workspace 9500 \
    --valid-mini-batch 16";
const BIG: &str = "--dim-emb 1024 --transformer-dim-ffn 4096 --transformer-heads 16 --learn-rate 0.0002 \
    --lr-warmup 8000 --lr-decay-inv-sqrt 8000 --optimizer-params 0.9 0.998 1e-9 --workspace 13000 --valid-mini-batch 8";
const POST_NORM: &str = "--transformer-preprocess= --transformer-postprocess dan --transformer-postprocess-top=";
const PRE_NORM: &str = "--transformer-preprocess n --transformer-postprocess da --transformer-postprocess-top n";
const DEEP: &str = "--type s2s --enc-type alternating --enc-depth 4 --enc-cell-depth 2 --dec-depth 4 \
    --dec-cell-base-depth 4 --dec-cell-high-depth 2 --skip --layer-normalization --tied-embeddings";

/// The option name and value of each preset, and the arguments that it expands to.
pub const PRESETS: [(&str, &str, &[&str]); 5] = [
    ("task", "transformer-base", &[TRANSFORMER, BASE, POST_NORM]),
    ("task", "transformer-big", &[TRANSFORMER, BIG, POST_NORM]),
    ("task", "transformer-base-prenorm", &[TRANSFORMER, BASE, PRE_NORM]),
    ("task", "transformer-big-prenorm", &[TRANSFORMER, BIG, PRE_NORM]),
    ("best-deep", "true", &[DEEP]),
];

pub const TRAINING: FlagGroup = FlagGroup {
    title: "Training",
    role: FlagRole::Standard,
    flags: &[
        string("task", "").list().help("A preset: transformer-base or transformer-big, each also with -prenorm"),
        switch("best-deep").help("The preset of a deep recurrent model"),
        path("pretrained-model", "").help("Initialize a new model with the matching weights of this one"),
        string("after", "0e").short('a').help("Stop after this many updates (u), target tokens (t) or epochs (e)"),
        integer("after-epochs", "0").short('e').help("Stop after this many epochs"),
        integer("after-batches", "0").help("Stop after this many updates"),
        string("save-freq", "10000u").help("The checkpoint interval"),
        switch("overwrite").help("Keep no model.iterN.npz"),
        switch("no-reload").help("Train from scratch even if the model exists"),
        switch("no-optimizer-reload").help("Resume without the optimizer state"),
        switch("no-restore-corpus").help("Resume at the start of the corpus"),
        string("sigterm", "save-and-exit").help("The response to SIGTERM: save-and-exit or exit-immediately"),
        switch("embedding-fix-src").help("Freeze the source embeddings"),
        switch("embedding-fix-trg").help("Freeze the target embeddings"),
        integer("quantize-bits", "0").help("Quantize each matrix to this many bits after every update"),
    ],
};

pub const LOGGING: FlagGroup = FlagGroup {
    title: "Log",
    role: FlagRole::Standard,
    flags: &[
        path("log", "").help("Append the log to this file too"),
        path("valid-log", "").help("Append the results of validation to this file"),
        string("log-level", "info").help("info, warn or off"),
        string("disp-freq", "1000u").help("The interval at which the loss is logged"),
        integer("disp-first", "0").help("Log the loss after each of the first N updates"),
        switch("disp-label-counts").default("true").help("Log the label counts with ce-sum"),
        string("cost-type", "ce-sum").help("The logged loss: ce-sum, ce-mean, ce-mean-words or perplexity"),
        switch("lr-report").help("Log the learning rate"),
    ],
};

pub const DATA: FlagGroup = FlagGroup {
    title: "Data",
    role: FlagRole::Standard,
    flags: &[
        path("vocabs", "").list().short('v').help("One for each stream; a missing .yml or .spm is built"),
        switch("tsv").help("One file holds all streams, separated by tabs"),
        integer("tsv-fields", "0").help("The number of TSV fields; 0 infers it from the other options"),
        integer("max-length", "50").help("Lines of more tokens are skipped"),
        switch("max-length-crop").help("Truncate long lines instead of skipping them"),
        string("sentencepiece-options", "").help("Flags of spm_train, for a .spm that is built"),
        integer("sentencepiece-max-lines", "2000000").help("The approximate line count sampled to build a .spm"),
        float("sentencepiece-alphas", "").list().help("The subword sampling exponent of each stream"),
        string("shuffle", "data").help("data, batches or none"),
        switch("no-shuffle").help("The same as --shuffle none"),
        path("tempdir", "/tmp").short('T').help("The directory in which a large corpus is shuffled"),
        integer("mini-batch", "64").help("The batch size in sentences"),
        integer("mini-batch-words", "0").help("The batch size in source tokens; overrides --mini-batch"),
        switch("mini-batch-fit").help("Use about the batch size that Marian would fit into --workspace"),
        float("workspace", "2048").short('w').help("Megabytes, for --mini-batch-fit"),
        integer("maxi-batch", "100").help("The sort window, as a multiple of --mini-batch"),
        string("maxi-batch-sort", "trg").help("The sort key: trg or src length, or none"),
    ],
};

pub const LOSSES: FlagGroup = FlagGroup {
    title: "Losses and dropout",
    role: FlagRole::Standard,
    flags: &[
        float("label-smoothing", "0").help("The probability mass spread uniformly over the vocabulary"),
        string("guided-alignment", "none").help("A file of word alignments, or a field of the TSV"),
        float("guided-alignment-weight", "0.1").help("The weight of the alignment loss"),
        path("data-weighting", "").help("A file of weights, or a field of the TSV"),
        string("data-weighting-type", "sentence").help("The granularity of the weights: sentence or word"),
        string("multi-loss-type", "sum").help("How losses are combined: sum, scaled or mean"),
        float("train-embedder-rank", "").list().implicit_value("0.3").help("Train an embedder: [margin [normalizer]]"),
        float("dropout-rnn", "0"),
        float("dropout-src", "0"),
        float("dropout-trg", "0"),
        float("transformer-dropout", "0"),
        float("transformer-dropout-attention", "0"),
        float("transformer-dropout-ffn", "0"),
    ],
};

pub const OPTIMIZER: FlagGroup = FlagGroup {
    title: "Optimizer and learning rate",
    role: FlagRole::Standard,
    flags: &[
        string("optimizer", "adam").short('o').help("adam, sgd or adagrad"),
        float("optimizer-params", "").list().help("Adam's beta1, beta2, epsilon and weight decay"),
        float("optimizer-delay", "1").help("Accumulate gradients over this many micro-batches"),
        float("clip-norm", "1").help("The maximum gradient norm; 0 disables clipping"),
        switch("normalize-gradient").help("Divide the gradient by the number of labels"),
        float("exponential-smoothing", "0")
            .implicit_value("0.0001")
            .help("Validate and save a moving average of the weights"),
        float("learn-rate", "0.0001").short('l').help("The learning rate after the warm-up"),
        string("lr-warmup", "0").help("The duration of the linear warm-up"),
        float("lr-warmup-start-rate", "0").help("The learning rate at the start of the warm-up"),
        switch("lr-warmup-cycle").help("Repeat the warm-up cyclically"),
        switch("lr-warmup-at-reload").help("Repeat the warm-up when resuming"),
        string("lr-decay-inv-sqrt", "0").list().help("Decay by the inverse square root: scale [start]"),
        float("lr-decay", "0").help("The factor applied to the learning rate at each decay step"),
        string("lr-decay-strategy", "epoch+stalled").help("epoch, batches, stalled, epoch+batches or epoch+stalled"),
        integer("lr-decay-start", "10 1").list().help("The start threshold of each part of the strategy"),
        integer("lr-decay-freq", "50000").help("The decay interval in updates, for the strategy batches"),
        switch("lr-decay-reset-optimizer").help("Reset the optimizer state at each decay step"),
        switch("lr-decay-repeat-warmup").help("Repeat the warm-up at each decay step"),
    ],
};

pub const VALIDATION: FlagGroup = FlagGroup {
    title: "Validation",
    role: FlagRole::Standard,
    flags: &[
        path("valid-sets", "").list().help("A file for each stream, or one TSV"),
        string("valid-freq", "10000u").help("The validation interval"),
        string("valid-metrics", "cross-entropy").list().help("A loss, bleu, chrf, accuracy, translation, valid-script"),
        integer("valid-mini-batch", "32").help("The validation batch size in sentences"),
        integer("valid-max-length", "1000").help("Longer lines are truncated"),
        path("valid-script-path", "").help("A script that prints a score"),
        string("valid-script-args", "").list().help("The leading arguments of the script"),
        path("valid-translation-output", "").help("The file for translations; {E}, {U}, {B} and {T} are expanded"),
        switch("keep-best").help("Keep each metric's best model"),
        integer("early-stopping", "10").help("Stop after this many consecutive validations without improvement"),
        string("early-stopping-on", "first").help("The metrics that must stall: first, all or any"),
        float("early-stopping-epsilon", "0").list().help("The minimum improvement of each metric"),
        switch("valid-reset-stalled").help("Reset the stall counts when resuming"),
        switch("valid-reset-all").help("Reset the stall counts and the best results when resuming"),
        integer("beam-size", "12").short('b'),
        float("normalize", "0").implicit_value("1").short('n'),
        float("max-length-factor", "3"),
        float("word-penalty", "0"),
        switch("allow-unk"),
    ],
};

pub const TRAINING_EXTENSIONS: FlagGroup = FlagGroup {
    title: "Training (tolka extension)",
    role: FlagRole::Extension,
    flags: &[path("tensorboard", "").help("Write TensorBoard events into this directory")],
};

pub const TRAINING_IGNORED: FlagGroup = FlagGroup {
    title: "Accepted without effect",
    role: FlagRole::Standard,
    flags: &[
        string("devices", "0").list().short('d'),
        switch("sync-sgd"),
        switch("no-nccl"),
        string("sharding", "global"),
        string("sync-freq", "200u"),
        integer("data-threads", "8"),
        switch("shuffle-in-ram"),
        path("sqlite", "").implicit_value("temporary"),
        switch("sqlite-drop"),
        integer("mini-batch-fit-step", "10"),
        switch("mini-batch-round-up").default("true"),
        switch("gradient-checkpointing"),
        switch("overwrite-checkpoint").default("true"),
        string("logical-epoch", "1e 0").list(),
        string("log-time-zone", ""),
        switch("quiet-translation"),
        switch("quiet-validation"),
        switch("check-nan"),
        switch("check-gradient-nan"),
        integer("gradient-norm-average-window", "100"),
        string("cost-scaling", "").list().implicit_value("8"),
        string("throw-on-divergence", "").list().implicit_value("1000"),
        switch("fp16-fallback-to-fp32"),
        float("factor-weight", "1"),
        path("ulr-query-vectors", ""),
        path("ulr-keys-vectors", ""),
        switch("ulr-trainable-transformation"),
        integer("ulr-dim-emb", "0"),
        float("ulr-dropout", "0"),
        float("ulr-softmax-temperature", "1"),
    ],
};

pub const TRAINING_UNSUPPORTED: FlagGroup = FlagGroup {
    title: "Not supported in training",
    role: FlagRole::Unsupported,
    flags: &[
        switch("ulr"),
        switch("unlikelihood-loss"),
        string("guided-alignment-cost", "ce"),
        integer("all-caps-every", "0"),
        integer("english-title-case-every", "0"),
        integer("mini-batch-words-ref", "0"),
        string("mini-batch-warmup", "0"),
        switch("mini-batch-track-lr"),
        string("exponential-smoothing-replace-freq", "0"),
        path("embedding-vectors", "").list(),
        switch("embedding-normalization"),
        string("custom-fallbacks", "").list(),
        string("dynamic-gradient-scaling", "").list().implicit_value("2"),
        switch("normalize-gradient-by-ratio"),
        integer("quantize-optimization-steps", "0"),
        switch("quantize-log-based"),
        switch("quantize-biases"),
        switch("n-best"),
        switch("word-scores"),
    ],
};

/// Ignored options of other Marian versions, which appear in the config files that those versions saved.
pub const OTHER_TRAINING_IGNORED: FlagGroup = FlagGroup {
    title: "Also accepted without effect",
    role: FlagRole::Extension,
    flags: &[integer("num-devices", "0"), string("version", ""), float("quantize-range", "0"), switch("model-mmap")],
};
