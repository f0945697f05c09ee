//! Reads a model from a bundle. The file's contents are untrusted.

use std::path::Path;

use tolka_formats::container;
use tolka_graph::{Bytes, DType, Dim, Registry, Tensor, Type, text};
use tolka_models::{Model, SEGMENTS, SOURCES, Shortlist, Spec, Usage};
use tolka_text::Vocabulary;

use super::{BundleHeader, FORMAT, FormatTag, StoredTensor, UsageEntry, VERSION};
use crate::Result;
use crate::compile::{create_bare_model, create_invalid_error, create_unsupported_usage_error};

/// The reason why a bundle is rejected.
#[derive(Debug, thiserror::Error)]
enum BundleError {
    #[error("tolka wrote this file, but it is not a bundle")]
    NotABundle,
    #[error("the bundle's header is malformed: {0}")]
    MalformedHeader(serde_json::Error),
    #[error("the bundle is of version {0}, and this tolka reads only versions 1 to {VERSION}")]
    UnsupportedVersion(u32),
    #[error("the graph is not UTF-8")]
    GraphNotUtf8,
    #[error("in its graph, {0}")]
    Graph(text::ParseError),
    #[error("it has {0} source vocabularies")]
    TooManySources(usize),
    #[error(transparent)]
    Shortlist(tolka_formats::Error),
    #[error(transparent)]
    Vocabulary(tolka_text::Error),
    #[error("blob {0} is packed for one device")]
    PackedTensor(usize),
    #[error("in blob {blob}, {cause}")]
    Tensor { blob: usize, cause: tolka_graph::SizeMismatch },
    #[error("it has no blob {0}")]
    MissingBlob(usize),
    #[error("blob {0} is corrupt")]
    CorruptBlob(usize),
    #[error("its graph for {usage} has no output `{output}` of f32 rows")]
    MissingOutput { usage: Usage, output: &'static str },
    #[error("its graph for {usage} has no row of `{output}` for each of {rows}")]
    OutputRowMismatch { usage: Usage, output: &'static str, rows: Dim },
    #[error("its graph for {0} does not take the ids of its vocabularies")]
    InputMismatch(Usage),
    #[error("it has no target vocabulary and end token for {0}")]
    MissingTarget(Usage),
}

/// Reads the model for `usage` from the bundle at `path`. Its weights are views of the mapped file.
pub(crate) fn read_model(path: &Path, usage: Usage, registry: &Registry) -> Result<Model> {
    let (mut header, blobs) = BundleHeader::read(path)?;
    let entry = header.take_entry(path, usage)?;
    let model = BundleReader { path, blobs, checksums: header.checksums }.build_model(entry, registry);
    let checked = model.and_then(|model| validate_model(&model, usage).map(|()| model));
    checked.map_err(|cause| create_invalid_error(path, format!("the bundle cannot be read: {cause}")))
}

/// Reads the usages that the bundle at `path` supports.
pub(crate) fn read_usages(path: &Path) -> Result<Vec<Usage>> {
    Ok(BundleHeader::read(path)?.0.list_usages())
}

/// Reads the model settings for `usage` from the bundle at `path`.
pub(crate) fn read_spec(path: &Path, usage: Usage) -> Result<Spec> {
    Ok(BundleHeader::read(path)?.0.take_entry(path, usage)?.spec)
}

impl BundleHeader {
    fn read(path: &Path) -> Result<(Self, Vec<Bytes>)> {
        let (header, blobs) = container::open(path)?;
        Ok((parse_header(&header).map_err(|cause| create_invalid_error(path, cause))?, blobs))
    }

    fn list_usages(&self) -> Vec<Usage> {
        self.usages.iter().map(|entry| entry.usage).collect()
    }

    fn take_entry(&mut self, path: &Path, usage: Usage) -> Result<UsageEntry> {
        let index = self.usages.iter().position(|entry| entry.usage == usage);
        Ok(self.usages.remove(index.ok_or_else(|| create_unsupported_usage_error(path, usage, &self.list_usages()))?))
    }
}

fn parse_header(header: &[u8]) -> Result<BundleHeader, BundleError> {
    let tag = serde_json::from_slice::<FormatTag>(header).ok().filter(|tag| tag.format == FORMAT);
    match tag.ok_or(BundleError::NotABundle)?.version {
        1..=VERSION => serde_json::from_slice(header).map_err(BundleError::MalformedHeader),
        other => Err(BundleError::UnsupportedVersion(other)),
    }
}

struct BundleReader<'a> {
    path: &'a Path,
    blobs: Vec<Bytes>,
    checksums: Vec<u32>,
}

impl BundleReader<'_> {
    fn build_model(&self, entry: UsageEntry, registry: &Registry) -> Result<Model, BundleError> {
        let tensors =
            entry.tensors.into_iter().map(|stored| self.read_tensor(stored)).collect::<Result<Vec<_>, _>>()?;
        let source = str::from_utf8(self.get_verified_blob(entry.graph)?).map_err(|_| BundleError::GraphNotUtf8)?;
        let graph = text::parse(source, &tensors, registry).map_err(BundleError::Graph)?;
        if entry.sources.len() > SOURCES.len() {
            return Err(BundleError::TooManySources(entry.sources.len()));
        }
        let sources: Vec<_> =
            entry.sources.iter().map(|&index| self.read_vocabulary(index)).collect::<Result<_, _>>()?;
        let find_shared =
            |index| entry.sources.iter().position(|&source| source == index).map(|source| sources[source].clone());
        let target =
            entry.target.map(|index| find_shared(index).map_or_else(|| self.read_vocabulary(index), Ok)).transpose()?;
        let shortlist = |index| {
            Shortlist::from_bytes("shortlist".as_ref(), self.get_verified_blob(index)?).map_err(BundleError::Shortlist)
        };
        let shortlist = entry.shortlist.map(shortlist).transpose()?;
        Ok(Model { sources, target, shortlist, spec: entry.spec, ..create_bare_model(graph, vec![self.path.into()]) })
    }

