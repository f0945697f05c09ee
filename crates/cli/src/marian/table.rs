//! Every option, with Marian's names and defaults. A command lists the groups that it takes.

use super::flag::{FlagGroup, FlagRole, float, integer, path, string, switch};

pub const GENERAL: FlagGroup = FlagGroup {
    title: "General",
    role: FlagRole::Standard,
    flags: &[
        path("config", "").list().short('c').help("Config files; later ones override earlier ones"),
        switch("relative-paths").help("In a config file: resolve its paths relative to its directory"),
        switch("interpolate-env-vars").help("Expand ${NAME} in paths"),
        string("dump-config", "").implicit_value("full").help("Print the options and exit: full, minimal or expand"),
        switch("quiet").help("Suppress log messages other than errors"),
        integer("seed", "0").help("The random seed; 0 uses the current time"),
        integer("cpu-threads", "0").implicit_value("1").help("The number of compute threads; 0 uses all cores"),
        string("precision", "float32").list().help("float32 or float16, or tolka's f32, bf16 or int8"),
        switch("fp16").help("The same as --precision float16, which runs in bf16"),
    ],
};

pub const RUNTIME: FlagGroup = FlagGroup {
    title: "Runtime (tolka extensions)",
    role: FlagRole::Extension,
    flags: &[
        integer("threads", "0").help("Overrides --cpu-threads"),
        integer("batch", "0").help("The maximum batch size in sequences; 0 saturates the device"),
        string("device", "cpu").help("The device that runs the model: cpu, cuda or cuda:N"),
        string("gemm-precision", "float32").help("Bergamot's GEMM precision: float32, int16, or any int8 variant"),
    ],
};

pub const OVERWRITING: FlagGroup = FlagGroup {
    title: "Existing files (tolka extension)",
    role: FlagRole::Extension,
    flags: &[switch("force").help("Overwrite a file of another kind, but never an input or a model file")],
};

pub const TEXT: FlagGroup = FlagGroup {
    title: "Text",
    role: FlagRole::Standard,
    flags: &[
        path("vocabs", "").list().short('v').help("The vocabulary of each source, then the target's"),
        path("output", "stdout").short('o').help("The output file; .gz is compressed"),
        switch("tsv").help("One input holds all streams, separated by tabs"),
        integer("tsv-fields", "0").help("The number of TSV fields; 0 infers it from the vocabularies"),
        integer("max-length", "1000").help("The token count to which --max-length-crop truncates"),
        switch("max-length-crop").help("Truncate longer input; otherwise it is processed whole"),
    ],
};

pub const DECODING: FlagGroup = FlagGroup {
    title: "Decoding",
    role: FlagRole::Standard,
    flags: &[
        path("models", "").list().short('m').help("The .npz or .bin; several form an ensemble"),
        float("weights", "").list().help("The weight of each model"),
        path("input", "stdin").list().short('i').help("A file for each source; .gz is decompressed"),
        integer("beam-size", "12").short('b').help("The number of hypotheses"),
        float("normalize", "0").implicit_value("1").short('n').help("Divide a score by the length to this power"),
        float("word-penalty", "0").help("Subtract this from a score for each token"),
        float("max-length-factor", "3").help("Stop at this many times the length of the source"),
        switch("allow-unk").help("Allow the unknown token in the output"),
        switch("allow-special").help("Allow control bytes in the output"),
        switch("n-best").help("Print every hypothesis, with its scores"),
        switch("force-decode").help("Read a forced prefix of each output from an additional input"),
        switch("no-spm-decode").help("Print subword tokens instead of text"),
        switch("skip-cost").help("Score tokens by their logits, without the softmax"),
        path("shortlist", "").with_arguments().help("A lexical shortlist: path [first best threshold]"),
        string("output-sampling", "")
            .list()
            .implicit_value("full")
            .help("full [T], topk [K T], nucleus [P T] or epsilon [E T]"),
    ],
};

pub const SERVER: FlagGroup = FlagGroup {
    title: "Server",
    role: FlagRole::Standard,
    flags: &[integer("port", "8080").short('p').help("The port of the WebSocket; 0 selects a free port")],
};

pub const ACCESS: FlagGroup = FlagGroup {
    title: "Access and limits, as for tolka serve",
    role: FlagRole::Extension,
    flags: &[
        string("host", "").help("The address to listen on: 127.0.0.1, or 0.0.0.0 for other machines"),
        string("api-key", "").help("The key that clients must send; by default $TOLKA_API_KEY"),
        string("allow-origin", "").list().help("The allowed CORS origins"),
        string("allow-host", "").list().help("The allowed domain names in the Host header"),
        string("max-body", "").help("The maximum message size in bytes"),
        string("max-queue", "").help("The queue capacity for waiting and running messages"),
        string("max-connections", "").help("The maximum number of open connections"),
        string("request-memory", "").help("The memory budget for connections, messages and responses, in MB"),
        string("timeout", "").help("The response timeout in seconds"),
    ],
};

