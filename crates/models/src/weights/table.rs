//! The declarative tables that map weight roles to the tensor names of a format or a model family.

use tolka_formats::Weights;

use super::{Component, Name, WeightRole};

/// A role, and the template of its tensor names.
///
/// | Placeholder | Expansion |
/// |---|---|
/// | `{stack}` | [`Name::stack`] |
/// | `{layer}`, `{layer+1}` | The layer index, counted from 0 or from 1 |
/// | `{dense+1}` | The index of a dense layer within its feed-forward block, counted from 1 |
/// | `{a\|b}` | `b` for a [`Component::Bias`], otherwise `a`. A template without such a placeholder has no bias. |
/// | `{a\|b\|c}` | The same, but `c` for a [`Component::RmsScale`] |
pub type NameRow = (WeightRole, &'static str);

/// The tensor names of a format or a model family.
///
/// Several rows for one role are alternatives, in order of preference. The first name that a file has is used.
#[derive(Clone, Copy, Debug)]
pub struct NameTable {
    /// The rows, in groups that related families can share.
    pub rows: &'static [&'static [NameRow]],
    /// Rows that, in the decoder, replace all other rows of the same role.
    pub decoder_rows: &'static [NameRow],
    /// A prefix that a file may add to any name, or omit from it. It may be empty.
    pub optional_prefix: &'static str,
}

impl NameTable {
    /// Creates a table with no decoder rows and no optional prefix.
    pub const fn new(rows: &'static [&'static [NameRow]]) -> Self {
        Self { rows, decoder_rows: &[], optional_prefix: "" }
    }

    /// Returns the preferred tensor name of `name`, regardless of any file.
    pub(crate) fn format_name(&self, name: &Name) -> String {
        self.list_candidates(name).swap_remove(0)
    }

    /// Lists the tensor names of `name`, in order of preference. A name without a row yields only its display form.
    fn list_candidates(&self, name: &Name) -> Vec<String> {
        let has_role = |(role, _): &&NameRow| Some(*role) == name.role;
        let is_replaced = name.is_decoder() && self.decoder_rows.iter().any(|row| has_role(&row));
        let groups = if is_replaced { std::slice::from_ref(&self.decoder_rows) } else { self.rows };
        let rows = groups.iter().copied().flatten().filter(has_role);
        let (prefix, mut candidates) = (self.optional_prefix, Vec::new());
        for candidate in rows.filter_map(|(_, template)| expand_template(template, name)) {
            let variant = candidate.strip_prefix(prefix).map_or_else(|| format!("{prefix}{candidate}"), String::from);
            candidates.extend([candidate, variant]);
        }
        if candidates.is_empty() { vec![name.to_string()] } else { candidates }
    }
}

/// Returns `None` if `name` lacks the stack or layer that `template` needs, or is a bias that `template` lacks.
fn expand_template(template: &str, name: &Name) -> Option<String> {
    if name.component == Component::Bias && !template.contains('|') {
        return None;
    }
    let (mut expanded, mut remainder) = (String::new(), template);
    while let Some((text, tail)) = remainder.split_once('{') {
        let (placeholder, tail) = tail.split_once('}')?;
        expanded += text;
        match (placeholder, &placeholder.split('|').collect::<Vec<_>>()[..], name.component) {
            ("stack", ..) => expanded += name.stack?,
            ("layer", ..) => expanded += &name.layer?.to_string(),
            ("layer+1", ..) => expanded += &(name.layer? + 1).to_string(),
            ("dense+1", ..) => expanded += &(name.dense_index + 1).to_string(),
            (_, [_, text, ..], Component::Bias) | (_, [_, _, text], Component::RmsScale) | (_, [text, _, ..], _) => {
                expanded += *text;
            }
            _ => return None,
        }
        remainder = tail;
    }
    Some(expanded + remainder)
}

/// How the files of a model type store its weights.
#[derive(Clone, Copy)]
pub struct WeightStorage {
    /// The tensor name of each role.
    pub names: NameTable,
    /// Whether the matrices of dense layers are `[out, in]`.
    pub transposed: bool,
    /// The weights that training does not update.
    pub frozen: &'static [(WeightRole, Component)],
    /// Maps a tensor name to the name under which a particular file stores that tensor.
    pub resolve_alias: fn(&Weights, &str) -> String,
}

