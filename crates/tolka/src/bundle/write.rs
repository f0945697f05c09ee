//! Writes any model to a bundle.

use std::ops::ControlFlow;
use std::path::Path;

use tolka_formats::{Output, container};
use tolka_graph::layout::Canonical;
use tolka_graph::{DType, Tensor, text, verify};
use tolka_models::{Model, Usage};
use tolka_text::Vocabulary;

use super::{BundleHeader, FORMAT, StoredTensor, UsageEntry, VERSION};
use crate::compile::find_or_insert;
use crate::graph::Origin;
use crate::{Builder, Error, Result};

/// A written bundle: a model's graphs, weights, vocabularies and settings in one portable file.
///
/// ```no_run
/// tolka::Bundle::builder("google-t5/t5-small").write("t5.tolka")?;
/// let translator = tolka::Translator::builder("t5.tolka").to("de").build()?;
/// # Ok::<(), tolka::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bundle {
    /// The supported usages: all those of the source model except training.
    pub usages: Vec<Usage>,
}

/// The builder of a [`Bundle`]. Ensembles and options are stored in the bundle; precision and device are chosen when it
/// is opened.
pub type BundleBuilder = Builder<BundleSettings>;

/// The settings that are specific to a [`BundleBuilder`].
#[derive(Clone, Default)]
pub struct BundleSettings(());

impl Bundle {
    /// Creates a builder for a bundle of a graph or of any model.
    pub fn builder(origin: impl Into<Origin>) -> BundleBuilder {
        BundleBuilder::from_origin(origin.into())
    }
}

impl BundleBuilder {
    /// Writes the bundle to `path` atomically. It fails if `path` is a file of the model.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<Bundle> {
        let (path, mut blobs, mut entries) = (path.as_ref(), Vec::new(), Vec::new());
        let usages: Vec<_> = Usage::ALL.into_iter().filter(|&usage| usage != Usage::Training).collect();
        self.model_loader().open_each_usage::<()>(
            &self.resolve_description(Usage::Raw)?,
            &usages,
            |usage, model| {
                Output::File(path.into()).check_model_files(&model.files)?;
                self.check_outputs(&model.files)?;
                entries.push(build_entry(usage, model, &mut blobs)?);
                Ok(ControlFlow::Continue(()))
            },
        )?;
        let usages = entries.iter().map(|entry| entry.usage).collect();
        let checksums = blobs.iter().map(|blob| blob.checksum).collect();
        let header = BundleHeader { format: FORMAT.into(), version: VERSION, checksums, usages: entries };
        let header = serde_json::to_vec(&header).expect("plain data serializes into memory");
        container::write(path, &header, &blobs.iter().map(|blob| blob.data.bytes()).collect::<Vec<_>>())?;
        Ok(Bundle { usages })
    }
}

/// Each usage loads its own copy of the same weights, so blobs are deduplicated by content.
struct Blob {
    checksum: u32,
    data: Tensor,
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.checksum == other.checksum && self.data.bytes() == other.data.bytes()
    }
}

fn build_entry(usage: Usage, model: Model, blobs: &mut Vec<Blob>) -> Result<UsageEntry> {
    let Model { graph, sources, target, shortlist, spec, .. } = model;
    if let Err(diagnostics) = verify(&graph, &Canonical)
        && diagnostics
            .as_slice()
            .iter()
            .any(|diagnostic| matches!(diagnostic.kind, tolka_graph::DiagnosticKind::Attributes(_)))
    {
        return Err(Error::Runtime(diagnostics.into()));
    }
    let mut tensors = Vec::new();
    let graph = text::print(&graph, &mut tensors);
    if tensors.iter().any(|tensor| tensor.dtype() == DType::Opaque) {
        return Err(Error::Setting(
            "the graph's weights are packed for one device; save it before it is compiled".into(),
        ));
    }

    let mut add_blob =
        |data: Tensor| find_or_insert(blobs, Blob { checksum: container::compute_checksum(data.bytes()), data });
    let store_tensor =
        |tensor: Tensor| StoredTensor { dtype: tensor.dtype(), shape: tensor.shape().into(), blob: add_blob(tensor) };
    let tensors = tensors.into_iter().map(store_tensor).collect();
    let mut add_bytes = |bytes: &[u8]| add_blob(Tensor::new([bytes.len()], bytes));
    let (graph, shortlist) = (add_bytes(graph.as_bytes()), shortlist.map(|list| add_bytes(&list.to_bytes())));
    let mut add_vocabulary = |vocabulary: &Vocabulary| {
        let not_portable =
            || Error::Setting("a vocabulary that was not read from its own files cannot be bundled".into());
        Ok(add_bytes(&vocabulary.to_portable().ok_or_else(not_portable)?))
    };
    let sources = sources.iter().map(&mut add_vocabulary).collect::<Result<_>>()?;
    let target = target.as_ref().map(add_vocabulary).transpose()?;
    Ok(UsageEntry { usage, graph, tensors, sources, target, shortlist, spec })
}