pub const CORPUS: FlagGroup = FlagGroup {
    title: "Model and corpus",
    role: FlagRole::Standard,
    flags: &[
        path("model", "model.npz").short('m').help("The .npz or .bin"),
        path("train-sets", "").list().short('t').help("A file for each stream; .gz is decompressed"),
    ],
};

pub const SCORING: FlagGroup = FlagGroup {
    title: "Scoring",
    role: FlagRole::Standard,
    flags: &[
        switch("normalize").short('n').help("Divide a score by the number of tokens"),
        string("summary", "")
            .implicit_value("cross-entropy")
            .help("Print only cross-entropy, ce-mean-words, ce-sum or perplexity"),
        switch("n-best").help("The last file is an n-best list, to which scores are added"),
        string("n-best-feature", "Score").help("The feature name of the added scores"),
    ],
};

pub const DETAILS: FlagGroup = FlagGroup {
    title: "Details",
    role: FlagRole::Standard,
    flags: &[
        string("alignment", "")
            .implicit_value("1")
            .help("Add alignments: hard, soft, or a threshold on the attention weight"),
        switch("word-scores").help("Add the score of each token"),
    ],
};

pub const EMBEDDING: FlagGroup = FlagGroup {
    title: "Embedding",
    role: FlagRole::Standard,
    flags: &[
        switch("compute-similarity").help("Read pairs, and print their cosine similarity, clamped at 0"),
        switch("binary").help("Write raw float32 values instead of text"),
    ],
};

pub const GEMM: FlagGroup = FlagGroup {
    title: "GEMM",
    role: FlagRole::Standard,
    flags: &[
        switch("optimize").help("Use the precision that --gemm-type selects"),
        string("gemm-type", "float32").short('g').help("float32, packed16 (runs in bf16) or packed8 (int8)"),
    ],
};

pub const ENCODING: FlagGroup = FlagGroup {
    title: "Text encoding (tolka extension)",
    role: FlagRole::Extension,
    flags: &[string("encoding", "utf-8").help("The encoding of input without a byte order mark, such as windows-1252")],
};

pub const VOCABULARY: FlagGroup = FlagGroup {
    title: "Options",
    role: FlagRole::Standard,
    flags: &[integer("max-size", "0")
        .short('m')
        .help("The maximum vocabulary size, with </s> and <unk>; 0 is no limit")],
};

pub const CONVERSION: FlagGroup = FlagGroup {
    title: "Options",
    role: FlagRole::Standard,
    flags: &[
        path("from", "model.npz").short('f').help("The model to read"),
        path("to", "model.bin").short('t').help("The .bin or .npz to write"),
        string("gemm-type", "float32").short('g').help("float32, intgemm8 or intgemm16"),
        path("shortlist", "").with_arguments().short('s').help("Convert this instead: path [first best threshold]"),
        path("vocabs", "").list().short('V').help("The shortlist's source and target vocabularies"),
        path("dump-shortlist", "lex.bin").short('d').help("The binary shortlist to write"),
    ],
};

pub const CONVERSION_UNSUPPORTED: FlagGroup = FlagGroup {
    title: "Not supported",
    role: FlagRole::Unsupported,
    flags: &[
        string("export-as", "marian-bin"),
        string("add-lsh", "").list().implicit_value("1024"),
        path("encryption-key-path", ""),
    ],
};