impl WeightStorage {
    /// Describes files with `[out, in]` matrices, as in PyTorch, and no frozen weights.
    pub const fn new(names: NameTable) -> Self {
        Self { names, transposed: true, frozen: &[], resolve_alias: |weights, name| weights.resolve_alias(name).into() }
    }

    /// Returns the first tensor name of `name` that `weights` has, or else the preferred one.
    pub(crate) fn resolve_name(&self, name: &Name, weights: &Weights) -> String {
        let candidates = self.names.list_candidates(name);
        let stored_name = candidates.iter().find(|candidate| weights.contains(candidate)).unwrap_or(&candidates[0]);
        (self.resolve_alias)(weights, stored_name)
    }

    pub(crate) fn is_frozen(&self, name: &Name) -> bool {
        name.role.is_some_and(|role| self.frozen.contains(&(role, name.component)))
    }
}

#[cfg(test)]
mod tests {
    use tolka_graph::{DType, Tensor};

    use super::*;
    use crate::weights::ProcessSite::Final;
    use crate::weights::WeightRole::{FfnInput, FfnOutput, Norm, Output};

    const STORAGE: WeightStorage = WeightStorage::new(NameTable {
        rows: &[&[
            (FfnInput, "model.{stack}.{layer}.up.{weight|bias}"),
            (FfnInput, "l{layer+1}_{W|b}{dense+1}"),
            (FfnOutput, "down"),
            (Norm(Final), "norm.{gamma|beta|rms}"),
        ]],
        decoder_rows: &[(FfnOutput, "decoder_down")],
        optional_prefix: "model.",
    });

    fn resolve_in_file(name: &Name, stored_names: &[&str]) -> String {
        let mut weights = Weights::empty("weights".into());
        stored_names.iter().for_each(|stored_name| weights.insert(stored_name, Tensor::zeros(DType::F32, vec![1])));
        STORAGE.resolve_name(name, &weights)
    }

    #[test]
    fn first_stored_alternative_is_selected() {
        let bias = Name::ENCODER.with_layer(2).with_role(FfnInput).with_dense_index(1).with_component(Component::Bias);
        assert_eq!(resolve_in_file(&bias, &[]), "model.encoder.2.up.bias");
        assert_eq!(resolve_in_file(&bias, &["l3_b2", "encoder.2.up.bias"]), "encoder.2.up.bias");
        assert_eq!(resolve_in_file(&bias, &["model.l3_b2"]), "model.l3_b2");
    }

    #[test]
    fn rms_scale_falls_back_to_weight_name() {
        let resolve_scale = |name: Name| resolve_in_file(&name.with_component(Component::RmsScale), &[]);
        assert_eq!(resolve_scale(Name::ENCODER.with_role(Norm(Final))), "norm.rms");
        assert_eq!(resolve_scale(Name::ENCODER.with_layer(0).with_role(FfnInput)), "model.encoder.0.up.weight");
    }

    #[test]
    fn decoder_rows_have_no_fallback_to_other_rows() {
        assert_eq!(resolve_in_file(&Name::DECODER.with_role(FfnOutput), &["down"]), "decoder_down");
        assert_eq!(resolve_in_file(&Name::ENCODER.with_role(FfnOutput), &["decoder_down"]), "down");
    }

    #[test]
    fn name_without_row_resolves_to_its_display_form() {
        let bias = Name::ENCODER.with_role(FfnOutput).with_component(Component::Bias);
        assert_eq!(resolve_in_file(&bias, &["down"]), "encoder_FfnOutput_Bias");
        assert_eq!(resolve_in_file(&Name::DECODER.with_role(Output), &[]), "decoder_Output_Weight");
        assert_eq!(resolve_in_file(&Name::ENCODER.with_layer(0).join("gate"), &[]), "encoder_l1_gate");
        assert_eq!(resolve_in_file(&Name::SHARED.join("head.weight"), &[]), "head.weight");
    }
}
