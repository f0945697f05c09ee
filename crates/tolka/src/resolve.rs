//! Resolves the name of a model to a local path.

use std::path::PathBuf;

use tolka_models::Usage;
#[cfg(all(feature = "hub", feature = "onnx"))]
use tolka_onnx::list_data_locations;

use crate::Result;

/// Finds models on disk and, with the feature `hub`, on the Hugging Face Hub.
#[derive(Clone, Default)]
pub(crate) struct ModelResolver {
    #[cfg(feature = "hub")]
    pub progress: Option<std::sync::Arc<dyn tolka_hub::Progress>>,
}

impl ModelResolver {
    /// Returns the path of `model`, and downloads the files that `usage` needs if they are not cached.
    #[cfg(feature = "hub")]
    pub fn resolve(&self, model: &str, usage: Usage) -> Result<PathBuf> {
        #[cfg(not(feature = "onnx"))]
        let list_data_locations = |_: &_| Ok(Default::default());
        Ok(match usage {
            Usage::Raw => tolka_hub::resolve_graph(model, self.progress.as_deref(), list_data_locations)?,
            _ => tolka_hub::resolve_model(model, self.progress.as_deref())?,
        })
    }

    /// Returns `model` as a path, which must exist.
    #[cfg(not(feature = "hub"))]
    pub fn resolve(&self, model: &str, _: Usage) -> Result<PathBuf> {
        let path = PathBuf::from(model);
        tolka_formats::WithPath::with_path(path.metadata(), &path)?;
        Ok(path)
    }
}