pub const MODEL: FlagGroup = FlagGroup {
    title: "Model settings (overridden by those stored in the model file)",
    role: FlagRole::Model,
    flags: &[
        switch("ignore-model-config"),
        string("type", "amun"),
        integer("dim-vocabs", "0 0").list(),
        integer("dim-emb", "512"),
        integer("dim-rnn", "1024"),
        string("enc-type", "bidirectional"),
        string("enc-cell", "gru"),
        integer("enc-cell-depth", "1"),
        integer("enc-depth", "1"),
        string("dec-cell", "gru"),
        integer("dec-cell-base-depth", "2"),
        integer("dec-cell-high-depth", "1"),
        integer("dec-depth", "1"),
        switch("skip"),
        switch("layer-normalization"),
        switch("right-left"),
        string("input-types", "").list(),
        switch("tied-embeddings"),
        switch("tied-embeddings-src"),
        switch("tied-embeddings-all"),
        switch("output-omit-bias"),
        integer("transformer-heads", "8"),
        switch("transformer-no-projection"),
        switch("transformer-rnn-projection"),
        switch("transformer-pool"),
        integer("transformer-dim-ffn", "2048"),
        integer("transformer-decoder-dim-ffn", "0"),
        integer("transformer-ffn-depth", "2"),
        integer("transformer-decoder-ffn-depth", "0"),
        string("transformer-ffn-activation", "swish"),
        integer("transformer-dim-aan", "2048"),
        integer("transformer-aan-depth", "2"),
        string("transformer-aan-activation", "swish"),
        switch("transformer-aan-nogate"),
        string("transformer-decoder-autoreg", "self-attention"),
        integer("transformer-tied-layers", "").list(),
        string("transformer-guided-alignment-layer", "last"),
        string("transformer-preprocess", ""),
        string("transformer-postprocess-emb", "d"),
        string("transformer-postprocess", "dan"),
        string("transformer-postprocess-top", ""),
        switch("transformer-train-position-embeddings"),
        switch("transformer-disable-position-embeddings"),
        switch("transformer-depth-scaling"),
        string("bert-mask-symbol", "[MASK]"),
        string("bert-sep-symbol", "[SEP]"),
        string("bert-class-symbol", "[CLS]"),
        float("bert-masking-fraction", "0.15"),
        switch("bert-train-type-embeddings").default("true"),
        integer("bert-type-vocab-size", "2"),
        integer("char-stride", "5"),
        integer("char-highway", "4"),
        integer("char-conv-filters-num", "200 200 250 250 300 300 300 300").list(),
        integer("char-conv-filters-widths", "1 2 3 4 5 6 7 8").list(),
    ],
};

pub const IGNORED: FlagGroup = FlagGroup {
    title: "Accepted without effect",
    role: FlagRole::Standard,
    flags: &[
        float("workspace", "512").short('w'),
        integer("mini-batch", "1"),
        integer("mini-batch-words", "0"),
        integer("maxi-batch", "1"),
        string("maxi-batch-sort", "none"),
        integer("data-threads", "8"),
        path("log", ""),
        string("log-level", "info"),
        string("log-time-zone", ""),
        switch("quiet-translation"),
        switch("check-nan"),
        switch("best-deep"),
    ],
};

/// Ignored options that belong to only some of Marian's commands, to Bergamot, or to an older Marian.
pub const OTHER_IGNORED: FlagGroup = FlagGroup {
    title: "Also accepted without effect",
    role: FlagRole::Extension,
    flags: &[
        string("devices", "0").list().short('d'),
        switch("model-mmap"),
        switch("no-reload"),
        string("stat-freq", "0"),
        float("quantize-range", "0"),
        integer("num-devices", "0"),
        string("version", ""),
        string("special-vocab", "").list(),
        switch("use-legacy-batching"),
        integer("max-length-break", "128"),
        string("ssplit-mode", "paragraph"),
        path("ssplit-prefix-file", ""),
    ],
};

pub const UNSUPPORTED: FlagGroup = FlagGroup {
    title: "Not supported",
    role: FlagRole::Unsupported,
    flags: &[
        switch("authors"),
        switch("cite"),
        string("build-info", "").implicit_value("basic"),
        switch("no-spm-encode"),
        integer("output-approx-knn", "").list().implicit_value("100 1024"),
        path("encryption-key-path", ""),
        integer("input-reorder", "").list(),
        switch("input-join-fields"),
        integer("factors-dim-emb", "0"),
        string("factors-combine", "sum"),
        string("lemma-dependency", ""),
        integer("lemma-dim-emb", "0"),
        switch("alibi"),
        string("separator-symbol", "[eos]"),
        string("transformer-attention-mask", "default"),
        switch("transformer-alibi-shift"),
        switch("transformer-alibi-trainable"),
        switch("transformer-no-bias"),
        switch("transformer-no-affine"),
        string("like", ""),
        switch("comet-final-sigmoid"),
        switch("comet-stop-grad"),
        switch("comet-mix"),
        switch("comet-mix-norm"),
        string("comet-pool", "avg"),
        string("comet-mix-transformation", "softmax"),
        float("comet-dropout", "0.1"),
        float("comet-mixup", "0"),
        switch("comet-mixup-reg"),
        float("comet-augment-bad", "0"),
        integer("comet-pooler-ffn", "2048 1024").list(),
        switch("comet-prepend-zero"),
        switch("comet-use-separator"),
    ],
};
