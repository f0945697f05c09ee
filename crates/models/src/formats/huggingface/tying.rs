//! Which copies of the embedding table are tied to it.
//!
//! transformers 4 obeys `tie_word_embeddings`, and ignores a stored copy. Some published MarianMT checkpoints have a
//! stale one. transformers 5 ties a stored copy only if it equals the table, and so trains and saves one that differs.
//! A checkpoint is read as the version that saved it would read it.

use super::OUTPUT_MATRIX;
use crate::error::Result;
use crate::factory::Checkpoint;
use crate::settings::Settings;
use crate::weights::{Name, WeightRole};

pub fn is_saved_by_version_5(settings: &Settings) -> Result<bool> {
    let version = settings.get_string("transformers_version", "")?;
    Ok(version.split('.').next().and_then(|major| major.parse::<u32>().ok()) >= Some(5))
}

/// Whether the checkpoint has the tensor `copy`, with other values than the tensor of `table`.
pub fn has_distinct_copy(checkpoint: &Checkpoint, copy: &str, table: &Name) -> Result<bool> {
    let weights = &checkpoint.weights;
    let table = checkpoint.resolve_name(table);
    if copy == table || !weights.contains(copy) {
        return Ok(false);
    }
    let (copy, table) = (weights.get(copy)?, weights.get(&table)?);
    let is_distinct = copy.bytes() != table.bytes();
    copy.release_pages();
    Ok(is_distinct)
}

/// Selects the embedding table of the stack `scope`. The stacks share one table unless they were trained untied.
pub fn select_table(checkpoint: &Checkpoint, scope: &Name) -> Result<Name> {
    let stack_table = checkpoint.resolve_name(&scope.embeddings(false));
    // A stack's table may be stored under the name of the output matrix, which alone does not untie it.
    let is_untied = stack_table != OUTPUT_MATRIX
        && is_saved_by_version_5(&checkpoint.settings)?
        && has_distinct_copy(checkpoint, &stack_table, &scope.embeddings(true))?;
    Ok(scope.embeddings(!is_untied))
}

/// Selects the output matrix of a decoder whose embeddings are `table`. If they are tied, it is `table` itself.
pub fn select_output_matrix(checkpoint: &Checkpoint, table: &Name) -> Result<Name> {
    let settings = &checkpoint.settings;
    let is_untied = !settings.get("tie_word_embeddings")?.unwrap_or(true)
        || is_saved_by_version_5(settings)? && has_distinct_copy(checkpoint, OUTPUT_MATRIX, table)?;
    Ok(if is_untied { Name::DECODER.with_role(WeightRole::Output) } else { table.clone() })
}
