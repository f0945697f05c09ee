//! Vocabularies and text handling for tolka.
//!
//! ```
//! use std::path::Path;
//! use tolka_text::Vocabulary;
//!
//! let vocabulary = Vocabulary::parse(Path::new("vocab.yml"), b"</s>: 0\n<unk>: 1\nred: 2\ndoor: 3")?;
//! assert_eq!(vocabulary.encode("a red door"), [1, 2, 3]);
//! assert_eq!(vocabulary.decode(&[2, 3, vocabulary.eos()]), "red door");
//! # Ok::<(), tolka_text::Error>(())
//! ```

mod encoding;
mod error;
mod input;
mod language_tag;
mod lines;
mod memory;
mod metrics;
mod passage;
mod pipeline;
mod plurals;
mod prose;
mod sentencepiece;
mod template;
mod token_table;
mod tokenizer;
mod trie;
mod vocabulary;
mod word_counts;

pub use encoding::{Encoding, UnknownEncoding, Utf8Reader};
pub use error::{DocumentError, Error, ErrorKind};
pub use input::{FILE_HEAD_BYTES, LOOKAHEAD_TIMEOUT, LookaheadReader, open_input_file};
pub use language_tag::{LanguageTag, PluralCategory};
pub use lines::{LineError, LineReader, MAX_LINE_BYTES, convert_carriage_returns, find_line_ranges, split_lines};
pub use memory::{CodeKind, InlineCode, MemoryUnit, MemoryVariant, MissingLanguagePair, TranslationMemory};
pub use metrics::{Bleu, BleuTokenizer, Chrf};
pub use passage::{Marker, MarkerKind, OBJECT_REPLACEMENT, Passage};
pub use pipeline::tags::is_self_closing_tag;
pub use pipeline::{PassagePlan, PassageStep, Pipeline, has_icu_argument};
pub use plurals::{
    PluralMapping, PluralRuleType, find_count_substitution, format_plural_forms, get_plural_keyword,
    iter_plural_samples, select_source_form,
};
pub use prose::{
    Attention, Diagnostic, FinishReason, Glossary, GuardReport, MaskedSentence, ModelOutput, PlaceholderStyle,
    RetryOptions, Segment, Segmenter, Segments, Sentence, TermPrefix, TermStyle, UnknownTokenPolicy, WarningKind,
    find_printf_directives, has_letters, is_unspaced,
};
pub use regex::Regex;
pub use sentencepiece::SentencePieceTrainer;
pub use template::{SlotContent, Template, TemplateSlot};
pub use tokenizer::{AddedToken, TokenizerFiles, TokenizerSettings};
pub use vocabulary::{Detokenizer, LINE_BREAKS, SpecialTokens, Vocabulary};
pub use word_counts::WordCounts;