    fn read_tensor(&self, StoredTensor { dtype, shape, blob }: StoredTensor) -> Result<Tensor, BundleError> {
        if dtype == DType::Opaque {
            return Err(BundleError::PackedTensor(blob));
        }
        Tensor::from_bytes(dtype, shape, self.get_verified_blob(blob)?.clone())
            .map_err(|cause| BundleError::Tensor { blob, cause })
    }

    fn read_vocabulary(&self, blob: usize) -> Result<Vocabulary, BundleError> {
        Vocabulary::from_portable(format!("blob {blob}").as_ref(), self.get_verified_blob(blob)?)
            .map_err(BundleError::Vocabulary)
    }

    fn get_verified_blob(&self, index: usize) -> Result<&Bytes, BundleError> {
        let (blob, &checksum) =
            self.blobs.get(index).zip(self.checksums.get(index)).ok_or(BundleError::MissingBlob(index))?;
        if container::compute_checksum(blob) == checksum { Ok(blob) } else { Err(BundleError::CorruptBlob(index)) }
    }
}

/// Validates the invariants that the factory guarantees for the models it builds, and on which the usages rely.
fn validate_model(model: &Model, usage: Usage) -> Result<(), BundleError> {
    let (graph, sources) = (&model.graph, &SOURCES[..model.sources.len()]);
    let (output, rows) = match usage {
        Usage::Translation | Usage::Scoring => ("logits", Dim::ragged("target")),
        Usage::Embedding if !sources.is_empty() => ("vectors", Dim::Batch(SOURCES[0].into())),
        Usage::Classification if !sources.is_empty() => ("logits", Dim::Batch(SOURCES[0].into())),
        _ => return Ok(()),
    };
    let output_type = graph.outputs().iter().find(|(found, _)| found.name == output).map(|(found, _)| &found.ty);
    let Some((DType::F32, [found, Dim::Fixed(width @ 1..)])) = output_type.map(|ty| (ty.dtype, &ty.dims[..])) else {
        return Err(BundleError::MissingOutput { usage, output });
    };
    let has_decoder = output == "logits" && matches!(rows, Dim::Ragged(_));
    if has_decoder && *found != rows {
        return Err(BundleError::OutputRowMismatch { usage, output, rows });
    }

    let list_id_inputs = || sources.iter().copied().chain(has_decoder.then_some("target"));
    let get_ids_type = |input_name| Type::new(DType::I32, [Dim::ragged(input_name)]);
    let has_input = |input_name: &str| graph.inputs().iter().any(|(input, _)| input.name == input_name);
    let is_ids = |name: &str, ty: &Type| {
        let input_name = SEGMENTS.iter().position(|&segments| segments == name).map_or(name, |index| SOURCES[index]);
        list_id_inputs().any(|known| known == input_name && *ty == get_ids_type(known))
    };
    if !list_id_inputs().all(has_input) || !graph.inputs().iter().all(|(input, _)| is_ids(&input.name, &input.ty)) {
        return Err(BundleError::InputMismatch(usage));
    }
    match (&model.spec.decoding, &model.target) {
        (Some(decoding), Some(_)) if (decoding.eos as usize) < *width => Ok(()),
        _ if has_decoder => Err(BundleError::MissingTarget(usage)),
        _ => Ok(()),
    }
}
