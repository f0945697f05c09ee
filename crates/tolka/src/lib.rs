//! tolka runs Marian and Hugging Face sequence models as they were downloaded.
//!
//! ```no_run
//! let translator = tolka::Translator::builder("google-t5/t5-small").to("de").build()?;
//! for translation in translator.translate(["The house is small."])? {
//!     println!("{}", translation.text);
//! }
//! # Ok::<(), tolka::Error>(())
//! ```
//!
//! All Cargo features are on by default. With none of them, tolka runs local models on the CPU.
//!
//! | feature | what it adds |
//! |---|---|
//! | `cuda` | NVIDIA GPUs |
//! | `documents` | The document formats other than plain text |
//! | `hub` | Downloads from the Hugging Face Hub, and with them the network stack |
//! | `onnx` | The ONNX importer |
//! | `train` | Training and fine-tuning |

mod builder;
mod bundle;
mod cache;
mod catalog;
mod classifier;
mod compile;
mod decoding;
mod device;
#[cfg(doctest)]
mod doc_examples;
mod embedder;
mod encoding;
mod error;
mod files;
mod generator;
pub mod graph;
mod handle;
pub mod inspect;
mod lines;
mod raw;
mod resolve;
mod scorer;
mod stream;
mod submitter;
#[cfg(feature = "train")]
mod trainer;
mod translator;
mod window;

pub use builder::Builder;
pub use bundle::{Bundle, BundleBuilder, BundleSettings};
pub use cache::{CacheEntry, PlanCache};
pub use catalog::{
    AUTO, AnyTranslator, Catalog, CatalogBuilder, CatalogLanguage, CatalogModel, CatalogSettings, Detection,
};
pub use classifier::{Classification, Classifier, ClassifierBuilder, ClassifierSettings};
pub use decoding::{Alignment, MAX_SOURCE_TOKENS, OnToken, Options, OutputMeter, Token, Translation, Warning};
pub use device::Device;
pub use embedder::{Embedder, EmbedderBuilder, EmbedderSettings, Embedding};
pub use error::{Error, ErrorKind, Result, TextError};
pub use files::{FileStream, SourceFile, TranslatedFile, read_translation_memory};
pub use generator::{Generation, Generator, GeneratorBuilder, GeneratorSettings};
pub use graph::Input;
pub use handle::Handle;
pub use lines::Lines;
pub use raw::{RawBuilder, RawModel, RawSettings};
pub use scorer::{Score, ScoreOptions, Scorer, ScorerBuilder};
pub use stream::Stream;
pub use tolka_documents::{Format, MAX_DOCUMENT_BYTES, MAX_PACKAGE_BYTES, UnknownFormat, UnsupportedFile};
pub use tolka_engine::{Error as EngineError, fork};
pub use tolka_formats::NpyWriter;
pub use tolka_generation::{ConfigError, MAX_BEAM};
pub use tolka_graph::ops::{Precision, Sampling, SamplingError};
#[cfg(feature = "hub")]
pub use tolka_hub::Progress;
pub use tolka_models::{Language, Languages};
pub use tolka_runtime::Precisions;
pub use tolka_search::Error as SearchError;
pub use tolka_text::{CodeKind, InlineCode, LanguageTag, MemoryUnit, MemoryVariant, TranslationMemory};
pub use tolka_text::{
    DocumentError, Encoding, Glossary, LINE_BREAKS, LineError, MAX_LINE_BYTES, Utf8Reader, WarningKind,
};
#[cfg(feature = "train")]
pub use trainer::{Trainer, TrainerBuilder, TrainerSettings};
pub use translator::{Translator, TranslatorBuilder, TranslatorSettings};

/// Reads and writes tensor files.
pub mod formats {
    pub use tolka_formats::{Error, Result, Shortlist, Weights, read_npy, write_npy};

    /// Imports ONNX models.
    #[cfg(feature = "onnx")]
    pub mod onnx {
        pub use tolka_onnx::import;
    }
}

/// The model factory, which builds a graph from a model's files and takes a program's own parts.
pub mod models {
    pub use tolka_generation::GenerationConfig;
    pub use tolka_models::{
        Block, Builder, Checkpoint, Classifier, Component, Decoder, DecoderOutput, Description, Encoder, Error,
        Factory, Format, Model, ModelType, Name, NameRow, NameTable, Parameter, PartConstructor, Pooler, ProcessSite,
        Result, Settings, Spec, Table, Training, Usage, WeightKind, WeightRole, WeightStorage,
    };
    pub use tolka_text::Vocabulary;
}

/// The events and results of a [`Trainer`], and the transport between its processes.
#[cfg(feature = "train")]
pub mod train {
    pub use tolka_train::{
        BaseComparison, Error, Event, Outcome, Report, Result, Status, TrainingCounters, Transport, Validation,
    };
}
